package bench

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/report"
)

// Title says what was run, in a line.
func (r *Result) Title() string {
	s := r.Settings
	pods := console.Count(s.Pods, "pod")
	return map[string]string{
		Burst:  pods + " at once",
		Steady: fmt.Sprintf("%s at %g a second", pods, s.Rate),
		Churn:  fmt.Sprintf("%s replaced at %g a second", pods, s.Rate),
	}[s.Load]
}

func (r *Result) method() string { return r.Machine.method(r.Settings.Rounds, r.Settings.Datapath) }

func (m Machine) method(rounds int, datapath string) string {
	figures := "One round"
	if rounds > 1 {
		figures = fmt.Sprintf("Medians of %d rounds", rounds)
	}
	return fmt.Sprintf("%s on %s (%s), Linux %s, Open vSwitch %s with the %s datapath.",
		figures, console.Count(m.CPUs, "CPU"), m.Model, m.Kernel, m.OVS, datapath)
}

func (l LeftOut) String() string { return fmt.Sprintf("%s: left out, since %s.", l.Arm, l.Why) }

type table struct {
	Header []string
	Rows   [][]string
}

func (r *Result) tables() []table {
	first, last := "FIRST POD", "LAST POD"
	if r.Settings.Load != Burst {
		first, last = "QUICKEST", "SLOWEST"
	}
	var tables []table
	for _, verb := range []string{"ADD", "DEL"} {
		t := table{Header: []string{verb, "PODS/S", first, "MEDIAN", "P99", last, "ITS RANGE", "FAILED", "CPU", "OVS", "MEMORY"}}
		for _, a := range r.Arms {
			f := a.Add
			if verb == "DEL" {
				f = a.Del
			}
			t.Rows = append(t.Rows, []string{
				a.Name, fmt.Sprintf("%.1f", f.PodsPerSecond.Median),
				console.Ms(f.FirstMs.Median), console.Ms(f.MedianMs.Median), console.Ms(f.P99Ms.Median), console.Ms(f.LastMs.Median),
				console.Ms(f.LastMs.Min) + " to " + console.Ms(f.LastMs.Max), console.Number(f.Failures),
				console.Ms(f.CPUMs.Median), fmt.Sprintf("%.0f%%", 100*f.OVSCPUMs.Median/max(f.CPUMs.Median, 1)), fmt.Sprintf("%.0f MB", f.PeakMB.Median),
			})
		}
		if r.Settings.Rounds == 1 {
			const rangeColumn = 6
			t.Header = slices.Delete(t.Header, rangeColumn, rangeColumn+1)
			for i, row := range t.Rows {
				t.Rows[i] = slices.Delete(row, rangeColumn, rangeColumn+1)
			}
		}
		tables = append(tables, t)
	}
	return tables
}

// comparisons sets apart what the delegate gives and what the pool gives.
func (r *Result) comparisons() table {
	pairs := [][3]string{
		{"the delegate", "one-worker", globalLock}, {"the pool, against a lock", "sluice", "one-worker"},
		{"the pool, against no limit", "sluice", "unwrapped"},
		{"both", "sluice", globalLock}, {"both", "sluice", "ovs-cni"}, {"both", "sluice", "bridge"},
		{"the chain's cost", "installed", "sluice"}, {"as installed", "installed", globalLock},
		{"as installed", "installed", "ovs-cni-chained"}, {"as installed", "installed", "bridge-chained"},
	}
	byName := map[string]Summary{}
	for _, a := range r.Arms {
		byName[a.Name] = a
		if bare, ok := strings.CutSuffix(a.Name, "-wrapped"); ok {
			pairs = append(pairs, [3]string{"wrapping", a.Name, bare})
		}
	}
	t := table{Header: []string{"TIMES AS FAST", "SHOWS", "FIRST ADD", "MEDIAN ADD", "LAST ADD", "LAST DEL"}}
	for _, pair := range pairs {
		ours, theirs := byName[pair[1]], byName[pair[2]]
		if ours.Add.LastMs.Median == 0 || theirs.Add.LastMs.Median == 0 {
			continue
		}
		ratio := func(theirs, ours Spread) string { return fmt.Sprintf("%.2f", theirs.Median/ours.Median) }
		t.Rows = append(t.Rows, []string{
			pair[1] + " against " + pair[2], pair[0], ratio(theirs.Add.FirstMs, ours.Add.FirstMs), ratio(theirs.Add.MedianMs, ours.Add.MedianMs),
			ratio(theirs.Add.LastMs, ours.Add.LastMs), ratio(theirs.Del.LastMs, ours.Del.LastMs),
		})
	}
	return t
}

// notes says what each arm is, and what became of its pods.
func (r *Result) notes() []string {
	var notes []string
	for _, a := range r.Arms {
		note := a.Name + ": " + a.About + "."
		switch {
		case a.Add.Failures > 0:
			note += fmt.Sprintf(" %s failed, first with: %s", console.Count(a.Add.Failures, "ADD"), a.Add.FirstError)
		case a.Traffic:
			note += " Every pod then pinged another."
		default:
			note += " It has no traffic to check."
		}
		if a.Del.Failures > 0 {
			note += fmt.Sprintf(" %s failed, first with: %s", console.Count(a.Del.Failures, "DEL"), a.Del.FirstError)
		}
		notes = append(notes, note)
	}
	for _, out := range r.LeftOut {
		notes = append(notes, out.String())
	}
	return append(notes, r.Warnings...)
}

// Write prints the result for a person.
func (r *Result) Write(out *console.Writer) {
	out.Linef("%s. %s", out.Paint(console.Bold, r.Title()), console.Text(r.method()))
	for _, t := range r.tables() {
		out.Linef("")
		out.Table("l"+strings.Repeat("r", len(t.Header)-1), t.Header, t.Rows)
	}
	if t := r.comparisons(); len(t.Rows) > 0 {
		out.Linef("")
		out.Table("llrrrr", t.Header, t.Rows)
	}
	for _, a := range r.Arms {
		if len(a.Phases) > 0 {
			out.Linef("\nWhere an ADD's time went in %s:", out.Paint(console.Bold, console.Text(a.Name)))
			report.WritePhases(out, a.Phases)
		}
	}
	out.Linef("")
	for _, note := range r.notes() {
		out.Linef("%s", console.Text(note))
	}
	for _, a := range r.Arms {
		if a.Log != "" {
			out.Linef("Kept the timing log of %s. Read it with: sluicectl report %s", console.Text(a.Name), console.Text(a.Log))
		}
	}
}
