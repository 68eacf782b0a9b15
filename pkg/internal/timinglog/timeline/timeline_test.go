package timeline

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/report"
	"github.com/sluice-cni/sluice/pkg/timing"
)

func at(seconds float64) time.Time {
	return time.Date(2026, 1, 2, 15, 0, 0, 0, time.UTC).Add(time.Duration(math.Round(seconds*1000)) * time.Millisecond)
}

func added(start, delegateMs float64) timing.Record {
	return timing.Record{Time: at(start), Command: "ADD", Delegates: []timing.Delegate{{Type: "bridge", Ms: delegateMs}}, TotalMs: delegateMs, Load: 1, Outcome: timing.OK}
}

// pod has been picked up by the kubelet of node a within the second of its creation.
func pod(change func(*Facts)) Facts {
	f := Facts{Namespace: "shop", Name: "web", Node: "a", Probed: true, Created: at(0), Scheduled: at(0), PickedUp: at(0)}
	change(&f)
	return f
}

// ran gives the seconds at which the sandbox ran, the containers had started, and the pod was Ready.
func ran(sandbox, started, ready float64) func(*Facts) {
	return func(f *Facts) { f.SandboxRan, f.Started, f.Ready, f.Over = at(sandbox), at(started), at(ready), true }
}

func describe(p Pod) string {
	var stages []string
	for _, s := range p.Stages {
		stages = append(stages, fmt.Sprintf("%s %g", s.Name, s.Ms/1000))
	}
	return p.State + ": " + strings.Join(stages, ", ")
}

