package droplog

import (
	"encoding/json"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/sys/logfile"
)

// Version is that of a [Record]. Keys may be added within one.
const Version = 1

// Node is the log of this node.
var Node = logfile.Log{Path: "/var/log/sluice/drops.jsonl", MaxBytes: 10 << 20, MaxFiles: 4}

// LeftOut is the reason of a record that only counts packets, because their sender had too many different denials.
const LeftOut = "left_out"

// A Record is the packets of one kind that were denied over some time.
type Record struct {
	V       int       `json:"v"`
	Time    time.Time `json:"time"` // of the first
	Last    time.Time `json:"last"` // by when the last had come
	Packets uint64    `json:"packets"`
	Node    string    `json:"node,omitempty"`

	Reason   string   `json:"reason"`
	Audit    bool     `json:"audit,omitempty"` // they were let through
	From     End      `json:"from,omitzero"`
	To       End      `json:"to,omitzero"`
	Protocol string   `json:"protocol,omitempty"`
	Port     uint16   `json:"port,omitempty"`
	Policies []Policy `json:"policies,omitempty"`
}

// An End is a client or a server.
type End struct {
	Address   netip.Addr        `json:"address"`
	Namespace string            `json:"namespace,omitempty"`
	Pod       string            `json:"pod,omitempty"`
	Labels    map[string]string `json:"labels,omitempty"` // in audit mode; see [WorkloadLabels]
}

// A Policy is a NetworkPolicy that isolates the pod, or the rule of a ClusterNetworkPolicy that denies the connection.
type Policy struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	Tier      string `json:"tier,omitempty"`
	Rule      int    `json:"rule,omitempty"` // from 1
	RuleName  string `json:"ruleName,omitempty"`
}

// Subject returns the end whose rules, or whose tenant or address, decided.
func (r Record) Subject() End {
	if r.Reason == "ingress" || r.From.Namespace == "" {
		return r.To
	}
	return r.From
}

// Parse reports false for a line that is no record.
func Parse(line []byte) (r Record, ok bool) {
	err := json.Unmarshal(line, &r)
	return r, err == nil && r.V == Version && r.Reason != ""
}

// Line returns the stored form.
func (r Record) Line() []byte {
	line, _ := json.Marshal(r) // nothing in it can fail
	return append(line, '\n')
}

// LastWritten returns the time up to which a log goes, or the zero time.
func LastWritten(path string) (last time.Time) {
	tail := logfile.Tail{Path: path}
	defer tail.Close()
	_ = tail.Drain(func(line []byte) { // at worst some packets are logged twice
		if r, ok := Parse(line); ok && r.Last.After(last) {
			last = r.Last
		}
	})
	return last
}

// changing are labels that differ between the pods of one workload, or between its releases.
var changing = []string{
	"pod-template-hash", "pod-template-generation", "controller-revision-hash", "rollouts-pod-template-hash",
	"statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index", "topology.kubernetes.io/zone", "topology.kubernetes.io/region",
	"controller-uid", "job-name", "batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-name", "batch.kubernetes.io/job-completion-index",
	"version", "app.kubernetes.io/version", "chart", "helm.sh/chart", "service.istio.io/canonical-revision",
}

// maxLabels bounds a record's size.
const maxLabels = 16

// WorkloadLabels returns those of a pod's that its successors will have too.
func WorkloadLabels(labels map[string]string) map[string]string {
	kept := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if !slices.Contains(changing, key) && len(kept) < maxLabels {
			kept[key] = labels[key]
		}
	}
	return kept
}
