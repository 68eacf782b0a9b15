package links

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/containernetworking/plugins/pkg/netlinksafe"
	"github.com/vishvananda/netlink"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// A Path is the node's way to a peer. It is zero if there is none.
type Path struct {
	Subnet  netip.Prefix // of the route that it takes
	Source  netip.Addr   // the one that routing picks now
	Link    string
	Gateway netip.Addr // if the peer is not on the link
	MTU     int        // of the largest pod's packet that fits inside VXLAN
}

// Uplinks is what the node has to reach its peers with.
type Uplinks struct {
	Addrs map[netip.Addr]int // the node's own, each with the index of its link
	Paths map[netip.Addr]Path
	// DefaultMTU is that of a tunnel along the default route, for a node that has no peer yet.
	DefaultMTU int
}

// IfOwn returns the address if the node has it, and otherwise the zero one.
func (u Uplinks) IfOwn(a netip.Addr) netip.Addr {
	if u.Addrs[a] == 0 {
		return netip.Addr{}
	}
	return a
}

const ethernetMTU = 1500

// What the tunnel adds to a packet, in bytes.
const (
	vxlanOverIPv4 = 50
	VXLANOverIPv6 = 70
)

// ReadUplinks looks up the way to each peer. routes may be nil if DefaultMTU is not needed.
func ReadUplinks(peers []netip.Addr, routes []Route) (Uplinks, error) {
	u := Uplinks{Addrs: map[netip.Addr]int{}, Paths: map[netip.Addr]Path{}, DefaultMTU: ethernetMTU - vxlanOverIPv4}
	known := linkCache{}
	for _, r := range slices.Backward(routes) { // so that the first, which is IPv4's if it has one, stays
		if r.Dst.Bits() == 0 && !r.Blackhole {
			u.DefaultMTU = known.tunnelMTU(r.link, r.MTU, r.Dst.Addr())
		}
	}
	if len(peers) == 0 {
		return u, nil
	}
	var err error
	if u.Addrs, err = OwnAddresses(); err != nil {
		return u, err
	}
	for _, peer := range peers {
		entry, noEntry := routeTo(peer)
		if taken, err := first(netlink.RouteGet(peer.AsSlice())); err == nil && noEntry == nil {
			u.Paths[peer] = Path{
				Subnet: Destination(entry), Source: Addr(taken.Src), Link: known.link(taken.LinkIndex).Name, Gateway: Addr(taken.Gw),
				MTU: known.tunnelMTU(linkIndex(entry), entry.MTU, peer),
			}
		}
	}
	return u, nil
}

// OwnAddresses returns the node's, each with the index of its link.
func OwnAddresses() (map[netip.Addr]int, error) {
	addrs, err := netlinksafe.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return nil, fmt.Errorf("listing the node's addresses: %w", err)
	}
	own, known := map[netip.Addr]int{}, linkCache{}
	for _, a := range addrs {
		// A WireGuard device of ours only repeats another link's.
		if !Prefix(a.IPNet).IsSingleIP() || !strings.HasPrefix(known.link(a.LinkIndex).Name, model.WireGuardPrefix) {
			own[Addr(a.IP)] = a.LinkIndex
		}
	}
	return own, nil
}

// IsLocal reports whether the node has an address.
func IsLocal(a netip.Addr) bool { return a.IsValid() && checkLocal(&netlink.Handle{}, a) == nil }

func linkIndex(r netlink.Route) int {
	if len(r.MultiPath) > 0 {
		return r.MultiPath[0].LinkIndex
	}
	return r.LinkIndex
}

// A linkCache saves a lookup for each peer.
type linkCache map[int]*netlink.LinkAttrs

func (c linkCache) link(index int) *netlink.LinkAttrs {
	if c[index] == nil {
		c[index] = &netlink.LinkAttrs{MTU: ethernetMTU}
		if link, err := netlink.LinkByIndex(index); err == nil && link.Attrs().Flags&net.FlagLoopback == 0 {
			c[index] = link.Attrs()
		}
	}
	return c[index]
}

func (c linkCache) tunnelMTU(index, routeMTU int, family netip.Addr) int {
	mtu := c.link(index).MTU
	mtu = min(mtu, cmp.Or(routeMTU, mtu))
	if family.Is6() {
		return mtu - VXLANOverIPv6
	}
	return mtu - vxlanOverIPv4
}
