package links

import (
	"net"
	"net/netip"
	"slices"

	"github.com/containernetworking/plugins/pkg/netlinksafe"
	"github.com/vishvananda/netlink"
)

// TunnelMTU returns the largest pod's packet that fits the uplink inside VXLAN.
// The uplink is the way to the peer if that is valid, or else the default route.
func TunnelMTU(peer netip.Addr) int {
	const ethernet, overIPv4, overIPv6 = 1500, 50, 70
	overhead := overIPv4
	if peer.Is6() {
		overhead = overIPv6
	}
	routes, _ := netlink.RouteGet(peer.AsSlice())
	if len(routes) == 0 {
		routes = defaultRoutes(netlink.FAMILY_V4)
	}
	if len(routes) == 0 {
		if routes = defaultRoutes(netlink.FAMILY_V6); len(routes) > 0 {
			overhead = overIPv6
		}
	}
	if len(routes) == 0 {
		return ethernet - overhead
	}
	r := routes[0]
	if len(r.MultiPath) > 0 {
		r.LinkIndex = r.MultiPath[0].LinkIndex
	}
	uplink, err := netlink.LinkByIndex(r.LinkIndex)
	if err != nil || uplink.Attrs().Flags&net.FlagLoopback != 0 {
		return ethernet - overhead
	}
	return uplink.Attrs().MTU - overhead
}

func defaultRoutes(family int) []netlink.Route {
	routes, _ := netlinksafe.RouteList(nil, family)
	return slices.DeleteFunc(routes, func(r netlink.Route) bool { return r.Dst != nil && Prefix(r.Dst).Bits() != 0 })
}
