package links

import (
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

// Prefix converts a network, keeping its host bits.
func Prefix(n *net.IPNet) netip.Prefix {
	bits, _ := n.Mask.Size()
	return netip.PrefixFrom(Addr(n.IP), bits)
}

// Addr converts an address. It is the zero Addr for nil.
func Addr(ip net.IP) netip.Addr {
	a, _ := netipx.FromStdIP(ip)
	return a
}

// address is usable at once, and brings no route: nothing else is on the link.
func address(p netip.Prefix) *netlink.Addr {
	a := &netlink.Addr{IPNet: netipx.PrefixIPNet(p), Flags: unix.IFA_F_NOPREFIXROUTE}
	if p.Addr().Is6() {
		a.Flags |= unix.IFA_F_NODAD
	}
	return a
}

// Destination returns a route's, which netlink may leave out for a default route.
func Destination(r netlink.Route) netip.Prefix {
	switch {
	case r.Dst != nil:
		return Prefix(r.Dst)
	case r.Family == netlink.FAMILY_V6:
		return netip.PrefixFrom(netip.IPv6Unspecified(), 0)
	}
	return netip.PrefixFrom(netip.IPv4Unspecified(), 0)
}
