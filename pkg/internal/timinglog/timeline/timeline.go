// Package timeline joins timing records with what Kubernetes knows of each pod's start,
// and says why pods are slow. It takes plain data, and does no I/O.
package timeline

import (
	"cmp"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/timinglog/report"
)

// The kinds of stage, beside the phases of an ADD.
const (
	Scheduling report.Kind = "scheduling" // from its creation until it has a node
	Kubelet    report.Kind = "kubelet"    // until the kubelet picks it up
	Volumes    report.Kind = "volumes"    // until its first ADD: volumes, cgroups and the sandbox's namespace
	Retry      report.Kind = "retry"      // after an ADD that failed
	Unseen     report.Kind = "unseen"     // may be a network of which Sluice has no record
	Sandbox    report.Kind = "sandbox"    // from its ADD until the sandbox runs
	Image      report.Kind = "image"
	Init       report.Kind = "init"       // an init container runs
	Containers report.Kind = "containers" // until all have started
	// These three are a container's run that ended so. Backoff is the kubelet's wait before the next.
	Killed      report.Kind = "killed" // by a probe
	OutOfMemory report.Kind = "oom"
	Exited      report.Kind = "exited"
	Backoff     report.Kind = "backoff"
	Readiness   report.Kind = "readiness"
	// CPU is no stage, but the cause of a long one on a node that was short of CPU.
	CPU report.Kind = "cpu"
)

// order is that of a start.
var order = []report.Kind{
	Scheduling, Kubelet, Volumes, report.Lock, report.Pace, report.Queue, report.Delegate, report.Rollback, report.Other,
	Retry, Unseen, Sandbox, Image, Init, Containers, Killed, OutOfMemory, Exited, Backoff, Readiness,
}

// The names of the stages that have more than their kind.
const (
	otherNetworks   = "other networks"
	unrecorded      = "sandbox and network"
	afterADD        = "sandbox, image and containers" // without Events to tell them apart
	afterPickUp     = "sandbox, network, image and containers"
	gates           = "scheduling gates"
	sluiceOverhead  = "sluice"
	delegates       = "delegates" // of an ADD that is under way
	initContainers  = "init containers"
	earlierAttempts = "earlier attempts" // of which nothing is known
	backoff         = "back-off"
)

// Facts are what the API server knows of a pod's start. Times are cut to whole seconds,
// and are zero if that has not happened or is no longer known.
type Facts struct {
	Namespace, Name, UID, Node string

	HostNetwork   bool
	OtherNetworks bool // Multus gives it more than one
	Gated         bool // it may not be scheduled yet
	Probed        bool // it has a probe or a gate for its readiness
	// MayIdle has the stages in which it may wait for something else than a CPU, with no complaint: an
	// attachment of a volume, or a postStart hook.
	MayIdle []report.Kind

	Created, Scheduled time.Time // by the API server's clock; the rest are by the node's
	PickedUp           time.Time
	SandboxFailed      time.Time // for the first time
	Attached           time.Time // its last other network
	SandboxRan         time.Time
	Pulls              []Span    // the wait for each image, in order
	Inits              []Span    // the runs of its init containers
	Attempts           []Attempt // in order
	Started, Ready     time.Time
	// Restarted is set if it has served, and is starting again since then.
	Restarted time.Time

	// These are from its node, and are exact.
	Call                *Call // that is under way
	NodeWaits, OwnWaits []CPUWait

	// Over is true if it is no longer starting, even though it may never have been Ready.
	Over bool
	// Waiting is the stage that its containers say they are held up in: Image, Containers, report.Pace or none.
	Waiting report.Kind
	// Problems has the latest complaint about a stage.
	Problems map[report.Kind]string
}

// A Span is a stretch of time. To is zero until it has ended.
type Span struct{ From, To time.Time }

// The states of a pod.
const (
	Ready    = "ready"
	Starting = "starting" // its last stage is still going on
	Unknown  = "unknown"  // it has ended, restarted or lost its readiness, so its timeline stops early
)

// A Pod is one pod's start. Its stages follow each other with no gap.
type Pod struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	Node      string    `json:"node,omitempty"`
	Created   time.Time `json:"created"`
	// Restarted is where its stages begin, if it had served and is starting again.
	Restarted time.Time `json:"restarted,omitzero"`
	State     string    `json:"state"`
	Restarts  int       `json:"restarts,omitempty"` // that its stages cover, or are leading up to
	TotalMs   float64   `json:"totalMs"`
	Stages    []Stage   `json:"stages"`

	cpu   report.CPUTally
	steps map[string]float64 // within sluice-ovs
	// cutShort is true if its timeline stops before its containers had started. complaint may say why.
	cutShort  bool
	complaint string
}

// A Stage is one part of a start.
type Stage struct {
	Kind report.Kind `json:"kind"`
	Name string      `json:"name"` // a delegate's type, or for most stages the kind
	Ms   float64     `json:"ms"`
	// Exact is true if Sluice timed it. Otherwise it may be off by up to a second.
	Exact   bool   `json:"exact"`
	Problem string `json:"problem,omitempty"`
	// CPUWaitMs is an estimate of the part in which the pod waited for a CPU.
	CPUWaitMs float64 `json:"cpuWaitMs,omitempty"`
	Attempt   int     `json:"attempt,omitempty"` // the number of a container's run that ended, from 1
}

// Began returns the time of its first stage.
func (p *Pod) Began() time.Time { return cmp.Or(p.Restarted, p.Created) }

// Held reports whether pacing is holding it.
func (p *Pod) Held() bool {
	return p.State == Starting && p.Stages[len(p.Stages)-1].Kind == report.Pace
}

// ID names the pod as kubectl does.
func (p *Pod) ID() string { return p.Namespace + "/" + p.Name }
