package timeline

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/report"
)

// Version is the version of a [Report]'s JSON. Keys may be added within one.
const Version = 1

// DefaultSlow is what Kubernetes allows for the start of 99% of pods.
const DefaultSlow = 5 * time.Second

// The verdicts.
const (
	Slow      = "slow"
	Healthy   = "healthy"
	CannotSay = "unknown"
)

// A Report is the sum of some pods' starts.
type Report struct {
	V       int    `json:"v"`
	Verdict string `json:"verdict"`
	// Paced is true if the pods are slow only as those of a paced burst are meant to be.
	Paced  bool    `json:"paced,omitempty"`
	Answer string  `json:"answer"` // the verdict with its evidence
	Advice string  `json:"advice"`
	SlowMs float64 `json:"slowMs"` // the time from which a start is slow

	Warnings []string       `json:"warnings"` // what could not be read
	Causes   []Cause        `json:"causes"`   // the one that held up the most pods first
	Stages   []report.Phase `json:"stages"`   // in the order of a start, then the total
	Nodes    []Node         `json:"nodes"`    // the one with the most slow pods first
	Pods     []Pod          `json:"pods"`     // slowest first

	// Source says which cluster and time the report is of.
	Source string `json:"source"`
}

// A Node is one node's part.
type Node struct {
	Name string `json:"name"`
	// Error says why it did not answer.
	Error string `json:"error,omitempty"`
	// SkewMs is how far its clock is ahead of the API server's, if that is enough to tell.
	SkewMs float64 `json:"skewMs,omitempty"`

	Pods     int     `json:"pods"`
	SlowPods int     `json:"slowPods"`
	P50Ms    float64 `json:"p50Ms"` // of its pods' starts
	MaxMs    float64 `json:"maxMs"`
	Cause    string  `json:"cause,omitempty"` // of most of its slow pods

	Network *Network `json:"network,omitempty"` // absent if it did not answer
}

// Skew returns SkewMs.
func (n *Node) Skew() time.Duration { return time.Duration(n.SkewMs) * time.Millisecond }

// Network sums up all of a node's ADDs, with those of pods that are gone.
type Network struct {
	Verdict string      `json:"verdict"` // as in the node's own report
	Answer  string      `json:"answer"`
	Advice  string      `json:"advice"`
	Adds    int         `json:"adds"`
	Failed  int         `json:"failed"`
	P99Ms   float64     `json:"p99Ms"` // with pacing
	CPU     *report.CPU `json:"cpu,omitempty"`
}

// NetworkOf keeps that much of a node's report.
func NetworkOf(r *report.Report) *Network {
	n := &Network{Verdict: r.Verdict, Answer: r.Answer, Advice: r.Advice, CPU: r.CPU}
	if len(r.Commands) > 0 && r.Commands[0].Command == cni.Add && len(r.Commands[0].Phases) > 0 {
		add := r.Commands[0]
		n.Adds, n.Failed, n.P99Ms = add.Calls, add.Failed, add.Phases[len(add.Phases)-1].P99Ms
	}
	return n
}

// Sum returns the report on the pods, and keeps both slices.
func Sum(pods []Pod, nodes []Node, slow time.Duration) *Report {
	slices.SortFunc(pods, func(a, b Pod) int { return cmp.Or(cmp.Compare(b.TotalMs, a.TotalMs), cmp.Compare(a.ID(), b.ID())) })
	r := &Report{
		V: Version, SlowMs: float64(slow.Milliseconds()), Warnings: []string{},
		Pods: append([]Pod{}, pods...), Nodes: append([]Node{}, nodes...), Stages: stagesOf(pods),
	}
	r.Causes = causesOf(r.slow(pods))
	r.compareNodes()
	r.conclude()
	return r
}

// slow returns the slow ones of pods that come slowest first.
func (r *Report) slow(pods []Pod) []Pod {
	if i := slices.IndexFunc(pods, func(p Pod) bool { return p.TotalMs < r.SlowMs }); i >= 0 {
		return pods[:i]
	}
	return pods
}

func stagesOf(pods []Pod) []report.Phase {
	times, stages := map[report.Part][]float64{}, []report.Phase{}
	var totals []float64
	var sum float64
	for _, p := range pods {
		own := map[report.Part]float64{}
		for _, s := range p.Stages {
			own[report.Part{Kind: s.Kind, Name: s.Name}] += s.Ms
		}
		for part, ms := range own {
			times[part] = append(times[part], ms)
		}
		totals, sum = append(totals, p.TotalMs), sum+p.TotalMs
	}
	for part, ms := range times {
		stages = append(stages, report.Spread(part.Kind, part.Name, ms, sum))
	}
	slices.SortFunc(stages, func(a, b report.Phase) int {
		return cmp.Or(cmp.Compare(slices.Index(order, a.Kind), slices.Index(order, b.Kind)), cmp.Compare(b.Share, a.Share), cmp.Compare(a.Name, b.Name))
	})
	if len(pods) > 0 {
		stages = append(stages, report.Spread(report.Total, string(report.Total), totals, sum))
	}
	return stages
}