func TestEachCauseIsNamed(t *testing.T) {
	broken, starved, held := added(1, 100), added(4, 1000), added(1, 100)
	broken.Outcome, broken.Error, starved.Load = timing.Error, "no address", 20
	held.PaceMs, held.QueueMs, held.TotalMs = 9000, 9000, 9100
	asleep := added(1, 8000)
	asleep.Load = 20
	problem := func(kind report.Kind, text string) map[report.Kind]string { return map[report.Kind]string{kind: text} }

	for name, tc := range map[string]struct {
		facts  func(*Facts)
		adds   []timing.Record
		stages string
		cause  report.Kind
		words  string
	}{
		"healthy": {ran(1, 2, 2), []timing.Record{added(1, 100)}, "ready: volumes 0.5, bridge 0.1, sandbox 0.4, containers 1", "", "They are not"},
		"a slow delegate": {ran(9, 9, 9), []timing.Record{added(1, 8000)}, "ready: volumes 0.5, bridge 8, sandbox 0.5", report.Delegate,
			"The pod shop/web on the node a spent 8.00 s in the network, in the delegate bridge"},
		"a slow delegate on a busy node": {ran(9, 9, 9), []timing.Record{asleep}, "ready: volumes 0.5, bridge 8, sandbox 0.5", report.Delegate, "short of CPU too"},
		"no CPU":                         {func(f *Facts) { ran(9, 12, 12)(f); f.NodeWaits = []CPUWait{{at(0), at(12), 0.9}} }, []timing.Record{starved}, "ready: volumes 3.5, bridge 1, sandbox 4.5, containers 3", CPU, "20.0 threads"},
		"paced":                          {ran(10, 10, 10), []timing.Record{held}, "ready: volumes 0.5, pace 9, bridge 0.1, sandbox 0.4", report.Pace, "spread the pods"},
		"unschedulable": {func(f *Facts) { *f = Facts{Created: at(0), Problems: problem(Scheduling, "Insufficient cpu")} }, nil,
			"starting: scheduling 59.5", Scheduling, "Insufficient cpu"},
		"a dead kubelet":   {func(f *Facts) { f.PickedUp = time.Time{} }, nil, "starting: kubelet 59.5", Kubelet, "node is Ready"},
		"a missing volume": {func(f *Facts) { f.Problems = problem(Volumes, "no such secret") }, nil, "starting: volumes 59.5", Volumes, "no such secret"},
		"a missing image": {func(f *Facts) {
			f.SandboxRan, f.Pulls, f.Problems = at(1), []Span{{From: at(1)}}, problem(Image, "not found")
		},
			[]timing.Record{added(1, 100)}, "starting: volumes 0.5, bridge 0.1, sandbox 0.4, image 58.5", Image, "not found"},
		"a missing image, with no Events": {func(f *Facts) { f.Waiting = Image }, []timing.Record{added(1, 100)},
			"starting: volumes 0.5, bridge 0.1, image 58.9", Image, "pull secret"},
		"a pull after an init container": {func(f *Facts) { ran(1, 30, 30)(f); f.Pulls = []Span{{at(4), at(29)}} }, []timing.Record{added(1, 100)},
			"ready: volumes 0.5, bridge 0.1, sandbox 0.4, containers 3, image 25, containers 1", Image, "25.0 s"},
		"a slow probe": {ran(1, 1, 21), []timing.Record{added(1, 100)}, "ready: volumes 0.5, bridge 0.1, sandbox 0.4, readiness 20", Readiness, "initialDelaySeconds"},
		"a failed ADD": {ran(14, 14, 14), []timing.Record{added(14, 100), broken}, "ready: volumes 0.5, bridge 0.1, retry 12.9, bridge 0.1, sandbox 0.4", Retry, "no address"},
		"a slow network under Multus": {func(f *Facts) { ran(10, 10, 10)(f); f.OtherNetworks, f.Attached = true, at(9) }, []timing.Record{added(1, 42)},
			"ready: volumes 0.5, bridge 0.042, other networks 8.458, sandbox 1", Unseen, "Multus runs those outside Sluice"},
		"a failed network under Multus": {func(f *Facts) { f.OtherNetworks, f.Problems = true, problem(Sandbox, "no such master") }, []timing.Record{added(1, 42)},
			"starting: volumes 0.5, bridge 0.042, other networks 58.958", Unseen, "no such master"},
		"a failure before any ADD": {func(f *Facts) { f.Problems = problem(Sandbox, "no such attachment") }, nil,
			"starting: sandbox and network 59.5", Unseen, "The network may be the cause"},
		"no Events": {func(f *Facts) { ran(0, 9, 9)(f); f.SandboxRan = time.Time{} }, []timing.Record{added(1, 100)},
			"ready: volumes 0.5, bridge 0.1, sandbox, image and containers 8.4", Sandbox, "outside Sluice"},
		"no network at first": {func(f *Facts) {
			ran(41, 41, 41)(f)
			f.SandboxFailed, f.Problems = at(0), problem(Sandbox, "cni plugin not initialized")
		},
			[]timing.Record{added(41, 100)}, "ready: sandbox and network 40.5, bridge 0.1, sandbox 0.4", Unseen, "not initialized"},
		"no Events under Multus": {func(f *Facts) { ran(0, 41, 41)(f); f.SandboxRan, f.OtherNetworks = time.Time{}, true }, []timing.Record{added(1, 100)},
			"ready: volumes 0.5, bridge 0.1, sandbox, network, image and containers 40.4", Unseen, "and so may an image"},
		"no probe": {func(f *Facts) { ran(1, 2, 21)(f); f.Probed = false }, []timing.Record{added(1, 100)}, "ready: volumes 0.5, bridge 0.1, sandbox 0.4, containers 20", Containers, "postStart"},
		"gated":    {func(f *Facts) { *f = Facts{Created: at(0), Gated: true} }, nil, "starting: scheduling gates 59.5", Scheduling, "controller that lifts"},
		"a job that never started": {func(f *Facts) { f.Over, f.Problems = true, problem(Image, "not found") }, nil, "unknown: ", "",
			`No pod's start is known to its end. Ended or restarted, so not judged: shop/web. For shop/web the complaint is "not found"`},
		"a sandbox made again later": {ran(1, 1, 1), []timing.Record{added(1, 100), added(40, 9000)}, "ready: volumes 0.5, bridge 0.1, sandbox 0.4", "", "They are not"},
		"a finished job":             {func(f *Facts) { ran(1, 1, 1)(f); f.Ready = time.Time{} }, nil, "unknown: sandbox and network 1", "", "They are not"},
	} {
		p := Build(pod(tc.facts), tc.adds, 0, at(60))
		r := Sum([]Pod{p}, []Node{{Name: "a"}}, DefaultSlow)
		var cause report.Kind
		if len(r.Causes) > 0 {
			cause = r.Causes[0].Kind
		}
		if got := describe(p); got != tc.stages || cause != tc.cause || !strings.Contains(r.Answer+r.Advice, tc.words) {
			t.Errorf("%s: got %q and the cause %q, want %q, %q and the words %q in:\n%s\n%s", name, got, cause, tc.stages, tc.cause, tc.words, r.Answer, r.Advice)
		}
	}
}

