// Package timeline joins timing records with what Kubernetes knows of each pod's start,
// and says why pods are slow. It takes plain data, and does no I/O.
package timeline

import (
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
	Containers report.Kind = "containers" // until all have started, init containers' work included
	Readiness  report.Kind = "readiness"
	// CPU is no stage, but the cause of a long one on a node that was short of CPU.
	CPU report.Kind = "cpu"
)

// order is that of a start.
var order = []report.Kind{
	Scheduling, Kubelet, Volumes, report.Lock, report.Pace, report.Queue, report.Delegate, report.Rollback, report.Other,
	Retry, Unseen, Sandbox, Image, Containers, Readiness,
}

// The names of the stages that have more than their kind.
const (
	otherNetworks  = "other networks"
	unrecorded     = "sandbox and network"
	afterADD       = "sandbox, image and containers" // without Events to tell them apart
	afterPickUp    = "sandbox, network, image and containers"
	gates          = "scheduling gates"
	sluiceOverhead = "sluice"
)

// Facts are what the API server knows of a pod's start. Times are cut to whole seconds,
// and are zero if that has not happened or is no longer known.
type Facts struct {
	Namespace, Name, UID, Node string

	HostNetwork   bool
	OtherNetworks bool // Multus gives it more than one
	Gated         bool // it may not be scheduled yet
	Probed        bool // it has a probe or a gate for its readiness

	Created, Scheduled time.Time // by the API server's clock; the rest are by the node's
	PickedUp           time.Time
	SandboxFailed      time.Time // for the first time
	Attached           time.Time // its last other network
	SandboxRan         time.Time
	Pulls              []Pull // in order
	Started, Ready     time.Time

	// Over is true if it is no longer starting, even though it may never have been Ready.
	Over bool
	// Waiting is the stage that its containers say they are held up in: Image, Containers or none.
	Waiting report.Kind
	// Problems has the latest complaint about a stage.
	Problems map[report.Kind]string
}

// A Pull is the wait for one image. To is zero until it is there.
type Pull struct{ From, To time.Time }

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
	State     string    `json:"state"`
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
}

// ID names the pod as kubectl does.
func (p *Pod) ID() string { return p.Namespace + "/" + p.Name }
