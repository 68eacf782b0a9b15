package startup

import (
	"strings"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/meta/cell"
	"github.com/sluice-cni/sluice/pkg/internal/meta/podfacts"
	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
	"github.com/sluice-cni/sluice/pkg/internal/sys/lockfile"
)

// lightCPU is the CPU time below which a start-up is not worth a wait.
const lightCPU = 200 * time.Millisecond

// workloadOf returns a key that the replicas of one container share. It goes by the pod's name,
// which every runtime sends, less the random letters or the ordinal that a controller adds.
func workloadOf(namespace, pod, container string) uint64 {
	const random, length = "bcdfghjklmnpqrstvwxz2456789", 5
	if cut := len(pod) - length; cut > 0 && strings.Trim(pod[cut:], random) == "" {
		pod = pod[:cut]
	} else {
		pod = strings.TrimRight(pod, "0123456789")
	}
	return digest.Of(namespace, pod, container)
}

// A history is what a workload's start-ups have taken on this node.
type history struct {
	known   bool
	cpu     time.Duration
	took    time.Duration // a place, until it calmed down; 0 if none has been seen to
	late    bool          // it is not known, since a pod's container did not follow its ADD, as when an image is missing
	endless bool          // one was still busy at startTimeout
	wasted  time.Duration // the CPU time of those that never got ready, since the last that did
}

func (h history) light() bool { return h.known && h.cpu < lightCPU && !h.endless }
func (h history) heavy() bool { return h.known && !h.light() }

// finished notes a start-up that has ended well.
func (h *history) finished(t *turn) {
	switch {
	case t.Container == "": // nothing ran
	case !t.Unwatched || t.Used < lightCPU:
		*h = history{known: true, cpu: t.Used, took: t.Took}
	case h.light():
		*h = history{}
	}
}

// atLeast notes a start-up that is under way, and is not light.
func (h *history) atLeast(t *turn) {
	switch {
	case t.Unwatched && h.light():
		*h = history{}
	case t.Unwatched:
	case h.light() || !h.known:
		h.known, h.late, h.cpu, h.took = true, false, t.Used, 0
	case !t.Busy && h.took == 0:
		h.cpu, h.took = t.Used, t.Took
	}
}

func (h *history) timedOut(t *turn, neverReady bool) {
	if t.Busy && !t.Unwatched {
		h.known, h.endless = true, true
	}
	if neverReady {
		h.neverReady(t)
	}
}

func (h *history) neverReady(t *turn) {
	if !t.Unwatched {
		h.wasted += t.Used
	}
}

// The guesses at a start-up that has not been seen to end. A container that has a hook cannot be sent back any more,
// so a guess that is too low gets it killed, and one that is too high only sends it back once.
const (
	guessUnkillable = 3 * time.Second // little is lost if that is too low
	guessUnknown    = usualKillAfter * 2 / 3
	guessAtMost     = 30 * time.Second
)

// cost returns how long a pod of the workload will take a place.
func (h history) cost(f podfacts.Facts) time.Duration {
	switch {
	case h.endless || h.light():
		return programLaunch
	case h.took > 0:
		return h.took
	case f.Unprobed():
		return time.Second
	case !f.Known:
		return guessUnknown
	case f.KillAfter == 0:
		return guessUnkillable
	}
	return min(f.KillAfter*2/3, guessAtMost) // people leave their probes at least that margin
}

// The histories are a hash table of cells. A workload takes the place of any other with its hash.
const (
	historiesFile = "workloads.v1"
	historySize   = 64
	maxHistories  = 4096
)

func historyOffset(workload uint64) int64 { return int64(workload%maxHistories) * historySize }

func readHistory(f lockfile.File, workload uint64) history {
	var data [historySize]byte
	var key, state, cpu, took, wasted int64
	n, _ := f.ReadAt(data[:], historyOffset(workload))
	if _, ok := cell.Decode(data[:n], &key, &state, &cpu, &took, &wasted); !ok || uint64(key) != workload {
		return history{}
	}
	return history{
		known: state >= isKnown, late: state == isLate, endless: state == isEndless,
		cpu: time.Duration(cpu), took: time.Duration(took), wasted: time.Duration(wasted),
	}
}

// The states of a stored history.
const (
	isUnknown = iota
	isLate
	isKnown
	isEndless
)

func writeHistory(f lockfile.File, workload uint64, h history) {
	state := int64(isUnknown)
	switch {
	case h.endless:
		state = isEndless
	case h.known:
		state = isKnown
	case h.late:
		state = isLate
	}
	_, _ = f.WriteAt(cell.Encode("", int64(workload), state, int64(h.cpu), int64(h.took), int64(h.wasted)), historyOffset(workload))
}
