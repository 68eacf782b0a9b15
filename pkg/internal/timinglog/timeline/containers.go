package timeline

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/timinglog/report"
	"github.com/sluice-cni/sluice/pkg/timing"
)

// An episode is something that a pod's containers did, or waited for. to is zero while it goes on.
type episode struct {
	Stage
	from, to time.Time
	then     report.Kind // what the time until the next one is, if not Containers
}

// afterNetwork adds the stages from a running sandbox until the pod is Ready. later are its records that no stage has yet.
func (b *builder) afterNetwork(later []timing.Record) bool {
	between := Containers
	for _, e := range b.episodes(later) {
		if !e.to.IsZero() && !e.to.After(b.at) && e.Attempt == 0 && e.then == "" {
			continue
		}
		b.until(e.from, between, "")
		if !b.episode(e) {
			return false
		}
		between = cmp.Or(e.then, Containers)
	}
	if b.Started.IsZero() && between != Backoff {
		between = cmp.Or(b.Waiting, between)
	}
	last := Containers // without a probe that is a postStart hook, or a kubelet that lags
	if b.Probed {
		last = Readiness
	}
	return b.until(b.onNode(b.Started), between, "") && b.until(b.onNode(b.Ready), last, "")
}

// episode adds one, and reports whether it has ended. An attempt is shown however short it was.
func (b *builder) episode(e episode) bool {
	before := len(b.pod.Stages)
	ended := b.until(e.to, e.Kind, e.Name)
	if e.Attempt > 0 && len(b.pod.Stages) == before {
		b.pod.Stages = append(b.pod.Stages, Stage{Kind: e.Kind, Name: e.Name})
	}
	if len(b.pod.Stages) > before {
		s := &b.pod.Stages[before]
		s.Exact, s.Attempt, s.Problem = e.Exact && ended, e.Attempt, cmp.Or(e.Problem, s.Problem)
	}
	return ended
}

// episodes returns them in order.
func (b *builder) episodes(later []timing.Record) (all []episode) {
	for _, pull := range b.Pulls {
		if !pull.To.IsZero() || b.Started.IsZero() { // or else the Event is lost
			all = append(all, episode{Stage: Stage{Kind: Image}, from: b.onNode(pull.From), to: b.onNode(pull.To)})
		}
	}
	for _, init := range b.Inits {
		all = append(all, episode{Stage: Stage{Kind: Init, Name: initContainers}, from: b.onNode(init.From), to: b.onNode(init.To)})
	}
	for _, a := range b.Attempts {
		all = append(all, episode{Stage: attemptStage(a), from: b.onNode(a.From), to: b.onNode(a.To), then: Backoff})
	}
	if len(b.Attempts) > 0 && b.Attempts[0].Number > 1 && b.Restarted.IsZero() {
		all = append(all, episode{Stage: Stage{Kind: Backoff, Name: earlierAttempts}, from: b.at, to: b.onNode(b.Attempts[0].From)})
	}
	all = append(all, b.holds(later)...)
	slices.SortStableFunc(all, func(a, b episode) int { return a.from.Compare(b.from) })
	return all
}

func attemptStage(a Attempt) Stage {
	s := Stage{Kind: a.ending(), Attempt: max(1, a.Number)}
	switch s.Kind {
	case Killed:
		s.Name, s.Problem = a.Probe+" kill", fmt.Sprintf("the container %s failed its %s probe", a.Container, a.Probe)
	case OutOfMemory:
		s.Name, s.Problem = "OOM kill", fmt.Sprintf("the container %s ran out of memory", a.Container)
	default:
		s.Name, s.Problem = "exit", fmt.Sprintf("the container %s exited with code %d", a.Container, a.ExitCode)
		if a.Reason != "" && a.Reason != "Error" && a.Reason != "Completed" {
			s.Problem += " (" + a.Reason + ")"
		}
	}
	return s
}

// holds returns the times at which pacing held one of the pod's containers, or a later sandbox.
func (b *builder) holds(records []timing.Record) (holds []episode) {
	for _, r := range records {
		from := r.Time.Add(-b.skew)
		if r.PaceMs == 0 && r.Outcome != timing.Deferred || !b.Started.IsZero() && r.Time.After(b.Started.Add(time.Second)) || b.Over && b.Started.IsZero() {
			continue
		}
		e := episode{Stage: Stage{Kind: report.Pace, Exact: true}, from: from, to: from.Add(time.Duration(r.PaceMs * float64(time.Millisecond)))}
		if r.Outcome == timing.Deferred {
			e.then = report.Pace
		}
		if e.from.Before(b.now) {
			e.to = slices.MinFunc([]time.Time{e.to, b.now}, time.Time.Compare)
			holds = append(holds, e)
		}
	}
	if c := b.Call; c != nil && c.State == pacing && b.Started.IsZero() {
		holds = append(holds, episode{Stage: Stage{Kind: report.Pace}, from: b.past(c.Started)})
	}
	return holds
}

// past converts an instant of the node's clock, which was read a little after the pods were.
func (b *builder) past(t time.Time) time.Time {
	return slices.MinFunc([]time.Time{t.Add(-b.skew), b.now}, time.Time.Compare)
}

// pacing is the state of a call that is held.
const pacing = "pacing"

// underWay adds the stages of an ADD that has not returned.
func (b *builder) underWay(c *Call) {
	switch c.State {
	case pacing:
		b.until(time.Time{}, report.Pace, "")
	case "locking":
		b.until(time.Time{}, report.Lock, "")
	default:
		b.until(b.past(c.Started.Add(time.Duration(c.HeldMs*float64(time.Millisecond)))), report.Pace, "")
		if c.State == "queued" {
			b.until(time.Time{}, report.Queue, "")
		} else if b.until(b.past(c.Since), report.Queue, "") {
			b.until(time.Time{}, report.Delegate, delegates)
		}
	}
}
