package model

import "net/netip"

// Directions is a set of the two in which a policy can isolate a pod.
type Directions uint8

// The directions.
const (
	Ingress Directions = 1 << iota
	Egress
)

// Policies are a cluster's NetworkPolicies and ClusterNetworkPolicies, as far as they bear on one node. They are stored.
type Policies struct {
	// Version stands for the rest. It is 0 unless they have been stored.
	Version uint64 `json:"-"`
	// Unknown is true until the agent has said what they are. Any pod might be selected, so all are closed.
	Unknown bool `json:"-"`

	Enforced bool     `json:"enforced"`           // false if the agent only keeps count
	Count    int      `json:"count"`              // of NetworkPolicies in the cluster
	Warnings []string `json:"warnings,omitempty"` // about those that are not enforced as written

	ClusterCount int      `json:"clusterCount,omitempty"` // of ClusterNetworkPolicies
	Audited      []string `json:"audited,omitempty"`      // the namespaces in audit mode

	Namespaces []Namespace `json:"namespaces,omitempty"`
	Endpoints  []Endpoint  `json:"endpoints,omitempty"`
	Rules      []Rule      `json:"rules,omitempty"` // those of a ClusterNetworkPolicy's tier are in order

	// ClusterWide are the directions in which there are ClusterNetworkPolicies. With any, all
	// namespaces are listed, and the pods of one that is not are closed in these directions.
	ClusterWide Directions `json:"clusterWide,omitempty"`
	// Gateways are those of all nodes, if a rule must tell them from pods that are not yet described.
	Gateways []netip.Addr `json:"gateways,omitempty"`
}

// Isolate reports whether any pod may be isolated. If not, the node needs nothing for them.
func (p Policies) Isolate() bool { return p.Unknown || len(p.Namespaces) > 0 }

// A Namespace has the directions in which a policy might select its pods. Those that are no [Endpoint] are closed in them.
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

	// These are of a local one.
	Isolated Directions `json:"isolated,omitempty"` // by NetworkPolicies
	Selected Directions `json:"selected,omitempty"` // by ClusterNetworkPolicies
	Audited  bool       `json:"audited,omitempty"`  // what its NetworkPolicies deny is only logged
}

// Judged returns the directions in which any policy has a say.
func (e Endpoint) Judged() Directions { return e.Isolated | e.Selected }

const (
	// MaxIdentity leaves room in 32 bits for [Directions].
	MaxIdentity = 1<<30 - 1
	// Unlisted is the identity of the pods of a namespace that is not listed.
	Unlisted = MaxIdentity
)

// A Tier is a set of rules. A connection meets Admin first, then Namespaced, and then Baseline.
type Tier uint8

// The tiers.
const (
	Namespaced Tier = iota // the NetworkPolicies
	Admin
	Baseline
)

// An Action is what a rule does with the connections that it matches.
type Action uint8

// The actions.
const (
	Accept Action = iota
	Deny
	Pass // on to the next tier
	// DenyUndescribed is for a peer that is a pod but no [Endpoint], since a later rule might not be meant to get it.
	// It matches those of the rule's namespaces, and any whose namespace cannot be told.
	DenyUndescribed
)

// A Rule matches the connections between any of its subjects and any of its peers,
// to any of its ports. Its peers are either blocks, or identities and whole namespaces.
type Rule struct {
	ID        uint32         `json:"id"`
	Direction Directions     `json:"direction"`
	Subjects  []uint32       `json:"subjects"`
	Peers     []uint32       `json:"peers,omitempty"`
	Blocks    []netip.Prefix `json:"blocks,omitempty"`
	Ports     []Ports        `json:"ports,omitempty"` // none for every port of every protocol

	Tier       Tier     `json:"tier,omitempty"`
	Action     Action   `json:"action,omitempty"`
	Namespaces []uint32 `json:"namespaces,omitempty"`
}

// ByAddress reports whether the rule holds whichever pod, if any, has the peer's address.
func (r Rule) ByAddress() bool {
	return len(r.Blocks) > 0 && (len(r.Ports) == 0 || r.Ports[0].Identity == 0)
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

// RevokedMark is the bit of a connection's mark in the node's tracker by which the firewall drops its replies.
const RevokedMark = 1 << 22
