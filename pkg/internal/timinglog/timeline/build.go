package timeline

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/timinglog/report"
	"github.com/sluice-cni/sluice/pkg/timing"
)

// A builder adds a pod's stages in order. Its times are by the API server's clock.
type builder struct {
	Facts
	pod   Pod
	skew  time.Duration
	at    time.Time // where the last stage ended
	limit time.Time // no whole second is taken to be later than this
	now   time.Time
}

// Build returns a pod's timeline. records are its ADDs and its containers' holds, in any order.
// skew is how far its node's clock is ahead of the API server's, which says now.
func Build(f Facts, records []timing.Record, skew time.Duration, now time.Time) Pod {
	b := builder{Facts: f, skew: skew, now: now, limit: now}
	b.pod = Pod{Namespace: f.Namespace, Name: f.Name, Node: f.Node, Created: f.Created.UTC(), State: Unknown, Stages: []Stage{}}
	adds, later := f.startingADDs(records)
	if len(adds) > 0 {
		b.limit = adds[0].Time.Add(-skew)
	} else if f.addIsUnderWay() {
		b.limit = b.past(f.Call.Started)
	}
	b.at = b.middle(f.Created)
	if !f.Restarted.IsZero() {
		b.limit = now
		b.at = b.onNode(f.Restarted)
		b.pod.Restarted = b.at.UTC()
	}
	if (!f.Restarted.IsZero() || b.beforeNetwork() && b.network(adds)) && b.afterNetwork(later) {
		b.pod.State = Ready
	}
	b.pod.Restarts = restartsIn(f.Attempts, f.Restarted.IsZero())
	if b.pod.cutShort = b.pod.State == Unknown && f.Started.IsZero(); b.pod.cutShort {
		b.pod.complaint = cmp.Or(f.Problems[Containers], f.Problems[Image], f.Problems[Sandbox], f.Problems[Volumes], f.Problems[Scheduling])
	}
	return b.pod
}

// startingADDs returns those of its first sandbox, in order, and all its other records.
func (f Facts) startingADDs(records []timing.Record) (adds, later []timing.Record) {
	end := cmp.Or(f.SandboxRan, f.Started)
	for _, r := range records {
		if r.Command == timing.Start || !f.Restarted.IsZero() || !end.IsZero() && r.Time.After(end.Add(time.Second)) {
			later = append(later, r)
		} else {
			adds = append(adds, r)
		}
	}
	slices.SortFunc(adds, func(a, b timing.Record) int { return a.Time.Compare(b.Time) })
	return adds, later
}

// addIsUnderWay is true of its first sandbox's.
func (f Facts) addIsUnderWay() bool {
	return f.Call != nil && f.Call.Command != timing.Start && f.SandboxRan.IsZero() && f.Started.IsZero() && len(f.Attempts) == 0
}

// restartsIn counts attempts. With fromFirst it also counts those before them, which only their numbers show.
func restartsIn(attempts []Attempt, fromFirst bool) (restarts int) {
	last := map[string]int{}
	for _, a := range attempts {
		if before, seen := last[a.Container]; seen || fromFirst {
			restarts += max(1, a.Number-before)
		} else {
			restarts++
		}
		last[a.Container] = a.Number
	}
	return restarts
}

// middle returns the likeliest instant within a whole second.
func (b *builder) middle(second time.Time) time.Time {
	if t := second.Add(time.Second / 2); t.Before(b.limit) {
		return t
	}
	return b.limit
}

// onNode converts a whole second of the node's clock.
func (b *builder) onNode(second time.Time) time.Time {
	if second.IsZero() {
		return second
	}
	return b.middle(second.Add(-b.skew))
}

// until adds the stage that ended at a time, and reports whether it has. If not, and the
// pod is still starting, that stage is its last.
func (b *builder) until(end time.Time, kind report.Kind, name string) (ended bool) {
	if ended = !end.IsZero(); !ended {
		if b.Over {
			return false
		}
		end, b.pod.State = b.now, Starting
	}
	if took := max(0, end.Sub(b.at)); took > 0 || !ended {
		if kind == Backoff {
			name = cmp.Or(name, backoff)
		}
		b.add(Stage{Kind: kind, Name: cmp.Or(name, string(kind)), Ms: ms(took), Problem: b.problem(kind), CPUWaitMs: ms(b.cpuWait(kind, b.at, end))})
		b.at = b.at.Add(took)
	}
	return ended
}

