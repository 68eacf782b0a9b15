package timeline

import (
	"slices"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/timinglog/report"
)

// A History is what a node's agent has seen, and neither the API server nor the timing log keeps.
// Its times are by the node's clock.
type History struct {
	// Short is when the node was short of CPU while pods were starting.
	Short []CPUWait              `json:"short,omitempty"`
	Pods  map[string]*PodHistory `json:"pods,omitempty"` // by UID
}

// A PodHistory is one pod's part of a [History].
type PodHistory struct {
	Attempts []Attempt `json:"attempts,omitempty"`
	Waits    []CPUWait `json:"waits,omitempty"` // of its own programs
}

// A CPUWait is a time of which some share was spent waiting for a CPU.
type CPUWait struct {
	From  time.Time `json:"from"`
	To    time.Time `json:"to"`
	Share float64   `json:"share"` // from 0 to 1
}

// AppendWait adds a wait that is later than the others, and keeps at most limit of them.
func AppendWait(waits []CPUWait, w CPUWait, limit int) []CPUWait {
	const longest = 15 * time.Second // over which an average still belongs to one stage
	if n := len(waits) - 1; n >= 0 && waits[n].To.Equal(w.From) && w.To.Sub(waits[n].From) <= longest {
		last := &waits[n]
		last.Share = (last.Share*last.To.Sub(last.From).Seconds() + w.Share*w.To.Sub(w.From).Seconds()) / w.To.Sub(last.From).Seconds()
		last.To = w.To
		return waits
	}
	return append(slices.Delete(waits, 0, max(0, len(waits)+1-limit)), w)
}

// waited returns the time spent waiting between two instants.
func waited(waits []CPUWait, from, to time.Time) (sum time.Duration) {
	for _, w := range waits {
		if overlap := min(to.Sub(from), to.Sub(w.From), w.To.Sub(from), w.To.Sub(w.From)); overlap > 0 {
			sum += time.Duration(float64(overlap) * min(1, max(0, w.Share)))
		}
	}
	return sum
}

// An Attempt is a run of a container that ended, after which the kubelet starts it again.
type Attempt struct {
	Container string    `json:"container"`
	Number    int       `json:"number"` // from 1
	From      time.Time `json:"from"`
	To        time.Time `json:"to"`
	ExitCode  int       `json:"exitCode"`
	Reason    string    `json:"reason,omitempty"` // the runtime's, such as OOMKilled
	// Served is true if it got as far as to serve, so that its end was no part of a start.
	Served bool `json:"served,omitempty"`
	// Probe is "liveness" or "startup" if that killed it. Only Events tell.
	Probe string `json:"-"`
}

// ending returns the kind of stage that the attempt was.
func (a Attempt) ending() report.Kind {
	switch {
	case a.Reason == "OOMKilled":
		return OutOfMemory
	case a.Probe != "":
		return Killed
	}
	return Exited
}

// A Call is an ADD that is under way, or a container that is held.
type Call struct {
	Command      string    `json:"command"`
	State        string    `json:"state"` // locking, pacing, queued or running
	PodNamespace string    `json:"podNamespace"`
	PodName      string    `json:"podName"`
	Started      time.Time `json:"started"`
	Since        time.Time `json:"since"`            // when it reached State
	HeldMs       float64   `json:"heldMs,omitempty"` // by pacing, before that
}
