package policies

import (
	"cmp"
	"net/netip"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-cni/sluice/pkg/internal/droplog"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/policy"
)

// A denial is read from the switch a moment after it happened, by when the rule may have been mended or the pod deleted.
const (
	keptFor      = 10 * time.Second // after the next state has come
	keptAtMost   = 16
	freshenEvery = time.Second
)

// A History is the last few states of the cluster. It names the pods and policies of a denial. It is safe for concurrent use.
type History struct {
	mu     sync.Mutex
	source *mirror
	states []*state // the newest first
}

type state struct {
	since   time.Time
	version int // of the mirror, or less
	reading func() *policy.Reading
	pods    func() podIndex
}

type podIndex struct {
	byKey  map[uint32]*corev1.Pod // by the part that the firewall knows too
	byAddr map[netip.Addr]*corev1.Pod
}

func (h *History) add(source *mirror, c policy.Cluster) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.source = source
	h.push(0, c)
}

// push leaves all the work until a denial needs it.
func (h *History) push(version int, c policy.Cluster) {
	s := &state{time.Now(), version, sync.OnceValue(func() *policy.Reading { return policy.Read(c) }), sync.OnceValue(func() podIndex { return indexOf(c.Pods) })}
	h.states = slices.Insert(h.states, 0, s)
	for i, s := range h.states {
		if time.Since(s.since) > keptFor || i+1 == keptAtMost {
			h.states = slices.Delete(h.states, i+1, len(h.states))
			break
		}
	}
}

func indexOf(pods []*corev1.Pod) podIndex {
	x := podIndex{map[uint32]*corev1.Pod{}, map[netip.Addr]*corev1.Pod{}}
	for _, p := range pods {
		if !policy.OnNetwork(p) {
			continue
		}
		x.byKey[policy.KeyOf(p).Pod] = p
		for _, a := range policy.AddrsOf(p) {
			if other := x.byAddr[a]; other == nil || policy.CompareClaims(p, other) > 0 {
				x.byAddr[a] = p
			}
		}
	}
	return x
}

// current adds the present state, since only those that bear on this node's rules are added as they come.
func (h *History) current() []*state {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.source != nil && time.Since(h.states[0].since) > freshenEvery {
		if version := h.source.version(); version != h.states[0].version {
			h.push(version, h.source.cluster())
		}
	}
	return slices.Clone(h.states)
}

func (x podIndex) find(p model.Party) *corev1.Pod {
	switch p.Key.Pod {
	case model.NoPod:
		return nil
	case model.Anonymous:
		return x.byAddr[p.Addr]
	}
	return x.byKey[p.Key.Pod]
}

// Explain fills in a record's pods and the policies that decided, by the newest state in which they deny it.
func (h *History) Explain(d model.Denial, r *droplog.Record) {
	states := h.current()
	c := policy.Connection{From: policy.End{Addr: d.From.Addr}, To: policy.End{Addr: d.To.Addr}, Protocol: policy.ProtocolName(d.Protocol), Port: d.Port}
	findPods := func(s *state) {
		c.From.Pod, c.To.Pod = cmp.Or(s.pods().find(d.From), c.From.Pod), cmp.Or(s.pods().find(d.To), c.To.Pod)
	}
	for _, s := range slices.Backward(states) {
		findPods(s)
	}
	name(&r.From, c.From.Pod, d.Audited)
	name(&r.To, c.To.Pod, d.Audited)

	// The switch may name the wrong end, if it has also tried the packet as a reply.
	for _, direction := range map[string][]model.Directions{"ingress": {model.Ingress, model.Egress}, "egress": {model.Egress, model.Ingress}}[d.Reason] {
		for _, s := range states {
			findPods(s)
			if j := s.reading().Explain(c, direction); (d.Audited && j.Audited) || (!d.Audited && !j.Allowed()) {
				r.Reason, r.Policies = policy.DirectionName(direction), decidersOf(j, d.Audited, c, direction)
				return
			}
		}
		if d.Audited {
			return
		}
	}
}

// maxDeciders bounds a record's size.
const maxDeciders = 20

func decidersOf(j policy.Judgement, audited bool, c policy.Connection, direction model.Directions) (all []droplog.Policy) {
	if rule := j.Decider(); rule != nil && !audited {
		return []droplog.Policy{{Kind: policy.ClusterKind, Name: rule.Policy, Tier: string(rule.Tier), Rule: rule.Number, RuleName: rule.Name}}
	}
	subject := map[model.Directions]*corev1.Pod{model.Ingress: c.To.Pod, model.Egress: c.From.Pod}[direction]
	for _, name := range j.Isolating[:min(len(j.Isolating), maxDeciders)] {
		all = append(all, droplog.Policy{Kind: policy.NamespacedKind, Namespace: subject.Namespace, Name: name})
	}
	return all
}

func name(e *droplog.End, pod *corev1.Pod, withLabels bool) {
	if pod == nil {
		return
	}
	if e.Namespace, e.Pod = pod.Namespace, pod.Name; withLabels {
		e.Labels = droplog.WorkloadLabels(pod.Labels)
	}
}
