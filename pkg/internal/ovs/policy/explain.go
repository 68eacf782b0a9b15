package policy

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// An End is one end of a connection.
type End struct {
	Addr netip.Addr
	Pod  *corev1.Pod // nil for anything else than a pod of the pod network
}

// A Connection is one that might be made. With no Protocol it stands for a ping, which only a rule with no ports allows.
type Connection struct {
	From, To End
	Protocol corev1.Protocol
	Port     uint16
}

// A Judgement is what the policies of one end's pod say.
type Judgement struct {
	// Isolating are the policies that select the pod for this direction, by name. With none, it is open.
	Isolating []string
	Allowing  []RuleName
	Failures  []Failure // among those that isolate it
}

// A RuleName is a policy's name, and a place in its list of ingress or egress rules, from 1.
type RuleName struct {
	Policy string
	Number int
}

// Allowed reports whether that end lets the connection pass.
func (j Judgement) Allowed() bool { return len(j.Isolating) == 0 || len(j.Allowing) > 0 }

// Explain judges a connection's egress from its client, or its ingress to its server. It reads none of the cluster's Pods.
func Explain(cluster Cluster, c Connection, direction model.Directions) (j Judgement) {
	subject, peer := c.To, c.From
	if direction == model.Egress {
		subject, peer = c.From, c.To
	}
	namespaces := map[string]labels.Set{}
	for _, ns := range cluster.Namespaces {
		namespaces[ns.Name] = ns.Labels
	}
	for _, p := range parseAll(cluster.Policies) {
		if subject.Pod == nil || p.Namespace != subject.Pod.Namespace || p.isolates&direction == 0 || !p.subjects.Matches(labels.Set(subject.Pod.Labels)) {
			continue
		}
		if j.Isolating = append(j.Isolating, p.Name); p.err != nil {
			j.Failures = append(j.Failures, Failure{p.NetworkPolicy, p.err})
		}
		picksPeer := func(s selector) bool {
			return peer.Pod != nil && s.matches(p.Namespace, peer.Pod.Namespace, peer.Pod.Labels, namespaces)
		}
		holdsPeer := func(block netip.Prefix) bool { return block.Contains(peer.Addr) }
		for _, r := range p.rules {
			if r.direction == direction && r.hasPortOf(c) && (slices.ContainsFunc(r.peers, picksPeer) || slices.ContainsFunc(r.blocks, holdsPeer)) {
				j.Allowing = append(j.Allowing, RuleName{p.Name, r.number})
			}
		}
	}
	return j
}

func (r rule) hasPortOf(c Connection) bool {
	ports := r.ports
	if c.To.Pod != nil {
		ports = append(resolve(r.names, NamedPorts(c.To.Pod), 0), ports...)
	}
	return r.anyPort || slices.ContainsFunc(ports, func(p model.Ports) bool {
		return p.Protocol == Protocols[c.Protocol] && p.First <= c.Port && c.Port <= p.Last
	})
}
