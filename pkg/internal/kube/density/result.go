package density

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/report"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/timeline"
)

// Version is the version of a [Result]'s JSON. Keys may be added within one.
const Version = 1

// maxResult is several times the size of the largest test's JSON, in bytes.
const maxResult = 64 << 20

// A Result is what one test measured. Its times count from when the Deployment was scaled,
// until a watch showed the change, by the clock of the machine that ran it.
type Result struct {
	V        int              `json:"v"`
	Plan     Plan             `json:"plan"`
	Start    time.Time        `json:"start"`
	Running  Figures          `json:"running"`
	Ready    Figures          `json:"ready"`
	Restarts int              `json:"restarts"`
	Pods     []Pod            `json:"pods"` // in the order in which they were Running
	Timeline *timeline.Report `json:"timeline"`
	Earlier  *Earlier         `json:"earlier,omitempty"`
}

// Figures say when the first pod, half of them and the last had come so far. One is zero if too few did.
type Figures struct {
	Pods     int     `json:"pods"`
	FirstMs  float64 `json:"firstMs,omitempty"`
	MedianMs float64 `json:"medianMs,omitempty"`
	LastMs   float64 `json:"lastMs,omitempty"`
}

// A Pod has zero for a state that it did not reach.
type Pod struct {
	Name      string  `json:"name"`
	RunningMs float64 `json:"runningMs,omitempty"`
	ReadyMs   float64 `json:"readyMs,omitempty"`
	Restarts  int     `json:"restarts,omitempty"`
}

// Earlier is what is kept of the test that this one is compared with.
type Earlier struct {
	Plan     Plan           `json:"plan"`
	Start    time.Time      `json:"start"`
	Running  Figures        `json:"running"`
	Ready    Figures        `json:"ready"`
	Restarts int            `json:"restarts"`
	Stages   []report.Phase `json:"stages"`
}

func newResult(plan Plan, start time.Time, pods map[string]*Pod) *Result {
	r := &Result{V: Version, Plan: plan, Start: start.UTC(), Pods: []Pod{}}
	var running, ready []float64
	for _, p := range pods {
		r.Pods, running, ready = append(r.Pods, *p), append(running, p.RunningMs), append(ready, p.ReadyMs)
		r.Restarts += p.Restarts
	}
	slices.SortFunc(r.Pods, func(a, b Pod) int { return cmp.Or(cmp.Compare(a.RunningMs, b.RunningMs), cmp.Compare(a.Name, b.Name)) })
	r.Running, r.Ready = figuresOf(running, plan.Pods), figuresOf(ready, plan.Pods)
	return r
}

func figuresOf(ms []float64, planned int) Figures {
	ms = slices.DeleteFunc(ms, func(ms float64) bool { return ms == 0 })
	slices.Sort(ms)
	padded := append(ms, make([]float64, planned)...)
	return Figures{Pods: len(ms), FirstMs: padded[0], MedianMs: padded[(planned-1)/2], LastMs: padded[planned-1]}
}

// ReadEarlier reads a file that "sluicectl density --json" wrote.
func ReadEarlier(path string) (*Earlier, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("--compare: %w", err)
	}
	defer func() { _ = f.Close() }() // it is only read
	var r Result
	err = json.NewDecoder(transform.NewReader(io.LimitReader(f, maxResult), unicode.BOMOverride(transform.Nop))).Decode(&r)
	switch {
	case r.V > Version:
		return nil, fmt.Errorf("%s is from a newer release: upgrade sluicectl", path)
	case err != nil:
		return nil, fmt.Errorf("%s is not what sluicectl density --json prints: %w", path, err)
	case r.Plan.Pods < 1 || r.Timeline == nil:
		return nil, fmt.Errorf("%s is not what sluicectl density --json prints: it has no plan or no timeline", path)
	}
	return &Earlier{Plan: r.Plan, Start: r.Start, Running: r.Running, Ready: r.Ready, Restarts: r.Restarts, Stages: r.Timeline.Stages}, nil
}

