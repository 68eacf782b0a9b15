package model

import (
	"net"
	"net/netip"
	"slices"

	"go4.org/netipx"
)

// GatewayMAC is the same on every node.
var GatewayMAC = net.HardwareAddr{0x06, 0x5c, 0, 0, 0, 1}

// A Gateway is the node's address in one of its pod subnets.
type Gateway struct {
	Addr   netip.Addr
	Subnet netip.Prefix
}

// GatewaysOf returns the gateways of some addresses, each once and in order.
func GatewaysOf(addresses []Address) []Gateway {
	var gateways []Gateway
	for _, a := range addresses {
		if g := (Gateway{Addr: a.Gateway, Subnet: a.Prefix.Masked()}); !slices.Contains(gateways, g) {
			gateways = append(gateways, g)
		}
	}
	return gateways
}

// The clients that a pod sees when a service leads it to itself.
var (
	HairpinIPv4 = netip.MustParseAddr("169.254.92.1")
	HairpinIPv6 = netip.MustParseAddr("fd73:6c75:6963:6500::1")
)

// Tenant IDs travel in VXLAN's 24 bits. Configured ones are from 1 to MaxTenant.
const (
	GlobalTenant   = 0 // reaches, and is reached by, every tenant
	MaxTenant      = 16_000_000
	NoTenant       = 0xfffffe // of a pod's address that arrives by the node, not the tunnel; no pod has it
	UnlistedTenant = 0xffffff // of namespaces that no tenant lists
)

// A Network is the settings that all the pods of a bridge share.
type Network struct {
	Bridge        string
	Userspace     bool // it is on the netdev datapath
	Masquerade    bool
	LogDrops      bool
	VXLANPort     int
	Encryption    Encryption
	WireGuardPort int
	Tenants       []int // the IDs of the configured ones
	Flat          bool  // all pods are in the global tenant
	ClusterCIDRs  []netip.Prefix
	ServiceCIDRs  []netip.Prefix
	Gateways      []Gateway
}

// Subnets returns the node's pod subnets.
func (n Network) Subnets() []netip.Prefix {
	subnets := make([]netip.Prefix, len(n.Gateways))
	for i, g := range n.Gateways {
		subnets[i] = g.Subnet
	}
	return subnets
}

// A Peer is another node.
type Peer struct {
	Address   netip.Addr     `json:"address"`
	Subnets   []netip.Prefix `json:"subnets"`
	PublicKey PublicKey      `json:"publicKey,omitzero"`
	// OtherAddress is its own in the other family, to which pods' traffic is encrypted too.
	OtherAddress netip.Addr `json:"otherAddress,omitzero"`
}

// IsNodeAddress reports whether a node can be reached at an address.
func IsNodeAddress(a netip.Addr) bool { return a.IsGlobalUnicast() && !a.Is4In6() && a.Zone() == "" }

// MayAlsoHave reports whether an address can be its other one.
func (p Peer) MayAlsoHave(a netip.Addr) bool { return IsNodeAddress(a) && a.Is4() != p.Address.Is4() }

// Addresses returns its one or two.
func (p Peer) Addresses() []netip.Addr {
	if p.OtherAddress.IsValid() {
		return []netip.Addr{p.Address, p.OtherAddress}
	}
	return []netip.Addr{p.Address}
}

// Equal reports whether two are the same.
func (p Peer) Equal(other Peer) bool {
	return p.Address == other.Address && p.OtherAddress == other.OtherAddress && p.PublicKey == other.PublicKey && slices.Equal(p.Subnets, other.Subnets)
}

// Usage is how full one subnet is.
type Usage struct {
	Subnet     netip.Prefix
	Used, Size int
}

// Host returns the prefix that holds just one address.
func Host(a netip.Addr) netip.Prefix { return netip.PrefixFrom(a, a.BitLen()) }

// SetOf returns all the addresses in some prefixes.
func SetOf(prefixes []netip.Prefix) *netipx.IPSet {
	var all netipx.IPSetBuilder
	for _, p := range prefixes {
		all.AddPrefix(p)
	}
	set, _ := all.IPSet() // only an invalid prefix fails
	return set
}
