// Package wireguard is the kernel's side of encryption between nodes: a bridge's WireGuard
// device with its peers, and the routing that leads packets into it.
//
// The tunnel stays VXLAN between the nodes' own addresses. A rule sends what has
// [model.EncryptedMark] to a routing table of ours, which has each peer's address twice: through
// the device, and behind that as unreachable. So if the device goes, nothing falls back on the uplink.
package wireguard

import (
	"net/netip"
	"time"

	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// A Setup is what a node has of this for one bridge, or should have.
type Setup struct {
	Devices []Device // one, or none
	// Addresses are the node's own, which the device repeats so that what is masqueraded into it has one that peers know.
	Addresses []netip.Addr
	Peers     []Peer
	Routes    []Route
	Rules     []Rule
}

// A PrivateKey shows only its public half when it is printed.
type PrivateKey wgtypes.Key

// Public returns that half, which for the zero key is the zero one.
func (k PrivateKey) Public() model.PublicKey {
	if k == (PrivateKey{}) {
		return model.PublicKey{}
	}
	return model.PublicKey(wgtypes.Key(k).PublicKey())
}

func (k PrivateKey) String() string { return "the key of " + k.Public().String() }

// A Device is a bridge's link.
type Device struct {
	Name      string
	Key       PrivateKey
	Port, MTU int
	Up        bool
	// These are for one that was read.
	Mark    int  // that it gives its own packets
	Foreign bool // it is another kind of link
}

// Keepalive makes a node that has just come up greet its peers, and shows which of them answer.
const Keepalive = 25 * time.Second

// A Peer is one of the device's.
type Peer struct {
	Key        model.PublicKey
	Endpoint   netip.AddrPort
	AllowedIPs []netip.Prefix // in order
	Keepalive  time.Duration
	// These are for one that was read.
	HasPresharedKey bool
	LastHandshake   time.Time
}

// A Route is one of our table.
type Route struct {
	Dst    netip.Prefix
	Metric int
	Target Target
}

// A Target is where a route leads.
type Target string

// The targets.
const (
	IntoDevice  Target = "the WireGuard device"
	Unreachable Target = "unreachable"
	Elsewhere   Target = "another link"
)

// A Rule is one that leads to our table.
type Rule struct {
	IPv6       bool
	Priority   int
	Mark, Mask uint32
}

// RuleFor returns the one for the family of an address.
func RuleFor(family netip.Addr) Rule {
	return Rule{IPv6: family.Is6(), Priority: 92, Mark: model.EncryptedMark, Mask: model.EncryptedMark}
}
