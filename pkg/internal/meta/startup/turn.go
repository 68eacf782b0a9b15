package startup

import (
	"slices"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/meta/pace"
	"github.com/sluice-cni/sluice/pkg/internal/meta/podfacts"
)

// A pod counts while it launches, before its program can be seen to use the CPU. These bound that.
const (
	sandboxLaunch   = 5 * time.Second        // from its ADD until a container is there
	containerLaunch = 2 * time.Second        // until the runtime has started that
	programLaunch   = 300 * time.Millisecond // until the program is busy, or the kubelet creates the next container
)

// The times over which a pod's use of the CPU is measured.
const (
	busyWindow  = 40 * time.Millisecond
	quietWindow = 250 * time.Millisecond
	// longestWindow is the longest that still tells when a pod calmed down.
	longestWindow = 2 * time.Second
	// longestPause is how long a pod that is at risk may be quiet, and keep its place.
	longestPause = 500 * time.Millisecond
)

// A turn is one pod's start-up, from when it was let in.
type turn struct {
	Pod       string // its UID
	Cgroup    string
	Workload  uint64
	Container string // the latest that it covers; "" for an ADD's, until there is one
	InADD     bool   `json:",omitzero"`
	Light     bool   `json:",omitzero"` // it did not queue, since its workload is light
	Extra     bool   `json:",omitzero"` // it passed a line that stood still

	Began     pace.Instant
	BeganUnix int64 // by the wall clock, which the kubelet reports in
	LaunchEnd pace.Instant
	CPUBefore time.Duration

	// What the latest look found.
	Seen      pace.Instant
	Used      time.Duration
	Took      time.Duration // the time for which it has had a place, less what it shared with more than maxStarting
	Busy      bool          `json:",omitzero"`
	LastBusy  pace.Instant
	Unwatched bool `json:",omitzero"` // nobody looked for a while, so Used may be more than its start-up
	Endless   bool `json:",omitzero"` // these two are as in its workload's history
	Failing   bool `json:",omitzero"`
	// AtRisk is true if a probe may kill it, and much of its start is yet to come. A pod
	// that got in during a stall of the node would then slow it for all that time.
	AtRisk bool `json:",omitzero"`
}

func since(then, now pace.Instant) time.Duration { return time.Duration(now - then) }

func (t *turn) launching(now pace.Instant) bool { return !t.Light && now < t.LaunchEnd }

// starting reports whether the pod is in the midst of its start-up.
func (t *turn) starting(now pace.Instant) bool { return t.launching(now) || t.Busy }

// holds reports whether the turn takes one of the places that a pod of the workload waits for.
func (t *turn) holds(workload uint64, now pace.Instant) bool {
	if t.Endless || t.Failing && t.Workload != workload {
		return t.launching(now)
	}
	return t.starting(now)
}

func (t *turn) due(now pace.Instant) bool {
	return since(t.Seen, now) >= quietWindow || t.starting(now) && since(t.Seen, now) >= busyWindow
}

// A reading is what a look at a pod finds.
type reading struct {
	now          pace.Instant
	cpu          time.Duration // of its cgroup
	busyShare    float64
	place        float64 // the part of one that each starting pod has
	wantsCPU     func() bool
	hasContainer func() bool // beside its sandbox
	facts        podfacts.Facts
}

// measure takes in how busy the pod has been.
func (t *turn) measure(r reading, h history) {
	elapsed, used := since(t.Seen, r.now), r.cpu-t.CPUBefore
	// A pod that gets little CPU may want much, under a limit or beside pods of greater weight.
	wasStarting := t.Busy || t.launching(t.Seen)
	t.Busy = float64(used-t.Used) >= r.busyShare*float64(elapsed) || wasStarting && r.wantsCPU()
	t.Busy = t.Busy && (!t.Light || used >= lightCPU)
	t.Unwatched = t.Unwatched || elapsed > longestWindow
	if t.Seen, t.Used = r.now, used; t.Busy {
		t.LastBusy = r.now
	}
	t.Busy = t.Busy || t.AtRisk && since(max(t.LastBusy, t.LaunchEnd), r.now) < longestPause
	if t.starting(r.now) {
		t.Took += time.Duration(r.place * float64(elapsed))
	}
	if t.Container == "" && !t.InADD && r.hasContainer() {
		t.Container = unnamed
		// After an init container, the kubelet takes a second to go on.
		if !h.heavy() && len(r.facts.Inits) == 0 {
			t.LaunchEnd = min(t.LaunchEnd, r.now+pace.Instant(programLaunch))
		}
	}
}

// unnamed is a container that an ADD's turn has seen only as a cgroup.
const unnamed = "?"

// observe takes in a reading, and reports whether the turn is over. It notes in h what that shows
// of the workload. A pod that is quiet is still watched, and counts again if it gets busy.
func (t *turn) observe(r reading, h *history, timeout time.Duration) (over bool) {
	t.measure(r, *h)
	age, quiet := since(t.Began, r.now), since(max(t.LastBusy, t.LaunchEnd), r.now)
	brief := r.facts.Unprobed() || slices.Contains(r.facts.Inits, t.Container)
	awaited := r.facts.SaysReady && !brief
	switch {
	case r.facts.Deleted:
		return true
	case awaited && r.facts.ReadyFrom >= t.BeganUnix, !awaited && quiet >= pace.BriefTime:
		h.finished(t)
		return true
	case brief && (t.Used >= pace.BriefCPU || age >= pace.BriefTime):
		h.finished(t)
		return true
	case age >= timeout:
		h.timedOut(t, awaited)
		return true
	case t.Used >= lightCPU:
		h.atLeast(t)
	case h.known || quiet < time.Second:
	case t.Container == "":
		h.late = true
	case !awaited:
		h.known = true // as light, until one of its pods shows otherwise
	}
	t.Endless, t.Failing = h.endless, h.wasted >= timeout
	t.AtRisk = awaited && r.facts.KillAfter > 0 && h.heavy() && (h.took == 0 || t.Used < h.cpu*4/5)
	return false
}