func (r *Report) compareNodes() {
	byNode := map[string][]Pod{}
	for _, p := range r.Pods {
		byNode[p.Node] = append(byNode[p.Node], p)
	}
	for i := range r.Nodes {
		n := &r.Nodes[i]
		if pods := byNode[n.Name]; len(pods) > 0 {
			n.Pods, n.SlowPods, n.P50Ms, n.MaxMs = len(pods), len(r.slow(pods)), pods[len(pods)/2].TotalMs, pods[0].TotalMs
			if causes := causesOf(r.slow(pods)); len(causes) > 0 {
				n.Cause = causes[0].Name
			}
		}
	}
	slices.SortFunc(r.Nodes, func(a, b Node) int {
		return cmp.Or(cmp.Compare(b.SlowPods, a.SlowPods), cmp.Compare(b.P50Ms, a.P50Ms), cmp.Compare(a.Name, b.Name))
	})
}

func (r *Report) conclude() {
	pods, slow := console.Count(len(r.Pods), "pod"), len(r.slow(r.Pods))
	limit := time.Duration(r.SlowMs) * time.Millisecond
	ready := slices.DeleteFunc(slices.Clone(r.Pods), func(p Pod) bool { return p.State == Starting || p.cutShort })
	switch {
	case slow > 0:
		c := r.Causes[0]
		r.Verdict, r.Answer, r.Advice = Slow, fmt.Sprintf("%s of %s took %v or more to start. %s", console.Number(slow), pods, limit, c.sentence())+r.heldNow(), c.Advice
		if c.Problem != "" {
			r.Advice = fmt.Sprintf("For %s the complaint is %q. %s", c.Example, c.Problem, c.Advice)
		}
		// The first pods of a burst are not held, and take their time to start.
		r.Paced = c.Kind == report.Pace && !slices.ContainsFunc(r.Causes, func(c Cause) bool { return c.Restarts > 0 || c.Problem != "" && c.Kind != Readiness })
		return
	case len(r.Pods) == 0:
		r.Verdict, r.Answer, r.Advice = CannotSay, "There is no pod's start to judge by.", "Start some pods, or widen --since and the other filters."
	case len(ready) == 0:
		r.Verdict, r.Answer, r.Advice = CannotSay, "No pod's start is known to its end."+r.unjudged()+r.heldNow(), "Ask again once a pod has started."
	default:
		r.Verdict, r.Advice = Healthy, "There is nothing to do about their speed."
		r.Answer = fmt.Sprintf("They are not: %s started in less than %v (median %s, slowest %s).",
			console.Count(len(ready), "pod"), limit, console.Ms(ready[len(ready)/2].TotalMs), console.Ms(ready[0].TotalMs)) + r.unjudged()
	}
	// The nodes' logs also have the pods that are gone.
	for _, n := range r.Nodes {
		if net := n.Network; net != nil && (net.Verdict == "yes" || net.Verdict == "partly") {
			r.Advice = fmt.Sprintf("Look at the node %s, though, whose log has the pods that are gone too. %s %s %s", n.Name, report.Question, net.Answer, net.Advice)
			break
		}
	}
}

func (r *Report) heldNow() string {
	held := len(slices.DeleteFunc(slices.Clone(r.Pods), func(p Pod) bool { return !p.Held() }))
	if held == 0 {
		return ""
	}
	return fmt.Sprintf(" Still waiting for a turn: %s.", console.Count(held, "pod"))
}

// unjudged names the pods that are neither slow nor known to have started.
func (r *Report) unjudged() (text string) {
	var starting, cutShort []string
	var complaint string
	for _, p := range r.Pods {
		if p.State == Starting {
			starting = append(starting, p.ID())
		} else if p.cutShort {
			if cutShort = append(cutShort, p.ID()); complaint == "" && p.complaint != "" {
				complaint = fmt.Sprintf(" For %s the complaint is %q.", p.ID(), brief(p.complaint))
			}
		}
	}
	if len(starting) > 0 {
		text += fmt.Sprintf(" Still starting: %s.", console.List(starting, 3))
	}
	if len(cutShort) > 0 {
		text += fmt.Sprintf(" Ended or restarted, so not judged: %s.%s", console.List(cutShort, 3), complaint)
	}
	return text
}
