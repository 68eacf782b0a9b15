package links

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/containernetworking/plugins/pkg/netlinksafe"
	"github.com/vishvananda/netlink"
)

// A Path is the node's way to a peer. It is zero if there is none.
type Path struct {
	Subnet netip.Prefix // of the route that it takes
	Source netip.Addr   // the one that routing picks now
	MTU    int          // of the largest pod's packet that fits inside VXLAN
}

// Uplinks is what the node has to reach its peers with.
type Uplinks struct {
	Addrs map[netip.Addr]int // the node's own, each with the index of its link
	Paths map[netip.Addr]Path
	// DefaultMTU is that of a tunnel along the default route, for a node that has no peer yet.
	DefaultMTU int
}

const ethernetMTU, vxlanOverIPv4, vxlanOverIPv6 = 1500, 50, 70

// ReadUplinks looks up the way to each peer. routes may be nil if DefaultMTU is not needed.
func ReadUplinks(peers []netip.Addr, routes []Route) (Uplinks, error) {
	u := Uplinks{Addrs: map[netip.Addr]int{}, Paths: map[netip.Addr]Path{}, DefaultMTU: ethernetMTU - vxlanOverIPv4}
	mtus := linkMTUs{}
	for _, r := range slices.Backward(routes) { // so that the first, which is IPv4's if it has one, stays
		if r.Dst.Bits() == 0 && !r.Blackhole {
			u.DefaultMTU = mtus.inTunnel(r.link, r.MTU, r.Dst.Addr())
		}
	}
	if len(peers) == 0 {
		return u, nil
	}
	addrs, err := netlinksafe.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return u, fmt.Errorf("listing the node's addresses: %w", err)
	}
	for _, a := range addrs {
		u.Addrs[Addr(a.IP)] = a.LinkIndex
	}
	for _, peer := range peers {
		entry, noEntry := routeTo(peer)
		if taken, err := first(netlink.RouteGet(peer.AsSlice())); err == nil && noEntry == nil {
			u.Paths[peer] = Path{Subnet: destination(entry), Source: Addr(taken.Src), MTU: mtus.inTunnel(linkIndex(entry), entry.MTU, peer)}
		}
	}
	return u, nil
}

// IsLocal reports whether the node has an address.
func IsLocal(a netip.Addr) bool { return a.IsValid() && checkLocal(&netlink.Handle{}, a) == nil }

func linkIndex(r netlink.Route) int {
	if len(r.MultiPath) > 0 {
		return r.MultiPath[0].LinkIndex
	}
	return r.LinkIndex
}

// linkMTUs saves a lookup for each peer.
type linkMTUs map[int]int

func (m linkMTUs) inTunnel(index, routeMTU int, family netip.Addr) int {
	if m[index] == 0 {
		m[index] = ethernetMTU
		if link, err := netlink.LinkByIndex(index); err == nil && link.Attrs().Flags&net.FlagLoopback == 0 {
			m[index] = link.Attrs().MTU
		}
	}
	mtu := min(m[index], cmp.Or(routeMTU, m[index]))
	if family.Is6() {
		return mtu - vxlanOverIPv6
	}
	return mtu - vxlanOverIPv4
}
