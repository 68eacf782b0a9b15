package model

import (
	"net/netip"
	"slices"
)

// A Connection is one between a pod of this node and a peer that is known only by its address.
type Connection struct {
	Direction Directions // as the pod sees it
	Peer      netip.Addr
	// Masqueraded is true if the peer is a pod, to which the node passes the connection on as its own.
	Masqueraded bool
	Protocol    uint8
	Port        uint16 // the server's
}

// PodRules are all that decides a local pod's [Connection]s. They give the verdict of the node's firewall on egress, and of the bridge on ingress.
type PodRules struct {
	identity uint32
	isolated Directions
	audited  bool
	tiers    [Baseline + 1][]Rule
}

// RulesOf returns a pod's. They are deeply equal for as long as no change bears on it.
func (p Policies) RulesOf(pod Pod) PodRules {
	key, addr := pod.Key(), pod.Addrs()[0]
	i := slices.IndexFunc(p.Endpoints, func(e Endpoint) bool {
		return e.Local && e.Namespace == key.Namespace && (e.Pod == key.Pod || (key.Pod == Anonymous && slices.Contains(e.Addrs, addr)))
	})
	switch listed := slices.IndexFunc(p.Namespaces, func(n Namespace) bool { return n.Key == key.Namespace }); {
	case p.Unknown:
		return PodRules{isolated: Ingress | Egress}
	case i < 0 && listed < 0:
		return PodRules{isolated: p.ClusterWide}
	case i < 0:
		return PodRules{isolated: p.Namespaces[listed].Isolated}
	case p.Endpoints[i].Judged() == 0:
		return PodRules{}
	}
	e := p.Endpoints[i]
	own := PodRules{identity: e.Identity, isolated: e.Isolated, audited: e.Audited}
	for _, r := range p.Rules {
		if (len(r.Blocks) > 0 || r.Action == DenyUndescribed) && slices.Contains(r.Subjects, e.Identity) {
			own.tiers[r.Tier] = append(own.tiers[r.Tier], Rule{Direction: r.Direction, Action: r.Action, Blocks: r.Blocks, Ports: r.Ports})
		}
	}
	return own
}

// Allow reports whether the pod may have a connection.
func (p PodRules) Allow(c Connection) bool {
	decide := func(tier Tier) Action {
		if i := slices.IndexFunc(p.tiers[tier], func(r Rule) bool { return r.matches(c, p.identity) }); i >= 0 {
			return p.tiers[tier][i].Action
		}
		return Pass
	}
	action := decide(Admin)
	if action == Pass && p.isolated&c.Direction != 0 {
		if action = decide(Namespaced); action == Pass && !p.audited {
			return false
		}
	}
	if action == Pass {
		action = decide(Baseline)
	}
	return action == Accept || action == Pass
}

func (r Rule) matches(c Connection, subject uint32) bool {
	hasPort := func(p Ports) bool {
		return p.Protocol == c.Protocol && p.First <= c.Port && c.Port <= p.Last && (p.Identity == 0 || (c.Direction == Ingress && p.Identity == subject))
	}
	hasPeer := func(block netip.Prefix) bool { return block.Contains(c.Peer) }
	return r.Direction == c.Direction && (len(r.Ports) == 0 || slices.ContainsFunc(r.Ports, hasPort)) &&
		(slices.ContainsFunc(r.Blocks, hasPeer) || (c.Masqueraded && r.Action == DenyUndescribed))
}
