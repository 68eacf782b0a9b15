// Package timing defines the record that Sluice writes for each CNI call. A
// timing log holds one JSON record a line.
package timing

import "time"

// Version is the format version that this release writes in [Record.V].
// Fields may be added within a version, so readers ignore those they don't know.
const Version = 1

// An Outcome says how a call ended.
type Outcome string

// The outcomes of a call.
const (
	OK      Outcome = "ok"
	Error   Outcome = "error"
	Timeout Outcome = "timeout"
	// Deferred is no failure. Pacing has sent the pod back, and the kubelet tries again if the pod is still there.
	Deferred Outcome = "deferred"
)

// Failed reports whether something went wrong.
func (o Outcome) Failed() bool { return o != OK && o != Deferred }

// Start is the [Record.Command] of a container's wait for its turn, which is no CNI call.
const Start = "START"

// A Record says where one ADD, DEL, CHECK, GC or [Start] spent its time. LockMs, QueueMs,
// Delegates and RollbackMs add up to no more than TotalMs.
type Record struct {
	V            int       `json:"v"`
	Time         time.Time `json:"time"` // the call's start
	Command      string    `json:"command"`
	Network      string    `json:"network"`
	ContainerID  string    `json:"containerID,omitempty"`
	Container    string    `json:"container,omitempty"` // its name in the pod, for a Start
	IfName       string    `json:"ifName,omitempty"`
	PodNamespace string    `json:"podNamespace,omitempty"`
	PodName      string    `json:"podName,omitempty"`
	PodUID       string    `json:"podUID,omitempty"`
	Class        string    `json:"class,omitempty"`
	Node         string    `json:"node,omitempty"` // its host name

	LockMs     float64    `json:"lockMs"`               // waiting for another call in the same sandbox
	QueueMs    float64    `json:"queueMs"`              // waiting for pacing and for a worker
	PaceMs     float64    `json:"paceMs,omitempty"`     // the part of QueueMs in which the pod was held while others started
	Delegates  []Delegate `json:"delegates"`            // those that ran, in that order
	Steps      []Step     `json:"steps,omitempty"`      // within the delegate sluice-ovs
	RollbackMs float64    `json:"rollbackMs,omitempty"` // undoing a failed ADD
	TotalMs    float64    `json:"totalMs"`

	Workers int `json:"workers,omitempty"` // the size of the call's pool when it got a worker, or last looked for one

	// How busy the node's CPUs were as an ADD ended. A kernel that keeps no pressure leaves that zero.
	Load        float64 `json:"load,omitempty"`        // threads that were running or waiting to, for each CPU
	CPUPressure float64 `json:"cpuPressure,omitempty"` // the percentage of the last 10 s in which some thread waited for a CPU

	Outcome Outcome `json:"outcome"`
	Code    uint    `json:"code,omitempty"` // the CNI error code
	Error   string  `json:"error,omitempty"`
}

// UnpacedMs returns the call's time apart from pacing. That is the figure to judge the
// network by: a pod is held on purpose, so that the pods ahead of it start sooner.
func (r Record) UnpacedMs() float64 { return max(0, r.TotalMs-r.PaceMs) }

// WorkerWaitMs returns the part of QueueMs that was not pacing.
func (r Record) WorkerWaitMs() float64 { return max(0, r.QueueMs-r.PaceMs) }

// A Delegate is the time that one plugin of the chain took.
type Delegate struct {
	Type string  `json:"type"`
	Ms   float64 `json:"ms"`
}

// A Step is a part of a delegate's time. One that was taken more than once has the sum.
type Step struct {
	Name string  `json:"name"`
	Ms   float64 `json:"ms"`
}
