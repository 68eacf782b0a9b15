package startup

import (
	"context"
	"slices"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/meta/pace"
	"github.com/sluice-cni/sluice/pkg/internal/sys/usage"
)

// longestHold leaves the runtime time to start a container within the two minutes that the kubelet gives it.
const longestHold = 100 * time.Second

// MaxHold returns the longest that a hook or an ADD waits for a turn.
func MaxHold(queueTimeout time.Duration) time.Duration { return min(2*queueTimeout, longestHold) }

// pollEvery is how often the head of the line looks at the node.
const pollEvery = 25 * time.Millisecond

// reserveFor is how long the CPU that a pod is about to use does not count as spare.
const reserveFor = 1500 * time.Millisecond

// negligible is the share of a CPU that even a full node leaves idle. It must not add up to room for a pod.
const negligible = 0.1

// surelySpare is the idle time that makes room beside pods that are at risk, in place of pace.SpareCPU.
const surelySpare = 2 * longestPause

// stalledAfter is how long the same pods must have had all the places before one more may pass them.
const stalledAfter = 8 * time.Second

// Wait holds the pod while maxStarting others are starting and none of its CPUs is spare, or until it is overdue.
// It reports whether the pod has its turn, which is false only if ctx has ended. Only one process may wait at a time.
func (t Table) Wait(ctx context.Context, p Pod, overdue func() bool) (admitted bool) {
	cpus := usage.AllowanceOf(p.Cgroup, p.CPUs)
	maxStarting := pace.MaxStarting(t.MaxStarting, cpus)
	meter, measured := usage.NewMeter(cpus)
	var spare time.Duration
	for last, waited := pace.Now(), false; ; waited = true {
		mustGo := !measured || waited && overdue()
		usable := t.update(func(v *view) {
			v.look()
			a := v.applicant(p)
			ahead := v.ahead(a)
			elapsed := float64(since(last, v.now))
			spare = max(0, spare-time.Duration(negligible*elapsed)) + max(0, meter.Spare()-time.Duration(v.reserved(ahead)*elapsed))
			last = v.now
			enough := pace.SpareCPU
			if slices.ContainsFunc(ahead, func(t turn) bool { return t.AtRisk }) {
				enough = surelySpare
			}
			// The extra place is not one of those that the line waits for, or a stream of others could keep it waiting.
			inLine := slices.DeleteFunc(ahead, func(t turn) bool { return t.Extra })
			hasPlace := len(inLine) < maxStarting || t.MaxStarting == 0 && fitsByLimits(p, inLine, maxStarting)
			if admitted = mustGo || a.light() || hasPlace || spare >= enough; admitted {
				v.admit(a, false)
			}
			if v.Looked = v.now; waited || !admitted {
				v.Held = v.now
			}
		})
		if admitted || !usable {
			return true
		}
		select {
		case <-ctx.Done():
			return false
		case <-time.After(pollEvery):
		}
	}
}

// leastPlace is what a pod takes however low its limit, which does not bound the runtime's work on it.
const leastPlace = 0.2

// fitsByLimits reports whether the pod has a place if each takes only as much of one as its CPU limit can use.
// A pod that waited for such pods would start no faster for it, and would leave the node idle meanwhile.
func fitsByLimits(p Pod, ahead []turn, places int) bool {
	taken := max(leastPlace, wants(p.Cgroup))
	for _, t := range ahead {
		if taken += max(leastPlace, wants(t.Cgroup)); taken > float64(places) {
			return false
		}
	}
	return true
}

// reserved returns the CPUs that pods which are launching will soon use. Were those spare, a whole
// burst would get in before its first program ran. A pod that may be light counts half.
func (v *view) reserved(turns []turn) (cpus float64) {
	for _, t := range turns {
		switch {
		case !t.launching(v.now) || t.Used >= lightCPU || since(t.Began, v.now) > reserveFor:
		case readHistory(v.histories, t.Workload).heavy():
			cpus++
		default:
			cpus += 0.5
		}
	}
	return cpus
}

// Overtake begins a pod's turn ahead of the line, and reports whether it could. That is so if its
// workload is light. And while the line stands still behind other workloads, one pod at a time that
// may be light gets to show it.
func (t Table) Overtake(p Pod) (admitted bool) {
	t.update(func(v *view) {
		a := v.applicant(p)
		if a.light() {
			v.lookUnlessWatched() // in case its last pods have shown otherwise
			a = v.applicant(p)
		}
		extra := !a.light() && !a.history.known && v.stalled(a)
		if admitted = extra || a.light(); admitted {
			v.admit(a, extra)
		}
	})
	return admitted
}

func (v *view) stalled(a applicant) bool {
	old := 0
	for _, t := range v.ahead(a) {
		if t.Extra || t.Workload == a.workload {
			return false
		}
		if since(t.Began, v.now) >= stalledAfter {
			old++
		}
	}
	return old > 0 && old >= a.maxStarting(v.Table)
}

func (p Pod) maxStarting(t Table) int {
	return pace.MaxStarting(t.MaxStarting, usage.AllowanceOf(p.Cgroup, p.CPUs))
}

// HeldSince reports whether the head of the line has had to wait since then.
func (t Table) HeldSince(then pace.Instant) (held bool) {
	t.update(func(v *view) { held = v.Held >= then })
	return held
}
