// Package waterfall draws a report as one HTML page that needs no other file
// and no script: a bar for each pod, and pods ready over time.
package waterfall

import (
	_ "embed" // for the page's template
	"fmt"
	"html/template"
	"io"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/report"
	"github.com/sluice-cni/sluice/pkg/timing"
)

// What a browser lays out without delay, and a reader still scrolls through.
const (
	maxBars   = 5000
	maxCharts = 20
)

var (
	//go:embed page.html
	pageHTML string
	//go:embed page.css
	pageCSS string
)

// A Page collects the ADDs to draw: the latest, if there are too many. The zero
// Page is empty. It is not safe for concurrent use.
type Page struct {
	adds []timing.Record
	seen int
}

// Add takes a record, and ignores it unless it is an ADD.
func (p *Page) Add(r timing.Record) {
	if r.Command != cni.Add {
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
	page, err := template.New("page").Funcs(template.FuncMap{
		"text":  console.Text,
		"right": func(t report.Table, column int) bool { return t.Align[column] == 'r' },
	}).Parse(pageHTML)
	if err != nil {
		return err
	}
	p.trim()
	view := struct {
		*report.Report
		CSS             template.CSS
		Question, Limit string
		Tables          []report.Table
		Charts          []chart
	}{Report: r, CSS: template.CSS(pageCSS), Question: report.Question, Tables: r.Tables(top), Charts: p.charts(r)}
	if p.seen > len(p.adds) {
		view.Limit = fmt.Sprintf("The charts show the latest %s of %s; choose others with --since and --until. The tables cover them all.",
			console.Number(len(p.adds)), console.Count(p.seen, "ADD"))
	}
	return page.Execute(w, view)
}

// charts gives each large burst a time axis of its own, for on one axis of
// hours no bar would be a pixel wide.
func (p *Page) charts(r *report.Report) []chart {
	if len(p.adds) == 0 {
		return nil
	}
	colours := newPalette(r.Commands[0].Phases)
	drawn := slices.DeleteFunc(slices.Clone(r.Bursts), func(b report.Burst) bool { return b.End.Before(p.adds[0].Time) })
	var charts []chart
	var others []timing.Record
	rest := p.adds
	for _, b := range report.Largest(drawn, maxCharts) {
		from := count(rest, func(r timing.Record) bool { return r.Time.Before(b.Start) })
		to := count(rest, func(r timing.Record) bool { return r.Time.UnixMicro() <= b.End.UnixMicro() })
		if from < to {
			c := newChart(rest[from:to], colours, false)
			c.Title = fmt.Sprintf("Burst of %s at %s UTC", console.Count(b.Adds, "ADD"), report.Stamp(b.Start))
			if to-from < b.Adds {
				c.Title += fmt.Sprintf(" (the last %s)", console.Number(to-from))
			}
			charts = append(charts, c)
		}
		others, rest = append(others, rest[:from]...), rest[to:]
	}
	if others = append(others, rest...); len(others) > 0 {
		c := newChart(others, colours, true)
		c.Title = fmt.Sprintf("%s since %s UTC", console.Count(len(others), "scattered ADD"), report.Stamp(others[0].Time))
		charts = append(charts, c)
	}
	return charts
}

// count returns how many records in a row, from the first, match.
func count(records []timing.Record, match func(timing.Record) bool) int {
	n := 0
	for n < len(records) && match(records[n]) {
		n++
	}
	return n
}
