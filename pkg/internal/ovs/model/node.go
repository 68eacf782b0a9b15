package model

import (
	"net"
	"net/netip"
)

// GatewayMAC is the same on every node.
var GatewayMAC = net.HardwareAddr{0x06, 0x5c, 0, 0, 0, 1}

// A Gateway is the node's address in one of its pod subnets.
type Gateway struct {
	Addr   netip.Addr
	Subnet netip.Prefix
}

// A Peer is another node.
type Peer struct {
	Address netip.Addr     `json:"address"`
	Subnets []netip.Prefix `json:"subnets"`
}

// Usage is how full one subnet is.
type Usage struct {
	Subnet     netip.Prefix
	Used, Size int
}
