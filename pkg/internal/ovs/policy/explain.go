package policy

import (
	"cmp"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	policyv1beta1 "sigs.k8s.io/network-policy-api/apis/v1beta1"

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

// ends returns the one whose policies apply in a direction, and the other.
func (c Connection) ends(direction model.Directions) (subject, peer End) {
	if direction == model.Egress {
		return c.From, c.To
	}
	return c.To, c.From
}

// A Judgement is what the policies of one end's pod say. A tier that the connection does not reach has no say.
type Judgement struct {
	Admin *ClusterRule // the first that matches
	// Isolating are the NetworkPolicies that select the pod for this direction, by name.
	Isolating []string
	Allowing  []RuleName
	Audited   bool // none of them allows it, and the namespace is in audit mode
	Baseline  *ClusterRule
	Failures  []Failure // among the policies that had a say
}

// A RuleName is a policy's name, and a place in its list of ingress or egress rules, from 1.
type RuleName struct {
	Policy string
	Number int
}

// A ClusterRule is a rule of a ClusterNetworkPolicy.
type ClusterRule struct {
	RuleName
	Tier   policyv1beta1.Tier
	Name   string // if it has one
	Action model.Action
}

// Decider returns the ClusterNetworkPolicy's rule that has the last word, or nil.
func (j Judgement) Decider() *ClusterRule {
	if last := cmp.Or(j.Baseline, j.Admin); last != nil && last.Action != model.Pass {
		return last
	}
	return nil
}

// Allowed reports whether that end lets the connection pass.
func (j Judgement) Allowed() bool {
	if rule := j.Decider(); rule != nil {
		return rule.Action == model.Accept
	}
	return len(j.Isolating) == 0 || len(j.Allowing) > 0 || j.Audited
}

// A Reading is a cluster's policies, parsed. It reads none of the cluster's Pods, and is safe for concurrent use.
type Reading struct {
	policies   map[string][]*policy // by namespace, and under "" the ClusterNetworkPolicies
	namespaces map[string]labels.Set
	audited    map[string]bool
}

// Read returns that of a cluster.
func Read(c Cluster) *Reading {
	x := &Reading{map[string][]*policy{}, map[string]labels.Set{}, map[string]bool{}}
	for _, p := range parseAll(c) {
		x.policies[p.Namespace] = append(x.policies[p.Namespace], p)
	}
	for _, ns := range c.Namespaces {
		x.namespaces[ns.Name] = ns.Labels
		x.audited[ns.Name], _ = modeOf(ns) // Compile warns of a wrong one
	}
	return x
}

// Explain judges a connection's egress from its client, or its ingress to its server.
func (x *Reading) Explain(c Connection, direction model.Directions) (j Judgement) {
	subject, _ := c.ends(direction)
	if subject.Pod == nil {
		return j
	}
	if j.Admin = x.firstMatch(&j, model.Admin, c, direction); j.Decider() != nil {
		return j
	}
	for _, p := range x.policies[subject.Pod.Namespace] {
		if p.isolates&direction == 0 || !x.picks(p, p.subjects, subject) {
			continue
		}
		if j.Isolating = append(j.Isolating, p.Name); p.err != nil {
			j.Failures = append(j.Failures, Failure{p.Ref, p.err})
		}
		for _, r := range p.rules {
			if x.matches(p, r, c, direction) {
				j.Allowing = append(j.Allowing, RuleName{p.Name, r.number})
			}
		}
	}
	if j.Audited = !j.Allowed() && x.audited[subject.Pod.Namespace]; j.Audited || len(j.Isolating) == 0 {
		j.Baseline = x.firstMatch(&j, model.Baseline, c, direction)
	}
	return j
}

func (x *Reading) firstMatch(j *Judgement, tier model.Tier, c Connection, direction model.Directions) *ClusterRule {
	subject, _ := c.ends(direction)
	for _, p := range x.policies[""] {
		if p.tier != tier || !x.picks(p, p.subjects, subject) {
			continue
		}
		if p.err != nil {
			j.Failures = append(j.Failures, Failure{p.Ref, p.err})
		}
		for _, r := range p.rules {
			if x.matches(p, r, c, direction) {
				name := map[model.Tier]policyv1beta1.Tier{model.Admin: policyv1beta1.AdminTier, model.Baseline: policyv1beta1.BaselineTier}[tier]
				return &ClusterRule{RuleName{p.Name, r.number}, name, r.name, r.action}
			}
		}
	}
	return nil
}

func (x *Reading) picks(p *policy, s selector, e End) bool {
	return e.Pod != nil && s.matches(p.Namespace, e.Pod.Namespace, e.Pod.Labels, x.namespaces)
}

func (x *Reading) matches(p *policy, r rule, c Connection, direction model.Directions) bool {
	_, peer := c.ends(direction)
	return r.direction == direction && r.hasPortOf(c) && x.hasPeer(p, r, peer)
}

func (x *Reading) hasPeer(p *policy, r rule, peer End) bool {
	return slices.ContainsFunc(r.peers, func(s selector) bool { return x.picks(p, s, peer) }) ||
		slices.ContainsFunc(r.blocks, func(block netip.Prefix) bool { return block.Contains(peer.Addr) })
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
