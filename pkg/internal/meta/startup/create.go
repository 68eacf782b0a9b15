package startup

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/meta/pace"
	"github.com/sluice-cni/sluice/pkg/internal/meta/podfacts"
	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
	"github.com/sluice-cni/sluice/pkg/internal/sys/usage"
)

// NothingWrong begins the words with which a pod is sent back. The kubelet shows them as an error.
const NothingWrong = "nothing is wrong, this pod is waiting for its turn: "

// retryAfter is the longest that the kubelet takes to come back with a container that was refused, unless that is a restart.
const retryAfter = 15 * time.Second

// usualKillAfter is that of a liveness probe with Kubernetes' defaults.
const usualKillAfter = 30 * time.Second

// A waiter is a container that has been created with a hook, and has not had its turn.
type waiter struct {
	Pod, Container string
	Lane, Workload uint64
	Guess          time.Duration // of its cost, when it came
	Unkillable     bool          `json:",omitzero"` // no probe kills it for being slow
	Since          pace.Instant
	Created        bool `json:",omitzero"` // the runtime has taken its hook
}

// hookLaunch is how long the runtime may take to run a hook. If it has not, the start has failed.
const hookLaunch = 5 * time.Second

// waiting returns the waiters that are in the line, or on their way to it.
func (v *view) waiting() []waiter {
	return slices.DeleteFunc(slices.Clone(v.Waiters), func(w waiter) bool { return since(w.Since, v.now) > hookLaunch && !v.isAsking(w.Pod) })
}

// endWait returns the pod's waiter, or the zero one.
func (v *view) endWait(uid string) (ended waiter) {
	if i := slices.IndexFunc(v.Waiters, func(w waiter) bool { return w.Pod == uid }); i >= 0 {
		ended = v.Waiters[i]
		v.Waiters = slices.Delete(v.Waiters, i, i+1)
	}
	return ended
}

// A Creation is a container that the runtime is about to create.
type Creation struct {
	Pod
	Class   string
	Exempt  bool
	Restart bool
	MaxHold time.Duration // of its hook; 0 if it can have none
}

// An Answer says what to do with a [Creation]. The zero Answer is to create it as it is.
type Answer struct {
	Hook   bool // it must wait for its turn
	Refuse bool // the kubelet must come back with it
	Ahead  int  // the pods that it is refused for
	// Again is true if it had a hook when it was last asked about, and was not created.
	Again bool
}

// Create decides on a container without waiting. If it gets neither a hook nor a refusal, its turn has begun.
func (t Table) Create(c Creation) Answer {
	var answer Answer
	if !t.update(func(v *view) { answer = v.create(c) }) {
		return Answer{}
	}
	return answer
}

func (v *view) create(c Creation) (answer Answer) {
	v.lookUnlessWatched()
	last := v.endWait(c.UID)
	answer.Again = last.Container == c.Container && !last.Created
	a := v.applicant(c.Pod)
	if own := v.turnOf(c.UID); own != nil && own.Container != c.Container && own.starting(v.now) {
		// What an init container takes says nothing of the service.
		if slices.Contains(a.facts.Inits, c.Container) || slices.Contains(a.facts.Inits, own.Container) {
			own.Workload = a.workload
		}
		own.Container, own.LaunchEnd = c.Container, v.now+pace.Instant(containerLaunch)
		return answer
	}
	switch {
	case c.Exempt || a.light():
	case c.MaxHold > 0 && !answer.Again:
		line, w := v.waiting(), waiter{
			Pod: c.UID, Container: c.Container, Lane: digest.Of(c.Class, c.Namespace), Workload: a.workload,
			Guess: a.history.cost(a.facts), Unkillable: a.facts.Known && a.facts.KillAfter == 0, Since: v.now,
		}
		if answer.Refuse, answer.Ahead = v.lineIsFull(line, w, a.maxStarting(v.Table), c.MaxHold), len(line); !answer.Refuse {
			answer.Hook, v.Waiters = true, append(v.Waiters, w)
		}
	default:
		answer.Refuse, answer.Ahead = v.nodeIsFull(a, c.Restart), len(v.ahead(a))
	}
	if !answer.Hook && !answer.Refuse {
		v.admit(a, false)
	}
	return answer
}

// slowdown is how much longer than the first pods of a burst the last may take, since those that serve use CPU too.
const slowdown = 2

// lineIsFull reports whether one more hook might not get its turn in time. It would then have to let
// its container start all the same. The last sixth of the line is kept for lanes that have nobody in it.
func (v *view) lineIsFull(line []waiter, next waiter, places int, maxHold time.Duration) bool {
	lanes := map[uint64]time.Duration{}
	for _, w := range line {
		if h := readHistory(v.histories, w.Workload); h.took > 0 || h.endless || h.light() {
			if w.Guess = h.cost(podfacts.Facts{}); !w.Unkillable {
				w.Guess *= slowdown
			}
		}
		lanes[w.Lane] += w.Guess / time.Duration(places)
	}
	var wait time.Duration
	limit, shared := maxHold, maxHold*5/6
	for lane, work := range lanes {
		if lane == next.Lane {
			wait, limit = wait+work, shared
		} else {
			wait += min(work, shared)
		}
	}
	return len(line) >= places && wait > limit
}

// nodeIsFull is for a container that cannot wait. One that is refused stays away for seconds, so the
// node takes on as much as keeps it busy meanwhile, unless the pod's probes are less patient. A restart
// stays away twice as long each time, so it is refused only if it might be killed.
func (v *view) nodeIsFull(a applicant, restart bool) bool {
	limit := retryAfter
	switch killAfter := a.facts.KillAfter; {
	case restart && a.facts.Known && killAfter == 0:
		return false
	case restart:
		limit = cmp.Or(killAfter, usualKillAfter) * 2 / 3
	case killAfter > 0:
		limit = min(limit, killAfter/2)
	}
	places := float64(a.maxStarting(v.Table))
	wanted, work := 0.0, wants(a.Cgroup)*float64(a.history.cost(a.facts))
	for _, t := range v.ahead(a) {
		cpu := wants(t.Cgroup)
		wanted, work = wanted+cpu, work+cpu*float64(readHistory(v.histories, t.Workload).cost(podfacts.Node.Read(t.Pod)))
	}
	return wanted >= places && time.Duration(work/places) > limit
}

// wants returns how much of one CPU a pod's limit lets it use.
func wants(cgroup string) float64 { return min(1, cmp.Or(usage.CPULimit(cgroup), 1)) }

// Created notes that the runtime has created the pod's container.
func (t Table) Created(uid string) {
	t.update(func(v *view) {
		if i := slices.IndexFunc(v.Waiters, func(w waiter) bool { return w.Pod == uid }); i >= 0 {
			v.Waiters[i].Created = true
		}
	})
}

// Started notes that the runtime has started a container. It reports whether that had a hook which gave it no turn.
func (t Table) Started(uid, container string) (hookMissed bool) {
	t.update(func(v *view) {
		hookMissed = v.endWait(uid).Container == container
		if own := v.turnOf(uid); own != nil && own.Container == container {
			own.LaunchEnd = v.now + pace.Instant(programLaunch)
			if f := podfacts.Node.Read(uid); cmp.Or(f.Last, container) != container && !slices.Contains(f.Inits, container) {
				own.LaunchEnd = v.now + pace.Instant(containerLaunch) // for the next, which must not have to queue
			}
		}
	})
	return hookMissed
}
