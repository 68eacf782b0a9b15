package links

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/containernetworking/plugins/pkg/netlinksafe"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// The node routes all pods through one made-up neighbour in each family. The
// bridge goes by IP address, so the node never has to resolve a pod.
var (
	nextHop4   = netip.AddrFrom4([4]byte{169, 254, 92, 2})
	nextHop6   = netip.AddrFrom16([16]byte{0xfe, 0x80, 13: 0x5c, 15: 2})
	nextHopMAC = net.HardwareAddr{0x06, 0x5c, 0, 0, 0, 2}
)

// protocol marks our routes, so that others' on the gateway are left alone.
const protocol = 0x5c

// A Gateway is the bridge's own interface, through which the node meets pods.
type Gateway struct{ link netlink.Link }

// FindGateway looks up the interface of a bridge.
func FindGateway(bridge string) (Gateway, error) {
	link, err := netlink.LinkByName(bridge)
	if isMissing(err) {
		return Gateway{}, fmt.Errorf("the gateway interface %s is gone", bridge)
	}
	return Gateway{link}, err
}

// MTU returns the gateway's, which is also the pods'.
func (g Gateway) MTU() int { return g.link.Attrs().MTU }

// Check returns an error unless the node's packets for a pod's address would
// take the gateway. That fails if it has been down or lost its address.
func (g Gateway) Check(pod netip.Addr) error {
	if routes, err := netlink.RouteGet(pod.AsSlice()); err != nil || len(routes) == 0 || routes[0].LinkIndex != g.link.Attrs().Index {
		return fmt.Errorf("the node's route to %s through %s is gone", pod, g.link.Attrs().Name)
	}
	return nil
}

// CheckGatewayAddress returns an error unless the node has the address.
func CheckGatewayAddress(a netip.Addr) error {
	if checkLocal(&netlink.Handle{}, a) != nil {
		return fmt.Errorf("the gateway's address %s is gone", a)
	}
	return nil
}

// Inspect returns an error if an address or route of [Gateway.Configure] is missing.
func (g Gateway) Inspect(gateways []model.Gateway, remote []netip.Prefix) error {
	want := map[netip.Prefix]bool{}
	for _, gw := range gateways {
		if err := CheckGatewayAddress(gw.Addr); err != nil {
			return err
		}
		want[gw.Subnet] = true
		for _, subnet := range remote {
			if subnet.Addr().Is4() == gw.Addr.Is4() {
				want[subnet.Masked()] = true
			}
		}
	}
	have, err := netlinksafe.RouteList(g.link, netlink.FAMILY_ALL)
	for _, r := range have {
		if r.Dst != nil {
			delete(want, Prefix(r.Dst))
		}
	}
	if err == nil && len(want) > 0 {
		return fmt.Errorf("%d of the node's routes through %s are gone", len(want), g.link.Attrs().Name)
	}
	return err
}

// Configure gives the gateway its addresses, and routes to their subnets and
// the remote ones. It removes those from before that are no longer wanted.
func (g Gateway) Configure(ctx context.Context, gateways []model.Gateway, remote []netip.Prefix) error {
	err := netlink.LinkSetUp(g.link)
	var own []netip.Prefix
	routes := slices.Clone(remote)
	for _, gw := range gateways {
		p := netip.PrefixFrom(gw.Addr, gw.Subnet.Bits())
		own, routes = append(own, p), append(routes, gw.Subnet)
		if err == nil {
			err = g.addAddress(ctx, p)
		}
	}
	if err == nil {
		err = errors.Join(g.prune(own, routes), g.AddRoutes(gateways, routes))
	}
	if err != nil {
		return fmt.Errorf("setting up the gateway %s: %w", g.link.Attrs().Name, err)
	}
	return nil
}

func (g Gateway) addAddress(ctx context.Context, p netip.Prefix) error {
	sysctls := [][2]string{{"net/ipv4/ip_forward", "1"}}
	if p.Addr().Is6() {
		sysctls = [][2]string{{"net/ipv6/conf/all/forwarding", "1"}, {"net/ipv6/conf/" + g.link.Attrs().Name + "/disable_ipv6", "0"}}
	}
	for _, s := range sysctls {
		if err := setSysctl(s[0], s[1]); err != nil {
			return err
		}
	}
	if err := netlink.AddrAdd(g.link, address(p)); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("adding %s: %w", p, err)
	}
	if err := netlink.NeighSet(neighbour(g.link, nextHop(p), nextHopMAC)); err != nil {
		return err
	}
	return await(ctx, func() error { return checkLocal(&netlink.Handle{}, p.Addr()) })
}

// prune leaves an old address while others are wanted in its subnet, since the
// kernel would take them along.
func (g Gateway) prune(own, routes []netip.Prefix) error {
	addrs, err := netlinksafe.AddrList(g.link, netlink.FAMILY_ALL)
	errs := []error{err}
	for _, a := range addrs {
		p := Prefix(a.IPNet)
		if a.Flags&unix.IFA_F_NOPREFIXROUTE != 0 && !slices.ContainsFunc(own, p.Overlaps) {
			errs = append(errs, netlink.AddrDel(g.link, &a))
		}
	}
	have, err := netlinksafe.RouteList(g.link, netlink.FAMILY_ALL)
	var stale []netip.Prefix
	for _, r := range have {
		if r.Protocol == protocol && r.Dst != nil && !slices.Contains(routes, Prefix(r.Dst)) {
			stale = append(stale, Prefix(r.Dst))
		}
	}
	return errors.Join(append(errs, err, g.DeleteRoutes(stale))...)
}

// AddRoutes routes subnets into the bridge, but for those of a family in which
// the node has no gateway.
func (g Gateway) AddRoutes(gateways []model.Gateway, subnets []netip.Prefix) error {
	for _, subnet := range subnets {
		i := slices.IndexFunc(gateways, func(gw model.Gateway) bool { return gw.Subnet == subnet })
		if i < 0 {
			i = slices.IndexFunc(gateways, func(gw model.Gateway) bool { return gw.Addr.Is4() == subnet.Addr().Is4() })
		}
		if i < 0 {
			continue
		}
		r := g.route(subnet)
		r.Gw, r.Src = nextHop(subnet).AsSlice(), gateways[i].Addr.AsSlice()
		if subnet.Addr().Is4() {
			r.Flags = unix.RTNH_F_ONLINK
		}
		if err := netlink.RouteReplace(r); err != nil {
			return fmt.Errorf("adding the node's route to %s: %w", subnet, err)
		}
	}
	return nil
}

// DeleteRoutes undoes [Gateway.AddRoutes].
func (g Gateway) DeleteRoutes(subnets []netip.Prefix) error {
	for _, subnet := range subnets {
		if err := netlink.RouteDel(g.route(subnet)); err != nil && !errors.Is(err, unix.ESRCH) {
			return fmt.Errorf("deleting the node's route to %s: %w", subnet, err)
		}
	}
	return nil
}

func (g Gateway) route(subnet netip.Prefix) *netlink.Route {
	return &netlink.Route{LinkIndex: g.link.Attrs().Index, Dst: IPNet(subnet), Protocol: protocol}
}

func nextHop(p netip.Prefix) netip.Addr {
	if p.Addr().Is4() {
		return nextHop4
	}
	return nextHop6
}
