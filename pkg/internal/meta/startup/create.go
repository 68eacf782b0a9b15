package startup

import (
	"slices"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/meta/pace"
	"github.com/sluice-cni/sluice/pkg/internal/meta/podfacts"
	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
)

// NothingWrong begins the words with which a pod is sent back. The kubelet shows them as an error.
const NothingWrong = "nothing is wrong, this pod is waiting for its turn: "

// retryAfter is the longest that the kubelet takes to come back with a container that was refused.
const retryAfter = 15 * time.Second

// A waiter is a container that has been created with a hook, and has not had its turn.
type waiter struct {
	Pod, Container string
	Lane, Workload uint64
	Guess          time.Duration // of its cost, when it came
	Since          pace.Instant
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
	answer.Again = v.endWait(c.UID).Container == c.Container
	if own := v.turnOf(c.UID); own != nil && own.Container != c.Container && own.starting(v.now) {
		own.Container, own.LaunchEnd = c.Container, v.now+pace.Instant(containerLaunch)
		return answer
	}
	a := v.applicant(c.Pod)
	switch {
	case c.Exempt || a.history.light():
	case c.MaxHold > 0 && !answer.Again:
		lane := digest.Of(c.Class, c.Namespace)
		if answer.Refuse, answer.Ahead = v.lineIsFull(a, lane, c.MaxHold), len(v.Waiters); !answer.Refuse {
			answer.Hook = true
			v.Waiters = append(v.Waiters, waiter{c.UID, c.Container, lane, a.workload, a.history.cost(a.facts), v.now})
		}
	default:
		answer.Refuse, answer.Ahead = v.nodeIsFull(a), len(v.ahead(a))
	}
	if !answer.Hook && !answer.Refuse {
		v.admit(a, false)
	}
	return answer
}

// lineIsFull reports whether a hook might not get its turn in time. It would then have to let its
// container start all the same. The last sixth of the line is kept for lanes that have nobody in it.
func (v *view) lineIsFull(a applicant, lane uint64, maxHold time.Duration) bool {
	var work time.Duration
	limit := maxHold
	for _, w := range v.Waiters {
		if h := readHistory(v.histories, w.Workload); h.took > 0 || h.endless || h.light() {
			w.Guess = h.cost(a.facts)
		}
		if work += w.Guess; w.Lane == lane {
			limit = maxHold * 5 / 6
		}
	}
	places := a.maxStarting(v.Table)
	return len(v.Waiters) >= places && work/time.Duration(places) > limit
}

// nodeIsFull is for a container that cannot wait. One that is refused stays away for seconds, so
// the node takes on as much as keeps it busy meanwhile, unless the pod's probes are less patient.
func (v *view) nodeIsFull(a applicant) bool {
	limit := retryAfter
	if a.facts.KillAfter > 0 {
		limit = min(limit, a.facts.KillAfter/2)
	}
	ahead, places := v.ahead(a), a.maxStarting(v.Table)
	work := a.history.cost(a.facts)
	for _, t := range ahead {
		h := readHistory(v.histories, t.Workload)
		work += h.cost(podfacts.Node.Read(t.Pod))
	}
	return len(ahead) >= places && work/time.Duration(places) > limit
}

// Started notes that the runtime has started a container. It reports whether that had a hook which gave it no turn.
func (t Table) Started(uid, container string) (hookMissed bool) {
	t.update(func(v *view) {
		hookMissed = v.endWait(uid).Container == container
		if own := v.turnOf(uid); own != nil && own.Container == container {
			own.LaunchEnd = v.now + pace.Instant(programLaunch)
		}
	})
	return hookMissed
}
