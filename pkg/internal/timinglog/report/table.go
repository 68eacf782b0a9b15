package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
	"github.com/sluice-cni/sluice/pkg/timing"
)

// Question is what a report answers.
const Question = "Is the network why pods are slow?"

// A Table is a part of a report, ready to be shown as text or on a page.
type Table struct {
	Title  string
	Align  string // 'l' or 'r' for each column
	Header []string
	Rows   [][]string
}

// Write prints the table after an empty line.
func (t Table) Write(out *console.Writer) {
	out.Linef("\n%s", console.Text(t.Title))
	out.Table(t.Align, t.Header, t.Rows)
}

// Write prints the report for a terminal, with at most top failures and bursts.
func (r *Report) Write(out *console.Writer, top int) {
	style := map[string]console.Style{"yes": console.Red, "no": console.Green}[r.Verdict]
	out.Linef("%s %s", Question, out.Paint(cmp.Or(style, console.Yellow), r.Answer))
	out.Linef("%s", console.Text(r.Advice))
	for _, skipped := range r.Skipped() {
		out.Linef("%s", out.Paint(console.Yellow, console.Text(skipped)))
	}
	for _, t := range r.Tables(top) {
		t.Write(out)
	}
	out.Linef("")
	for _, note := range r.Notes() {
		out.Linef("%s", console.Text(note))
	}
}

// WritePhases prints a table of percentiles.
func WritePhases(out *console.Writer, phases []Phase) {
	t := PhaseTable("", "PHASE", phases)
	out.Table(t.Align, t.Header, t.Rows)
}

// Tables returns the tables that have something to show, with all about ADD first.
func (r *Report) Tables(top int) []Table {
	var adds, others []Table
	for _, c := range r.Commands {
		t := PhaseTable(fmt.Sprintf("%s: %s, %s failed", c.Command, console.Count(c.Calls, "call"), console.Number(c.Failed)), "PHASE", c.Phases)
		if c.Command == cni.Add {
			adds = append(adds, t)
		} else {
			others = append(others, t)
		}
	}
	tables := slices.Concat(adds, []Table{PhaseTable("ADD: within sluice-ovs", "STEP", r.Steps), r.failureTable(top), r.slowestTable(), r.burstTable(top)}, others)
	return slices.DeleteFunc(tables, func(t Table) bool { return len(t.Rows) == 0 })
}

// Notes says what the report covers.
func (r *Report) Notes() []string {
	in := r.Input
	read := fmt.Sprintf("Read %s from %s", console.Count(in.Records, "record"), strings.Join(in.Files, ", "))
	kept := r.Calls
	if r.Holds != nil {
		kept += r.Holds.Containers + r.Holds.Deferred
	}
	if kept < in.Records {
		read += fmt.Sprintf("; the filters kept %s", console.Number(kept))
	}
	notes := []string{read + "."}
	if where := ""; r.Calls > 0 {
		if len(r.Nodes) > 0 {
			where = " on " + console.List(r.Nodes, 5)
		}
		notes = append(notes, fmt.Sprintf("The calls ran%s from %s to %s. Times are in UTC.", where, Stamp(r.From), Stamp(r.To)))
	}
	if r.CPU != nil {
		notes = append(notes, fmt.Sprintf("As ADDs ended there were on average %v.", r.CPU))
	}
	if w := r.Workers; w != nil {
		note := fmt.Sprintf("The pool had %s at the latest ADD", console.Count(w.Latest, "worker"))
		if w.Min < w.Max {
			note += fmt.Sprintf(", and between %d and %d over all", w.Min, w.Max)
		}
		notes = append(notes, note+".")
	}
	return notes
}

// Skipped says what the answer had to leave out, if anything.
func (r *Report) Skipped() (notes []string) {
	in := r.Input
	if in.Damaged > 0 {
		notes = append(notes, fmt.Sprintf("Skipped %s, the first at %s.", console.Count(in.Damaged, "damaged line"), in.FirstDamaged))
	}
	if in.Newer > 0 {
		notes = append(notes, fmt.Sprintf("Skipped %s of a newer format: upgrade sluicectl.", console.Count(in.Newer, "record")))
	}
	return notes
}

// Stamp writes a time as reports do, and as --since and --until read it.
func Stamp(t time.Time) string { return t.UTC().Format(time.DateTime) }

// PhaseTable returns a table of percentiles. column heads the phases' names.
func PhaseTable(title, column string, phases []Phase) Table {
	t := Table{Title: title, Align: "lrrrrr", Header: []string{column, "P50", "P90", "P99", "MAX", "SHARE"}}
	for _, p := range phases {
		t.Rows = append(t.Rows, []string{
			p.Name, console.Ms(p.P50Ms), console.Ms(p.P90Ms), console.Ms(p.P99Ms), console.Ms(p.MaxMs), fmt.Sprintf("%.0f%%", 100*p.Share),
		})
	}
	return t
}

func (r *Report) failureTable(top int) Table {
	t := Table{Title: "Failures by cause", Align: "rllrll", Header: []string{"COUNT", "CALL", "OUTCOME", "CODE", "LATEST POD", "ERROR"}}
	if len(r.Failures) > top {
		t.Title += fmt.Sprintf(" (the %d commonest of %s)", top, console.Number(len(r.Failures)))
	}
	for _, f := range r.Failures[:min(top, len(r.Failures))] {
		t.Rows = append(t.Rows, []string{console.Number(f.Count), f.Command, string(f.Outcome), fmt.Sprint(f.Code), f.Pod, f.Error})
	}
	return t
}

func (r *Report) slowestTable() Table {
	t := Table{Title: "Slowest pods", Align: "llrl", Header: []string{"POD", "STARTED", "TOTAL", "LONGEST PHASE"}}
	for _, add := range r.Slowest {
		if add.PaceMs > 0 {
			t.Title = "Slowest pods, apart from pacing"
		}
		parts := slices.DeleteFunc(AppendParts(nil, &add), func(p Part) bool { return p.Kind == Pace })
		longest := slices.MaxFunc(parts, func(a, b Part) int { return cmp.Compare(a.Ms, b.Ms) })
		phase := longest.Name + " " + console.Ms(longest.Ms)
		if add.Outcome != timing.OK {
			phase += " (failed)"
		}
		t.Rows = append(t.Rows, []string{Pod(&add), Stamp(add.Time), console.Ms(add.UnpacedMs()), phase})
	}
	return t
}

func (r *Report) burstTable(top int) Table {
	t := Table{Title: "Bursts", Align: "lrrlrlr", Header: []string{"STARTED", "ADDS", "FAILED", "FIRST TO RETURN", "AFTER", "LAST TO RETURN", "AFTER"}}
	if r.BurstCount > top {
		t.Title += fmt.Sprintf(" (the %d largest of %s)", min(top, len(r.Bursts)), console.Number(r.BurstCount))
	}
	for _, b := range Largest(r.Bursts, top) {
		row := []string{Stamp(b.Start), console.Number(b.Adds), console.Number(b.Failed), "-", "-", "-", "-"}
		if b.First != nil {
			copy(row[3:], []string{b.First.Pod, console.Ms(b.First.AfterMs), b.Last.Pod, console.Ms(b.Last.AfterMs)})
		}
		t.Rows = append(t.Rows, row)
	}
	return t
}
