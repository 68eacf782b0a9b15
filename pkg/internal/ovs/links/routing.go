package links

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/containernetworking/cni/pkg/types"
	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// Routing is what a pod has from its other interfaces.
type Routing struct {
	routes []netlink.Route
	Addrs  []netip.Addr
}

// Routing reads it.
func (s *Sandbox) Routing() (r Routing, err error) {
	// The local table tells the addresses.
	all, err := s.netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{}, netlink.RT_FILTER_TABLE)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return r, fmt.Errorf("listing the pod's routes: %w", err)
	}
	const loopback = 1
	for _, route := range all {
		switch dst := Destination(route); {
		case route.LinkIndex == loopback:
		case route.Type == unix.RTN_LOCAL && dst.Addr().IsGlobalUnicast():
			r.Addrs = append(r.Addrs, dst.Addr())
		case route.Type == unix.RTN_UNICAST && route.Table == unix.RT_TABLE_MAIN:
			r.routes = append(r.routes, route)
		}
	}
	return r, nil
}

// Shared reports whether the pod has another network, so that ours is a secondary one.
func (r Routing) Shared() bool { return len(r.Addrs) > 0 }

// HasDefault reports whether the pod has a default route in a family.
func (r Routing) HasDefault(family netip.Addr) bool {
	return slices.ContainsFunc(r.routes, func(route netlink.Route) bool { return Destination(route) == netip.PrefixFrom(family, 0).Masked() })
}

// metricAfter returns one that leaves the pod's present routes to a subnet in front.
// An equal one would make IPv6 spread connections over both interfaces.
func (r Routing) metricAfter(dst netip.Prefix) (metric int) {
	for _, route := range r.routes {
		if Destination(route) == dst {
			metric = max(metric, route.Priority+1)
		}
	}
	return metric
}

// route leads the interface's subnets and routes through the gateway, which is its only neighbour.
func (s *Sandbox) route(link netlink.Link, i Interface, before Routing) (added []*types.Route, err error) {
	index := link.Attrs().Index
	for _, a := range i.Addresses {
		for _, r := range []netlink.Route{
			{LinkIndex: index, Dst: netipx.AddrIPNet(a.Gateway), Scope: netlink.SCOPE_LINK},
			{LinkIndex: index, Dst: netipx.PrefixIPNet(a.Prefix.Masked()), Gw: a.Gateway.AsSlice(), MTU: i.RouteMTU},
		} {
			r.Priority = before.metricAfter(Prefix(r.Dst))
			if _, err := s.addRoute(r); err != nil {
				return nil, err
			}
		}
	}
	for _, r := range i.Routes {
		at := slices.IndexFunc(i.Addresses, func(a model.Address) bool { return a.Gateway.Is4() == Addr(r.Dst.IP).Is4() })
		if at < 0 {
			continue
		}
		r.GW = i.Addresses[at].Gateway.AsSlice() // whatever next hop an IPAM plugin names
		route := netlink.Route{LinkIndex: index, Dst: &r.Dst, Gw: r.GW, MTU: cmp.Or(r.MTU, i.RouteMTU), AdvMSS: r.AdvMSS, Priority: r.Priority}
		if r.Table != nil {
			route.Table = *r.Table
		}
		if isNew, err := s.addRoute(route); err != nil {
			return nil, err
		} else if isNew {
			added = append(added, r)
		}
	}
	if before.Shared() {
		err = s.routeAllBySource(link, i)
	}
	return added, err
}

// addRoute reports false if the pod has such a route already.
func (s *Sandbox) addRoute(r netlink.Route) (bool, error) {
	err := s.netlink.RouteAdd(&r)
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return false, fmt.Errorf("adding the pod's route to %s: %w", r.Dst, err)
	}
	return err == nil, nil
}

// The routing table of an interface is firstTable plus its index. The rules come
// just before the main table's, so that those of a plugin such as sbr come first.
const firstTable, rulePriority = 0x5c00, 32700

// routeAllBySource makes each of the pod's interfaces on a bridge of ours carry
// the packets from its own addresses. The bridge drops them on any other.
func (s *Sandbox) routeAllBySource(link netlink.Link, i Interface) error {
	neighbours, err := s.netlink.NeighList(0, netlink.FAMILY_ALL)
	if err != nil {
		return fmt.Errorf("listing the pod's neighbours: %w", err)
	}
	addrs, err := s.netlink.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return fmt.Errorf("listing the pod's addresses: %w", err)
	}
	for _, a := range i.Addresses {
		err = errors.Join(err, s.routeBySource(link.Attrs().Index, a.Prefix.Addr(), a.Gateway, i.RouteMTU))
	}
	for _, n := range neighbours {
		for _, a := range addrs {
			if n.LinkIndex != link.Attrs().Index && slices.Equal(n.HardwareAddr, model.GatewayMAC) && a.LinkIndex == n.LinkIndex && a.Contains(n.IP) {
				err = errors.Join(err, s.routeBySource(n.LinkIndex, Addr(a.IP), Addr(n.IP), 0))
			}
		}
	}
	return err
}

func (s *Sandbox) routeBySource(index int, from, gateway netip.Addr, mtu int) error {
	everywhere := netipx.PrefixIPNet(netip.PrefixFrom(from, 0).Masked())
	for _, r := range []netlink.Route{{Dst: netipx.AddrIPNet(gateway), Scope: netlink.SCOPE_LINK}, {Dst: everywhere, Gw: gateway.AsSlice(), MTU: mtu}} {
		r.Table, r.LinkIndex = firstTable+index, index
		if _, err := s.addRoute(r); err != nil {
			return err
		}
	}
	rule := sourceRule(from)
	rule.Table = firstTable + index
	if err := s.netlink.RuleAdd(rule); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("adding the pod's routing rule for %s: %w", from, err)
	}
	return nil
}

func sourceRule(from netip.Addr) *netlink.Rule {
	rule := netlink.NewRule()
	rule.Priority, rule.Src = rulePriority, netipx.AddrIPNet(from)
	return rule
}

func (s *Sandbox) deleteRules(addrs []netip.Addr) error {
	for _, a := range addrs {
		if err := s.netlink.RuleDel(sourceRule(a)); err != nil && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("deleting the pod's routing rule for %s: %w", a, err)
		}
	}
	return nil
}
