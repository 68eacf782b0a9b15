package waterfall

import (
	"fmt"
	"io"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/report"
	"github.com/sluice-cni/sluice/pkg/timing"
)

// A Page collects the ADDs to draw: the latest, if there are too many. The zero
// Page is empty. It is not safe for concurrent use.
type Page struct {
	adds []timing.Record
	seen int
}

// Add takes a record, and ignores it unless it is an ADD.
func (p *Page) Add(r timing.Record) {
	if r.Command != cni.Add || r.Outcome == timing.Deferred {
		return
	}
	p.seen++
	if p.adds = append(p.adds, r); len(p.adds) >= 2*maxBars {
		p.trim()
	}
}

func (p *Page) trim() {
	slices.SortFunc(p.adds, func(a, b timing.Record) int { return a.Time.Compare(b.Time) })
	p.adds = slices.Delete(p.adds, 0, max(0, len(p.adds)-maxBars))
}

// Write writes the page for r, which must sum up the same records, with at
// most top failures and bursts in its tables.
func (p *Page) Write(w io.Writer, r *report.Report, top int) error {
	p.trim()
	v := view{
		Question: report.Question, Verdict: r.Verdict, Answer: r.Answer, Advice: r.Advice,
		Warnings: r.Skipped(), Charts: p.charts(r), Tables: r.Tables(top), Notes: r.Notes(),
	}
	if p.seen > len(p.adds) {
		v.Limit = fmt.Sprintf("The charts show the latest %s of %s; choose others with --since and --until. The tables cover them all.",
			console.Number(len(p.adds)), console.Count(p.seen, "ADD"))
	}
	return v.write(w)
}

// charts gives each large burst a time axis of its own, for on one axis of
// hours no bar would be a pixel wide.
func (p *Page) charts(r *report.Report) []chart {
	if len(p.adds) == 0 {
		return nil
	}
	s := style{phases: r.Commands[0].Phases, curveTitle: "ADDs that have succeeded"}
	drawn := slices.DeleteFunc(slices.Clone(r.Bursts), func(b report.Burst) bool { return b.End.Before(p.adds[0].Time) })
	var charts []chart
	var others []timing.Record
	rest := p.adds
	for _, b := range report.Largest(drawn, maxCharts) {
		from := count(rest, func(r timing.Record) bool { return r.Time.Before(b.Start) })
		to := count(rest, func(r timing.Record) bool { return r.Time.UnixMicro() <= b.End.UnixMicro() })
		if from < to {
			c := newChart(rowsOf(rest[from:to]), s, false)
			c.Title = fmt.Sprintf("Burst of %s at %s UTC", console.Count(b.Adds, "ADD"), report.Stamp(b.Start))
			if to-from < b.Adds {
				c.Title += fmt.Sprintf(" (the last %s)", console.Number(to-from))
			}
			charts = append(charts, c)
		}
		others, rest = append(others, rest[:from]...), rest[to:]
	}
	if others = append(others, rest...); len(others) > 0 {
		c := newChart(rowsOf(others), s, true)
		c.Title = fmt.Sprintf("%s since %s UTC", console.Count(len(others), "scattered ADD"), report.Stamp(others[0].Time))
		charts = append(charts, c)
	}
	return charts
}

func rowsOf(adds []timing.Record) []row {
	rows := make([]row, len(adds))
	for i, r := range adds {
		rows[i] = row{pod: report.Pod(&r), start: r.Time, totalMs: r.TotalMs, parts: report.AppendParts(nil, &r), done: r.Outcome == timing.OK, problem: r.Error}
		if !rows[i].done {
			rows[i].mark = "failed"
		}
	}
	return rows
}

// count returns how many records in a row, from the first, match.
func count(records []timing.Record, match func(timing.Record) bool) int {
	n := 0
	for n < len(records) && match(records[n]) {
		n++
	}
	return n
}
