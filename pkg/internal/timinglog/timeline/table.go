package timeline

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/report"
)

// Question is what a report answers.
const Question = "Why are my pods slow?"

// Write prints the report for a terminal, with at most top rows of causes, nodes and pods.
func (r *Report) Write(out *console.Writer, top int) {
	style := map[string]console.Style{Slow: console.Red, Healthy: console.Green}[r.Verdict]
	if r.Paced {
		style = console.Green
	}
	out.Linef("%s %s", Question, out.Paint(cmp.Or(style, console.Yellow), console.Text(r.Answer)))
	out.Linef("%s", console.Text(r.Advice))
	for _, warning := range r.Warnings {
		out.Linef("%s", out.Paint(console.Yellow, console.Text(warning)))
	}
	for _, t := range r.Tables(top) {
		t.Write(out)
	}
	out.Linef("")
	for _, note := range r.Notes() {
		out.Linef("%s", console.Text(note))
	}
}

// Tables returns the tables that have something to show.
func (r *Report) Tables(top int) []report.Table {
	tables := []report.Table{
		r.causeTable(top), report.PhaseTable("Stages, over the pods that had each", "STAGE", r.Stages), r.nodeTable(top), r.podTable(top), r.timelineTable(),
	}
	return slices.DeleteFunc(tables, func(t report.Table) bool { return len(t.Rows) == 0 })
}

// Notes says what the report covers, and how exact it is.
func (r *Report) Notes() []string {
	notes := []string{r.Source, "Sluice's own stages are timed to the microsecond. Kubernetes keeps whole seconds, so each other stage, " +
		"and each total, may be off by up to a second. Times are in UTC."}
	var skewed []string
	for _, n := range r.Nodes {
		if n.SkewMs > 0 {
			skewed = append(skewed, fmt.Sprintf("%s (%s ahead)", n.Name, console.Ms(n.SkewMs)))
		} else if n.SkewMs < 0 {
			skewed = append(skewed, fmt.Sprintf("%s (%s behind)", n.Name, console.Ms(-n.SkewMs)))
		}
	}
	if len(skewed) > 0 {
		notes = append(notes, "Times are corrected for the nodes whose clocks differ from the API server's: "+console.List(skewed, 5)+".")
	}
	if slices.ContainsFunc(r.Nodes, func(n Node) bool { return n.Pods > 0 && n.Error != "" }) {
		notes = append(notes, "Not every node's clock could be read. If one is off, so are its pods' totals and their kubelet stage.")
	}
	return notes
}

// topOf returns a title, and the rows to show.
func topOf[T any](title string, rows []T, top int) (string, []T) {
	if len(rows) > top {
		return fmt.Sprintf("%s (%d of %s)", title, top, console.Number(len(rows))), rows[:top]
	}
	return title, rows
}

func (r *Report) causeTable(top int) report.Table {
	title, causes := topOf("What held up the slow pods", r.Causes, top)
	t := report.Table{Title: title, Align: "rlrlll", Header: []string{"PODS", "CAUSE", "MEDIAN", "NODES", "EXAMPLE", "COMPLAINT"}}
	for _, c := range causes {
		t.Rows = append(t.Rows, []string{
			console.Number(c.Pods), c.Name, console.Ms(c.MedianMs), cmp.Or(console.List(c.Nodes, 3), "-"), c.Example, brief(c.Problem),
		})
	}
	return t
}

// brief cuts a complaint to fit a table. The advice and the JSON have it whole.
func brief(problem string) string {
	const most = 100
	if cut := fmt.Sprintf("%.*s", most, problem); cut != problem {
		return cut + "…"
	}
	return cmp.Or(problem, "-")
}

func (r *Report) nodeTable(top int) report.Table {
	title, nodes := topOf("Nodes, slowest first", r.Nodes, top)
	t := report.Table{Title: title, Align: "lrrrrlrrrr", Header: []string{"NODE", "PODS", "SLOW", "MEDIAN", "MAX", "CAUSE", "ADDS", "FAILED", "ADD P99", "LOAD"}}
	for _, n := range nodes {
		row := []string{n.Name, console.Number(n.Pods), console.Number(n.SlowPods), "-", "-", cmp.Or(n.Cause, "-"), "?", "?", "?", "?"}
		if n.Pods > 0 {
			row[3], row[4] = console.Ms(n.P50Ms), console.Ms(n.MaxMs)
		}
		if net := n.Network; net != nil {
			copy(row[6:], []string{console.Number(net.Adds), console.Number(net.Failed), "-", "-"})
			if net.Adds > 0 {
				row[8] = console.Ms(net.P99Ms)
			}
			if net.CPU != nil {
				row[9] = fmt.Sprintf("%.1f", net.CPU.Load)
			}
		}
		t.Rows = append(t.Rows, row)
	}
	return t
}

func (r *Report) podTable(top int) report.Table {
	title, pods := topOf("Slowest pods", r.Pods, top)
	t := report.Table{Title: title, Align: "llllrrl", Header: []string{"POD", "NODE", "CREATED", "STATE", "TOTAL", "RESTARTS", "LONGEST STAGE"}}
	for _, p := range pods {
		longest := "-"
		if s := p.longest(); s.Name != "" {
			longest = s.Name + " " + console.Ms(s.Ms)
		}
		t.Rows = append(t.Rows, []string{p.ID(), cmp.Or(p.Node, "-"), report.Stamp(p.Created), p.State, console.Ms(p.TotalMs), console.Number(p.Restarts), longest})
	}
	return t
}

// timelineTable shows the pod that the answer is about, or else the slowest.
func (r *Report) timelineTable() report.Table {
	if len(r.Pods) == 0 {
		return report.Table{}
	}
	p := r.Pods[0]
	if len(r.Causes) > 0 {
		p = r.Pods[slices.IndexFunc(r.Pods, func(p Pod) bool { return p.ID() == r.Causes[0].Example })]
	}
	t := report.Table{Title: "The start of " + p.ID(), Align: "rlrlrl", Header: []string{"AFTER", "STAGE", "TOOK", "WITHIN", "CPU WAIT", "COMPLAINT"}}
	if !p.Restarted.IsZero() {
		t.Title = fmt.Sprintf("The restart of %s, since %s", p.ID(), report.Stamp(p.Restarted))
	}
	var at float64
	for i, s := range p.Stages {
		name, cpuWait := s.Name, "-"
		if s.Attempt > 0 {
			name = fmt.Sprintf("attempt %d: %s", s.Attempt, name)
		}
		if s.CPUWaitMs > 0 {
			cpuWait = console.Ms(s.CPUWaitMs)
		}
		if p.State == Starting && i == len(p.Stages)-1 {
			name += " (so far)"
		}
		t.Rows = append(t.Rows, []string{console.Ms(at), name, console.Ms(s.Ms), map[bool]string{true: "1 µs", false: "1 s"}[s.Exact], cpuWait, brief(s.Problem)})
		at += s.Ms
	}
	return t
}
