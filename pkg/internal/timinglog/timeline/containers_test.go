package timeline

import (
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/pkg/internal/timinglog/report"
	"github.com/sluice-cni/sluice/pkg/timing"
)

func TestWhatContainersDidIsNamed(t *testing.T) {
	const network = "volumes 0.5, bridge 0.1, sandbox 0.4, "
	twice := func(a Attempt, waits ...CPUWait) func(*Facts) {
		return func(f *Facts) {
			first, second := a, a
			first.Number, first.From, first.To, second.Number, second.From, second.To = 1, at(1), at(21), 2, at(22), at(42)
			f.SandboxRan, f.Attempts, f.Started, f.OwnWaits, f.NodeWaits = at(1), []Attempt{first, second}, at(56), waits, []CPUWait{{at(1), at(60), 0.9}}
		}
	}
	hold := timing.Record{Time: at(1.5), Command: timing.Start, PaceMs: 20_000, QueueMs: 20_000, TotalMs: 20_000, Outcome: timing.OK}
	refusal := timing.Record{Time: at(1.5), Command: timing.Start, Outcome: timing.Deferred, Error: "nothing is wrong"}

	for name, tc := range map[string]struct {
		facts  func(*Facts)
		later  []timing.Record
		stages string
		cause  report.Kind
		words  string
		paced  bool
	}{
		"a crash loop for lack of CPU": {
			facts:  twice(Attempt{Container: "web", Probe: "liveness", ExitCode: 137}, CPUWait{at(1), at(60), 0.8}),
			stages: "starting: " + network + "liveness kill 20, back-off 1, liveness kill 20, back-off 14, readiness 3.5",
			cause:  Killed, words: "its liveness probe killed its containers on a node that was short of CPU (2 restarts)"},
		"a program that hangs on a busy node": {
			facts:  twice(Attempt{Container: "web", Probe: "startup", ExitCode: 137}),
			stages: "starting: " + network + "startup kill 20, back-off 1, startup kill 20, back-off 14, readiness 3.5", cause: Killed, words: "why it does not answer"},
		"out of memory": {
			facts:  twice(Attempt{Container: "web", Reason: "OOMKilled", ExitCode: 137}),
			stages: "starting: " + network + "OOM kill 20, back-off 1, OOM kill 20, back-off 14, readiness 3.5", cause: OutOfMemory, words: "memory limit"},
		"an exit": {
			facts:  twice(Attempt{Container: "web", ExitCode: 3}),
			stages: "starting: " + network + "exit 20, back-off 1, exit 20, back-off 14, readiness 3.5", cause: Exited, words: "exited with code 3"},
		"an init container that sleeps on a busy node": {
			facts: func(f *Facts) {
				ran(1, 14, 14)(f)
				f.Inits, f.NodeWaits = []Span{{at(1), at(13)}}, []CPUWait{{at(0), at(60), 0.9}}
			},
			stages: "ready: " + network + "init containers 12, containers 1", cause: Init, words: "running its init containers"},
		"one that is starved": {
			facts: func(f *Facts) {
				ran(1, 14, 14)(f)
				f.Inits, f.OwnWaits = []Span{{at(1), at(13)}}, []CPUWait{{at(0), at(60), 0.9}}
			},
			stages: "ready: " + network + "init containers 12, containers 1", cause: CPU, words: "short of CPU"},
		"a container that was held": {
			facts: ran(1, 21, 27), later: []timing.Record{hold},
			stages: "ready: " + network + "pace 20, readiness 6", cause: report.Pace, words: "by design", paced: true},
		"one that was starved even in its turn": {
			facts: func(f *Facts) {
				ran(1, 36, 51)(f)
				f.NodeWaits = []CPUWait{{at(0), at(60), 0.9}}
				f.OwnWaits = f.NodeWaits
			}, later: []timing.Record{hold},
			stages: "ready: " + network + "pace 20, containers 15, readiness 15", cause: CPU, words: "short of CPU"},
		"one that is held": {
			facts: func(f *Facts) {
				f.SandboxRan, f.Call = at(1), &Call{Command: timing.Start, State: pacing, Started: at(2)}
			},
			stages: "starting: " + network + "containers 0.5, pace 58", cause: report.Pace, words: "Still waiting for a turn: 1 pod", paced: true},
		"one that was sent back": {
			facts: ran(1, 15, 21), later: []timing.Record{refusal},
			stages: "ready: " + network + "pace 14, readiness 6", cause: report.Pace, words: "by design", paced: true},
	} {
		p := Build(pod(tc.facts), append(tc.later, added(1, 100)), 0, at(60))
		r := Sum([]Pod{p}, nil, DefaultSlow)
		if got := describe(p); got != tc.stages || r.Causes[0].Kind != tc.cause || r.Paced != tc.paced || !strings.Contains(r.Answer+r.Advice, tc.words) {
			t.Errorf("%s: got %q, the cause %q and paced %v; want %+v in:\n%s\n%s", name, got, r.Causes[0].Kind, r.Paced, tc, r.Answer, r.Advice)
		}
	}
}

func TestAnADDThatIsUnderWayIsShown(t *testing.T) {
	for state, want := range map[string]string{
		"pacing":  "starting: volumes 0.5, pace 59",
		"running": "starting: volumes 0.5, pace 8, queue 1, delegates 50",
	} {
		p := Build(pod(func(f *Facts) {
			f.Call = &Call{Command: "ADD", State: state, Started: at(1), HeldMs: 8000, Since: at(10)}
		}), nil, 0, at(60))
		if r := Sum([]Pod{p}, nil, DefaultSlow); describe(p) != want || strings.Contains(r.Advice, "install") {
			t.Errorf("got %q and the advice %q, want %q", describe(p), r.Advice, want)
		}
	}
}