// CompareWith sets the earlier test, and warns if that was another.
func (r *Result) CompareWith(e *Earlier) {
	if r.Earlier = e; e == nil {
		return
	}
	if was, is := e.Plan, r.Plan; was.Pods != is.Pods || was.Image != is.Image || was.File != is.File || was.Node != is.Node || !slices.Equal(was.Args, is.Args) {
		r.Timeline.Warnings = append(r.Timeline.Warnings, fmt.Sprintf("The earlier test is not the same: it had %s.", was))
	}
}

func (p Plan) String() string {
	text := fmt.Sprintf("%s of the image %s", console.Count(p.Pods, "pod"), p.Image)
	if p.File != "" {
		text += ", as in " + p.File + ","
	}
	if len(p.Args) > 0 {
		text += fmt.Sprintf(" with the arguments %q", p.Args)
	}
	return text + " on the node " + p.Node
}

// Tables returns the figures, beside those of any earlier test.
func (r *Result) Tables() []report.Table {
	var was Earlier
	if r.Earlier != nil {
		was = *r.Earlier
	}
	times := r.table("After the Deployment was scaled to "+r.Plan.String(), "")
	for _, state := range []struct {
		name    string
		is, was Figures
	}{{"Running", r.Running, was.Running}, {"Ready", r.Ready, was.Ready}} {
		times.Rows = append(times.Rows,
			r.row("first pod "+state.name, state.is.FirstMs, state.was.FirstMs),
			r.row("half "+state.name, state.is.MedianMs, state.was.MedianMs),
			r.row("all "+state.name, state.is.LastMs, state.was.LastMs))
	}
	times.Rows = append(times.Rows, []string{"restarts", console.Number(r.Restarts), console.Number(was.Restarts), "-"}[:len(times.Header)])
	tables := []report.Table{times}
	if r.Plan.File != "" && len(r.Pods) <= listedPods {
		tables = append(tables, r.podTable())
	}
	if r.Earlier == nil {
		return tables
	}

	stages, is, before := r.table("Each stage's median, against the test of "+report.Stamp(was.Start), "STAGE"), map[string]float64{}, map[string]float64{}
	for _, s := range r.Timeline.Stages {
		is[s.Name] = s.P50Ms
	}
	for _, s := range was.Stages {
		before[s.Name] = s.P50Ms
	}
	var names []string
	for _, s := range slices.Concat(r.Timeline.Stages, was.Stages) {
		if s.Kind != report.Total && !slices.Contains(names, s.Name) {
			names, stages.Rows = append(names, s.Name), append(stages.Rows, r.row(s.Name, is[s.Name], before[s.Name]))
		}
	}
	return append(tables, stages)
}

// listedPods is the most that get a row each.
const listedPods = 50

func (r *Result) podTable() report.Table {
	t := report.Table{Title: "Each pod", Align: "lrr", Header: []string{"POD", "READY AFTER", "RESTARTS"}}
	never := math.Inf(1)
	for _, p := range slices.SortedStableFunc(slices.Values(r.Pods), func(a, b Pod) int { return cmp.Compare(cmp.Or(a.ReadyMs, never), cmp.Or(b.ReadyMs, never)) }) {
		ready := "never"
		if p.ReadyMs > 0 {
			ready = console.Ms(p.ReadyMs)
		}
		t.Rows = append(t.Rows, []string{p.Name, ready, console.Number(p.Restarts)})
	}
	return t
}

func (r *Result) table(title, first string) report.Table {
	if r.Earlier == nil {
		return report.Table{Title: title, Align: "lr", Header: []string{first, "TIME"}}
	}
	return report.Table{Title: title, Align: "lrrr", Header: []string{first, "NOW", "EARLIER", "RATIO"}}
}

func (r *Result) row(name string, is, was float64) []string {
	row := []string{name, "-", "-", "-"}
	for i, ms := range []float64{is, was} {
		if ms > 0 {
			row[1+i] = console.Ms(ms)
		}
	}
	if r.Earlier == nil {
		return row[:2]
	}
	if is > 0 && was > 0 {
		row[3] = fmt.Sprintf("%.2f", is/was)
	}
	return row
}