func TestANodesClockIsAllowedFor(t *testing.T) {
	want := describe(Build(pod(ran(1, 2, 3)), []timing.Record{added(1, 100)}, 0, at(60)))
	for _, skew := range []float64{-300, 300} {
		f := pod(ran(skew+1, skew+2, skew+3))
		f.PickedUp = at(skew)
		if got := describe(Build(f, []timing.Record{added(skew+1, 100)}, time.Duration(skew)*time.Second, at(60))); got != want {
			t.Errorf("%v s off: got %q, want %q", skew, got, want)
		}
	}
}

func TestNodesAreCompared(t *testing.T) {
	var pods []Pod
	for i, node := range strings.Fields("a a a b b c") {
		f, ms := pod(ran(1, 1, 1)), 100.0
		if node == "b" || i == 0 {
			f, ms = pod(ran(9, 9, 9)), 8000
		}
		f.Name, f.Node = fmt.Sprint("web-", i), node
		pods = append(pods, Build(f, []timing.Record{added(1, ms)}, 0, at(60)))
	}
	r := Sum(pods, []Node{{Name: "a"}, {Name: "b"}, {Name: "c"}}, DefaultSlow)
	if n := r.Nodes[0]; n.Name != "b" || n.SlowPods != 2 || n.Cause != "bridge" || !strings.HasPrefix(r.Answer, "3 of 6 pods took 5s or more to start. 3 pods on the nodes b and a ") {
		t.Errorf("the first node is %+v, and the answer %q", n, r.Answer)
	}
}

// Whatever the API server and the log say, and in whatever order, the stages add up and can be shown.
func TestAnyFactsGiveATimeline(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	some := func() time.Time {
		return map[bool]time.Time{true: at(float64(random.IntN(80)))}[random.IntN(4) > 0]
	}
	for range 2000 {
		f := Facts{
			Node: []string{"", "a", "a"}[random.IntN(3)], OtherNetworks: random.IntN(2) == 0, Over: random.IntN(2) == 0, Created: at(0),
			Scheduled: some(), PickedUp: some(), Attached: some(), SandboxRan: some(), Pulls: []Span{{at(3), some()}}, Started: some(), Ready: some(),
		}
		if f.Inits = []Span{{at(2), some()}}; random.IntN(2) == 0 {
			f.Attempts = []Attempt{{Number: 1 + random.IntN(3), From: at(float64(random.IntN(20))), To: at(float64(20 + random.IntN(60)))}}
		}
		if random.IntN(4) == 0 {
			f.Call = &Call{Command: []string{"ADD", timing.Start}[random.IntN(2)], State: []string{pacing, "running"}[random.IntN(2)], Started: at(float64(random.IntN(80))), Since: some()}
		}
		var adds []timing.Record
		for range random.IntN(4) {
			adds = append(adds, added(random.Float64()*50, float64(random.IntN(9000))))
		}
		p, sum := Build(f, adds, 0, at(60)), 0.0
		for _, s := range p.Stages {
			if sum += s.Ms; s.Ms < 0 {
				t.Fatalf("%s from %+v", describe(p), f)
			}
		}
		if math.Abs(sum-p.TotalMs) > 0.1 || p.TotalMs > 60_000 || (p.State == Starting && p.TotalMs < 59_499) {
			t.Fatalf("%s comes to %v ms, from %+v", describe(p), p.TotalMs, f)
		}
		var text strings.Builder
		if Sum([]Pod{p}, nil, DefaultSlow).Write(console.New(&text), 10); strings.Contains(text.String(), "%!") {
			t.Fatal(text.String())
		}
	}
}
