package links

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/containernetworking/plugins/pkg/netlinksafe"
	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

// protocol marks our routes.
const protocol = 0x5c

// NextHop returns the made-up neighbour through which the node routes all pods
// of a family. The bridge goes by IP address, so the node never has to resolve a pod.
func NextHop(family netip.Addr) Neighbour {
	n := Neighbour{Addr: netip.AddrFrom4([4]byte{169, 254, 92, 2}), MAC: net.HardwareAddr{0x06, 0x5c, 0, 0, 0, 2}}
	if family.Is6() {
		n.Addr = netip.AddrFrom16([16]byte{0xfe, 0x80, 13: 0x5c, 15: 2})
	}
	return n
}

// A Route is one of the node's main table.
type Route struct {
	Dst         netip.Prefix
	Via, Source netip.Addr
	Metric      int // 0 for the family's default
	MTU         int // 0 for the link's

	// These are for routes that were read. One of ours has the zero values.
	Foreign   bool // someone else added it
	Elsewhere bool // it does not take the gateway
	Connected bool // it leads to a subnet of one of the node's links
	Blackhole bool // it leads nowhere
	link      int
}

const defaultIPv6Metric = 1024

func (g Gateway) routeOf(r netlink.Route) Route {
	route := Route{
		Dst: Destination(r), Via: Addr(r.Gw), Source: Addr(r.Src), Metric: r.Priority, MTU: r.MTU,
		Foreign: r.Protocol != protocol, Elsewhere: g.link == nil || r.LinkIndex != g.index(), link: linkIndex(r),
		Connected: r.Type == unix.RTN_LOCAL || (r.Gw == nil && r.MultiPath == nil && (r.Protocol == unix.RTPROT_KERNEL || r.Protocol == unix.RTPROT_RA)),
		Blackhole: r.Type != unix.RTN_UNICAST && r.Type != unix.RTN_LOCAL,
	}
	if route.Dst.Addr().Is6() && route.Metric == defaultIPv6Metric {
		route.Metric = 0
	}
	return route
}

// Routes returns the node's main table. The zero Gateway will do for one that is gone.
func (g Gateway) Routes() ([]Route, error) {
	all, err := netlinksafe.RouteList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return nil, fmt.Errorf("listing the node's routes: %w", err)
	}
	var routes []Route
	for _, r := range all {
		if r.Family == netlink.FAMILY_V4 || r.Family == netlink.FAMILY_V6 {
			routes = append(routes, g.routeOf(r))
		}
	}
	return routes, nil
}

// routeTo returns the entry of the routing tables that decides, without what the kernel has learnt of the path.
func routeTo(a netip.Addr) (netlink.Route, error) {
	return first(netlink.RouteGetWithOptions(a.AsSlice(), &netlink.RouteGetOptions{FIBMatch: true}))
}

func first(routes []netlink.Route, err error) (netlink.Route, error) {
	if err == nil && len(routes) == 0 {
		err = unix.ENETUNREACH
	}
	if err != nil {
		return netlink.Route{}, err
	}
	return routes[0], nil
}

// PodMTU returns the MTU of a new pod at that address, which is that of the
// node's route to its subnet. It fails unless the route to it takes the gateway, as after
// the gateway has been down or lost its address.
func (g Gateway) PodMTU(pod netip.Addr) (int, error) {
	r, err := routeTo(pod)
	if err != nil {
		return 0, fmt.Errorf("the node's route to %s through %s is gone: %w", pod, g.link.Attrs().Name, err)
	}
	if r.LinkIndex != g.index() || r.Protocol != protocol {
		return 0, fmt.Errorf("the node's route to %s through %s is gone, or its route to %s comes first", pod, g.link.Attrs().Name, Destination(r))
	}
	if !Destination(r).IsSingleIP() {
		return cmp.Or(r.MTU, g.MTU()), nil
	}
	all, err := g.Routes()
	for _, r := range all {
		if !r.Foreign && !r.Elsewhere && r.Dst.Contains(pod) && !r.Dst.IsSingleIP() {
			return cmp.Or(r.MTU, g.MTU()), nil
		}
	}
	return 0, cmp.Or(err, fmt.Errorf("the node's route to the subnet of %s through %s is gone", pod, g.link.Attrs().Name))
}

// DeleteHostRoutes deletes those of ours that lead to one of the addresses alone.
func DeleteHostRoutes(addrs []netip.Addr) error {
	for _, a := range addrs {
		if r, err := routeTo(a); err == nil && r.Protocol == protocol && Destination(r).IsSingleIP() {
			if err := deleteRoute(r.LinkIndex, Route{Dst: Destination(r)}); err != nil {
				return err
			}
		}
	}
	return nil
}

// SetRoute adds a route through the gateway, in place of any to the same subnet.
func (g Gateway) SetRoute(r Route) error {
	route := &netlink.Route{LinkIndex: g.index(), Dst: netipx.PrefixIPNet(r.Dst), Gw: r.Via.AsSlice(), Src: r.Source.AsSlice(), MTU: r.MTU, Protocol: protocol}
	if r.Dst.Addr().Is4() {
		route.Flags = unix.RTNH_F_ONLINK
	}
	if err := netlink.RouteReplace(route); err != nil {
		return fmt.Errorf("adding the node's route to %s: %w", r.Dst, err)
	}
	return nil
}

// DeleteRoute deletes a route through the gateway.
func (g Gateway) DeleteRoute(r Route) error { return deleteRoute(g.index(), r) }

func deleteRoute(link int, r Route) error {
	route := &netlink.Route{LinkIndex: link, Dst: netipx.PrefixIPNet(r.Dst), Priority: r.Metric, Scope: unix.RT_SCOPE_NOWHERE} // which stands for any
	if err := netlink.RouteDel(route); err != nil && !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("deleting the node's route to %s: %w", r.Dst, err)
	}
	return nil
}