func ms(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

// cpuWait returns how long the pod waited for a CPU in a stage. While its own programs run, the node's
// being busy does not show that: they may be asleep.
func (b *builder) cpuWait(kind report.Kind, from, to time.Time) time.Duration {
	waits := b.NodeWaits
	switch {
	case slices.Contains(ownWork, kind):
		waits = b.OwnWaits
	case !slices.Contains(nodeWork, kind) || slices.Contains(b.MayIdle, kind) || b.problem(kind) != "":
		return 0
	}
	return waited(waits, from.Add(b.skew), to.Add(b.skew))
}

// The stages that are nothing but work: by the kubelet, the runtime and the plugins, or by the pod's own programs.
var (
	nodeWork = []report.Kind{Kubelet, Volumes, report.Queue, report.Delegate, report.Other, Sandbox, Containers}
	ownWork  = []report.Kind{Init, Readiness, Killed, OutOfMemory, Exited}
)

func (b *builder) problem(kind report.Kind) string {
	if kind == Unseen {
		kind = Sandbox
	}
	return b.Problems[kind]
}

func (b *builder) add(s Stage) {
	if last := len(b.pod.Stages) - 1; last >= 0 && !s.Exact && s.Kind == b.pod.Stages[last].Kind && (s.Kind == Containers || s.Kind == report.Pace) {
		same := &b.pod.Stages[last]
		same.Ms, same.CPUWaitMs, same.Exact = same.Ms+s.Ms, same.CPUWaitMs+s.CPUWaitMs, false
	} else {
		b.pod.Stages = append(b.pod.Stages, s)
	}
	b.pod.TotalMs = float64(int64((b.pod.TotalMs+s.Ms)*1000+0.5)) / 1000
}

func (b *builder) beforeNetwork() bool {
	var scheduled time.Time
	pickedUp := b.onNode(b.PickedUp)
	if b.Node != "" {
		scheduled = b.middle(cmp.Or(b.Scheduled, b.Created)) // a pod may be created with its node
	}
	if pickedUp.IsZero() && b.limit.Before(b.now) { // it has an ADD, and the kubelet has yet to report
		pickedUp = scheduled
	} else if !pickedUp.IsZero() && pickedUp.Before(scheduled) {
		scheduled = pickedUp
	}
	name := ""
	if b.Gated {
		name = gates
	}
	return b.until(scheduled, Scheduling, name) && b.until(pickedUp, Kubelet, "")
}

// network adds the stages up to a running sandbox.
func (b *builder) network(adds []timing.Record) bool {
	b.limit = b.now
	// The stage that the pod is in, until its next ADD or its sandbox.
	kind, name := Unseen, unrecorded
	switch {
	case len(adds) > 0 && !b.SandboxFailed.IsZero() && b.SandboxFailed.Add(time.Second).Before(adds[0].Time): // before Sluice was called
	case len(adds) > 0, b.addIsUnderWay(), b.Problems[Volumes] != "" && b.Problems[Sandbox] == "" && b.SandboxRan.IsZero() && b.Started.IsZero():
		kind, name = Volumes, ""
	case b.HostNetwork:
		kind, name = Sandbox, ""
	}
	var failure string
	for _, r := range adds {
		b.gap(r.Time.Add(-b.skew), kind, name, failure)
		b.call(&r)
		switch kind, name, failure = Sandbox, "", r.Error; {
		case r.Outcome == timing.Deferred:
			kind = report.Pace
		case r.Outcome != timing.OK:
			kind = Retry
		case b.OtherNetworks:
			kind, name = Unseen, otherNetworks
		}
	}
	if b.addIsUnderWay() && (len(adds) == 0 || b.Call.Started.After(adds[len(adds)-1].Time)) { // or it has ended meanwhile
		b.gap(b.past(b.Call.Started), kind, name, failure)
		b.underWay(b.Call)
		return false
	}

	switch ran := b.onNode(b.SandboxRan); {
	case !ran.IsZero() && name == otherNetworks && !b.Attached.IsZero():
		return b.until(b.onNode(b.Attached), kind, name) && b.until(ran, Sandbox, "")
	case ran.IsZero() && !b.firstEpisode().IsZero():
		return b.gap(b.firstEpisode(), kind, name, failure)
	case !ran.IsZero() || (b.Started.IsZero() && b.Waiting == ""):
		return b.gap(ran, kind, name, failure)
	case b.Started.IsZero():
		return true // all the time since is taken to be what its containers wait for
	case kind == Sandbox:
		name = afterADD
	case kind == Unseen:
		name = afterPickUp
	}
	return b.gap(b.onNode(b.Started), kind, name, failure)
}

// firstEpisode shows that the sandbox ran by then, where no Event does.
func (b *builder) firstEpisode() time.Time {
	switch {
	case len(b.Inits) > 0:
		return b.onNode(b.Inits[0].From)
	case len(b.Attempts) > 0 && b.Attempts[0].Number == 1:
		return b.onNode(b.Attempts[0].From)
	case len(b.Attempts) > 0:
		return b.at
	case b.Call != nil && b.Call.Command == timing.Start:
		return b.past(b.Call.Started)
	}
	return time.Time{}
}

// gap is until for a stage that may follow an ADD's failure.
func (b *builder) gap(end time.Time, kind report.Kind, name, failure string) bool {
	before := len(b.pod.Stages)
	ended := b.until(end, kind, name)
	if kind == Retry && len(b.pod.Stages) > before {
		b.pod.Stages[before].Problem = failure
	}
	return ended
}

// call adds the phases of an ADD.
func (b *builder) call(r *timing.Record) {
	b.pod.cpu.Add(r)
	for _, step := range r.Steps {
		if b.pod.steps == nil {
			b.pod.steps = map[string]float64{}
		}
		b.pod.steps[step.Name] += step.Ms
	}
	end := report.End(r).Add(-b.skew)
	// Of calls that overlap, as for a pod's two networks, each instant counts once.
	overlap := float64(b.at.Sub(r.Time.Add(-b.skew)).Microseconds()) / 1000
	parts := report.AppendParts(nil, r)
	culprit := len(parts) - 1
	for i, part := range parts {
		if part.Kind == report.Delegate || (part.Kind == report.Queue && len(r.Delegates) == 0) {
			culprit = i
		}
	}
	at := b.at
	for i, part := range parts {
		s := Stage{Kind: part.Kind, Name: part.Name, Ms: part.Ms - max(0, overlap), Exact: true}
		if overlap -= part.Ms; part.Kind == report.Other {
			s.Name = sluiceOverhead
		}
		if i == culprit && r.Outcome.Failed() {
			s.Problem = r.Error
		}
		if s.Ms > 0 {
			to := at.Add(time.Duration(s.Ms * float64(time.Millisecond)))
			if s.Problem == "" {
				s.CPUWaitMs = ms(b.cpuWait(s.Kind, at, to))
			}
			at = to
			b.add(s)
		}
	}
	if end.After(b.at) {
		b.at = end
	}
}
