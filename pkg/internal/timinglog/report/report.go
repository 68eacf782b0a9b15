// Package report sums up timing records: where the time went, what failed, and
// what to do about it.
package report

import (
	"fmt"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
	"github.com/sluice-cni/sluice/pkg/timing"
)

// Version is the version of a [Report]'s JSON. Keys may be added within one.
const Version = 1

// A Report is the sum of some timing records.
type Report struct {
	V int `json:"v"`
	// Verdict is "yes", "partly", "no" or "unknown": is the network why pods are slow?
	Verdict string `json:"verdict"`
	Answer  string `json:"answer"` // the verdict with its evidence
	Advice  string `json:"advice"`

	Input Input     `json:"input"`
	Calls int       `json:"calls"`
	From  time.Time `json:"from,omitzero"`
	To    time.Time `json:"to,omitzero"`

	Commands   []Command       `json:"commands"` // those that occur, ADD first
	Failures   []Failure       `json:"failures"` // commonest first
	Slowest    []timing.Record `json:"slowest"`  // ADDs, slowest first, apart from pacing
	BurstCount int             `json:"burstCount"`
	Bursts     []Burst         `json:"bursts"`            // the largest thousand, in order of time
	Steps      []Phase         `json:"steps,omitempty"`   // of the ADDs within sluice-ovs
	CPU        *CPU            `json:"cpu,omitempty"`     // absent if no ADD recorded its node's load
	Nodes      []string        `json:"nodes,omitempty"`   // the first hundred that the records name
	Workers    *Workers        `json:"workers,omitempty"` // absent if no ADD recorded its pool's size
	Holds      *Holds          `json:"holds,omitempty"`   // absent if there were none
}

// Holds is what pacing did beside holding the ADDs that then ran.
type Holds struct {
	Containers int     `json:"containers"` // that waited for their turn
	MaxMs      float64 `json:"maxMs"`
	Deferred   int     `json:"deferred"` // the times that a pod was sent back to the kubelet
}

func (h *Holds) add(r *timing.Record) {
	if r.Outcome == timing.Deferred {
		h.Deferred++
	} else {
		h.Containers, h.MaxMs = h.Containers+1, max(h.MaxMs, r.PaceMs)
	}
}

// sentences is "" for nil.
func (h *Holds) sentences() (text string) {
	if h != nil && h.Containers > 0 {
		text += fmt.Sprintf(" Pacing held %s for up to %s, so that they started in turn.", console.Count(h.Containers, "container"), console.Ms(h.MaxMs))
	}
	if h != nil && h.Deferred > 0 {
		text += fmt.Sprintf(" Pacing sent a pod back to the kubelet %s, which is no failure.", console.Count(h.Deferred, "time"))
	}
	return text
}

// Workers is the size of the pool, as the ADDs found it.
type Workers struct {
	Latest int `json:"latest"`
	Min    int `json:"min"`
	Max    int `json:"max"`
}

// A Command sums up the calls of one verb.
type Command struct {
	Command string  `json:"command"`
	Calls   int     `json:"calls"`
	Failed  int     `json:"failed"`
	Phases  []Phase `json:"phases"` // in the order of a call, then the total
}

// A Kind is a sort of phase.
type Kind string

// The kinds of phase.
const (
	Lock     Kind = "lock"
	Pace     Kind = "pace"  // held while other pods started
	Queue    Kind = "queue" // waiting for a worker
	Delegate Kind = "delegate"
	Rollback Kind = "rollback"
	Other    Kind = "other" // what the rest leave of the total: the meta-plugin's own work
	Total    Kind = "total"
	Step     Kind = "step" // a part of a delegate's time
)

// A Phase is the spread of one part of a call. A percentile is a time that
// really occurred: the shortest that so many percent of the calls kept to.
type Phase struct {
	Kind  Kind    `json:"kind"`
	Name  string  `json:"name"`  // a delegate's type, or else the kind
	Count int     `json:"count"` // the calls that had this phase
	P50Ms float64 `json:"p50Ms"`
	P90Ms float64 `json:"p90Ms"`
	P99Ms float64 `json:"p99Ms"`
	MaxMs float64 `json:"maxMs"`
	Share float64 `json:"share"` // of all calls' total time, from 0 to 1
}

// A Part is one phase of one call.
type Part struct {
	Kind Kind
	Name string
	Ms   float64
}

// AppendParts appends the phases of a call, which add up to its total.
func AppendParts(parts []Part, r *timing.Record) []Part {
	rest := r.TotalMs - r.LockMs - r.QueueMs - r.RollbackMs
	parts = append(parts, Part{Lock, string(Lock), r.LockMs})
	if r.PaceMs > 0 {
		parts = append(parts, Part{Pace, string(Pace), r.PaceMs})
	}
	parts = append(parts, Part{Queue, string(Queue), microseconds(r.WorkerWaitMs())})
	for _, d := range r.Delegates {
		parts = append(parts, Part{Delegate, d.Type, d.Ms})
		rest -= d.Ms
	}
	if r.RollbackMs > 0 {
		parts = append(parts, Part{Rollback, string(Rollback), r.RollbackMs})
	}
	return append(parts, Part{Other, string(Other), microseconds(max(0, rest))})
}

// microseconds rounds to what the log counts in. Less than that is a subtraction's error.
func microseconds(ms float64) float64 { return float64(int64(ms*1000+0.5)) / 1000 }

// Pod names the pod of a record.
func Pod(r *timing.Record) string { return console.Pod(r.PodNamespace, r.PodName, r.ContainerID) }

// End returns when the call of a record returned.
func End(r *timing.Record) time.Time {
	return r.Time.Add(time.Duration(r.TotalMs*1000+0.5) * time.Microsecond)
}
