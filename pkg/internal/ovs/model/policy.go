package model

import (
	"net/netip"
	"slices"
)

// Directions is a set of the two in which a policy can isolate a pod.
type Directions uint8

// The directions.
const (
	Ingress Directions = 1 << iota
	Egress
)

// Policies are a cluster's NetworkPolicies, as far as they bear on one node. They are stored.
type Policies struct {
	// Version stands for the rest. It is 0 unless they have been stored.
	Version uint64 `json:"-"`
	// Unknown is true until the agent has said what they are. Any pod might be selected, so all are closed.
	Unknown bool `json:"-"`

	Enforced bool     `json:"enforced"`           // false if the agent only keeps count
	Count    int      `json:"count"`              // of NetworkPolicies in the cluster
	Warnings []string `json:"warnings,omitempty"` // about those that are not enforced as written

	Namespaces []Namespace `json:"namespaces,omitempty"`
	Endpoints  []Endpoint  `json:"endpoints,omitempty"`
	Rules      []Rule      `json:"rules,omitempty"`
}

// Isolate reports whether any pod may be isolated. If not, the node needs nothing for them.
func (p Policies) Isolate() bool { return p.Unknown || len(p.Namespaces) > 0 }

// LetOut reports whether the node's firewall passes a packet that the bridge has marked as a pod's.
func (p Policies) LetOut(pod uint32, probe Probe) bool {
	i := slices.IndexFunc(p.Endpoints, func(e Endpoint) bool { return e.Local && e.Pod == pod })
	hasPort := func(ports Ports) bool {
		return ports.Protocol == probe.Protocol && ports.First <= probe.Port && probe.Port <= ports.Last
	}
	return i >= 0 && (p.Endpoints[i].Isolated&Egress == 0 || slices.ContainsFunc(p.Rules, func(r Rule) bool {
		return r.Direction == Egress && r.ByAddress() && slices.Contains(r.Subjects, p.Endpoints[i].Identity) &&
			SetOf(r.Blocks).Contains(probe.To) && (len(r.Ports) == 0 || slices.ContainsFunc(r.Ports, hasPort))
	}))
}

// A Namespace is one that has policies. Its pods that are no [Endpoint] are closed in their directions.
type Namespace struct {
	Key      uint32     `json:"ns"`
	Isolated Directions `json:"isolated"`
}

// An Endpoint is a pod of this node, or a peer in one of their rules.
type Endpoint struct {
	Key
	// Identity is shared by the pods that no policy could tell apart. It is from 1 to [MaxIdentity].
	Identity uint32       `json:"identity"`
	Addrs    []netip.Addr `json:"addrs,omitempty"`
	Local    bool         `json:"local,omitempty"`
	Isolated Directions   `json:"isolated,omitempty"` // of a local one
}

// MaxIdentity leaves room in 32 bits for [Directions].
const MaxIdentity = 1<<30 - 1

// A Rule allows the connections between any of its subjects and any of its peers,
// to any of its ports. Its peers are either identities or blocks.
type Rule struct {
	ID        uint32         `json:"id"`
	Direction Directions     `json:"direction"`
	Subjects  []uint32       `json:"subjects"`
	Peers     []uint32       `json:"peers,omitempty"`
	Blocks    []netip.Prefix `json:"blocks,omitempty"`
	Ports     []Ports        `json:"ports,omitempty"` // none for every port of every protocol
}

// ByAddress reports whether the rule holds whichever pod, if any, has the peer's address.
func (r Rule) ByAddress() bool {
	return len(r.Peers) == 0 && (len(r.Ports) == 0 || r.Ports[0].Identity == 0)
}

// Ports are a range of one IP protocol's.
type Ports struct {
	Protocol uint8  `json:"protocol"`
	First    uint16 `json:"first"`
	Last     uint16 `json:"last"`
	// Identity limits them to one destination, which has given the port a name.
	// A rule with blocks has it in all of its ports, or in none.
	Identity uint32 `json:"identity,omitempty"`
}

// VouchedTTL is what the node's firewall gives the node's own packets to pods, and replies. The bridge lets those pass.
const VouchedTTL = 255
