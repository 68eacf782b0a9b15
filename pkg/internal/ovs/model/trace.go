package model

import "net/netip"

// A Probe is the first packet of a connection, as it would reach one node's bridge.
type Probe struct {
	From, To netip.Addr
	Protocol uint8 // 0 for a ping
	Port     uint16

	OwnNode bool   // the node itself sends it
	ViaNode bool   // a local pod sends it to a service, and the node passes it on
	Tunnel  string // it comes from a peer, whose [Trace] gave this

	// Namespaces are those of the two ends, if both are pods.
	Namespaces []string
}

// An Outcome is where a bridge sends a packet.
type Outcome string

// The outcomes.
const (
	ToPod    Outcome = "pod"
	ToNode   Outcome = "node" // and on from there, if it is for another host
	ToTunnel Outcome = "tunnel"
	Dropped  Outcome = "dropped"
)

// A Trace is what one node does with a [Probe]. One release of sluicectl reads it from another.
type Trace struct {
	V       int     `json:"v"`
	Outcome Outcome `json:"outcome"`
	Reason  string  `json:"reason,omitempty"` // for a drop, as in the metric
	Tunnel  string  `json:"tunnel,omitempty"` // what the peer gets: the tunnel ID and the two MACs
	// Tenants are those of the probe's namespaces, unless the network is flat.
	Tenants  []int    `json:"tenants,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
	Steps    string   `json:"steps"` // as ovs-appctl ofproto/trace prints them
}
