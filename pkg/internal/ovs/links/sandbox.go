package links

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/containernetworking/cni/pkg/types"
	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// A Sandbox is a handle on a pod's network namespace. It is not safe for
// concurrent use.
type Sandbox struct {
	ns      ns.NetNS
	netlink *netlink.Handle
	ioctl   int // any socket of that namespace
}

// OpenSandbox enters the namespace once, for sockets that then work from outside.
func OpenSandbox(path string) (*Sandbox, error) {
	space, err := ns.GetNS(path)
	if err != nil {
		return nil, err
	}
	s := &Sandbox{ns: space, ioctl: -1}
	if err = space.Do(func(ns.NetNS) (err error) {
		if s.netlink, err = netlink.NewHandle(unix.NETLINK_ROUTE); err == nil {
			s.ioctl, err = unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
		}
		return err
	}); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Close lets go of the namespace.
func (s *Sandbox) Close() {
	if s.netlink != nil {
		s.netlink.Close()
	}
	_ = unix.Close(s.ioctl)
	_ = s.ns.Close()
}

// CheckVacant returns an error if the pod has an interface of that name.
func (s *Sandbox) CheckVacant(ifName string) error {
	if _, err := s.netlink.LinkByName(ifName); err == nil {
		return fmt.Errorf("the pod already has an interface %q: DEL that attachment first, or use another CNI_IFNAME", ifName)
	}
	return nil
}

// An Interface is a pod's end of its veth.
type Interface struct {
	Veth
	Addresses       []model.Address
	Routes          []*types.Route // beside those to its own subnets
	RouteMTU        int            // of all its routes, or 0 for the link's
	Offloads        Offloads
	Egress, Ingress Limit
}

// Connect makes the veth and sets up the pod's end, beside what the pod had
// before. It returns those of the interface's routes that it added.
func (s *Sandbox) Connect(i Interface, before Routing) ([]*types.Route, error) {
	if err := i.create(int(s.ns.Fd())); err != nil {
		return nil, fmt.Errorf("making the pod's veth: %w", errors.Join(s.CheckVacant(i.PodName), err))
	}
	link, err := s.netlink.LinkByName(i.PodName)
	if err == nil {
		err = s.bringUp(link, i)
	}
	for _, a := range i.Addresses {
		if err == nil {
			err = s.addAddress(link, a)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("setting up %s in the pod: %w", i.PodName, err)
	}
	return s.route(link, i, before)
}

func (s *Sandbox) bringUp(link netlink.Link, i Interface) error {
	if err := s.limitOffloads(link, i); err != nil {
		return err
	}
	// A link-local address could reach nobody. This fails where IPv6 is off.
	const noLinkLocal = 1
	_ = s.netlink.LinkSetIP6AddrGenMode(link, noLinkLocal)
	if err := s.limit(link, i); err != nil {
		return err
	}
	return s.netlink.LinkSetUp(link)
}

func (s *Sandbox) addAddress(link netlink.Link, a model.Address) error {
	err := s.netlink.AddrAdd(link, address(a.Prefix))
	if errors.Is(err, unix.EACCES) && a.Prefix.Addr().Is6() { // some runtimes start a pod with IPv6 off
		enable := Sysctl{Path: "net/ipv6/conf/" + link.Attrs().Name + "/disable_ipv6", Value: "0"}
		if err = s.ns.Do(func(ns.NetNS) error { return enable.Set() }); err == nil {
			err = s.netlink.AddrAdd(link, address(a.Prefix))
		}
	}
	if err != nil {
		return fmt.Errorf("adding %s: %w", a.Prefix, err)
	}
	return s.netlink.NeighSet(Neighbour{Addr: a.Gateway, MAC: model.GatewayMAC}.on(link))
}

// Tidy removes what an interface leaves in the pod once its veth is gone.
func (s *Sandbox) Tidy(ifName string, addrs []netip.Addr) error {
	if ifb, err := s.netlink.LinkByName(ifbName(ifName)); err == nil {
		if err := s.netlink.LinkDel(ifb); err != nil {
			return fmt.Errorf("deleting %s in the pod: %w", ifbName(ifName), err)
		}
	}
	return s.deleteRules(addrs)
}

// AwaitReady returns once the kernel will pass the pod's first packet. It
// starts a link's queue, and takes an IPv6 address into use, in the background.
func (s *Sandbox) AwaitReady(ctx context.Context, i Interface) error {
	return await(ctx, func() error {
		for _, a := range i.Addresses {
			if a.Gateway.Is6() {
				if err := checkLocal(s.netlink, a.Prefix.Addr()); err != nil {
					return err
				}
			}
		}
		return checkUp(i.Host.Name)
	})
}

// Check returns what is wrong with the pod's end of its veth.
func (s *Sandbox) Check(i Interface) error {
	ifName, mac := i.PodName, i.PodMAC
	link, err := s.netlink.LinkByName(ifName)
	switch {
	case isMissing(err):
		return fmt.Errorf("the interface %s is gone", ifName)
	case err != nil:
		return err
	case link.Attrs().Flags&net.FlagUp == 0:
		return fmt.Errorf("the interface %s is down", ifName)
	case !slices.Equal(link.Attrs().HardwareAddr, mac):
		return fmt.Errorf("the interface %s has the MAC address %s, and may send only as %s", ifName, link.Attrs().HardwareAddr, mac)
	}
	have, err := s.netlink.AddrList(link, netlink.FAMILY_ALL)
	if err != nil {
		return err
	}
	for _, a := range i.Addresses {
		if !slices.ContainsFunc(have, func(h netlink.Addr) bool { return Prefix(h.IPNet) == a.Prefix }) {
			return fmt.Errorf("the address %s is gone from %s", a.Prefix, ifName)
		}
	}
	// In any table, since a later plugin may have moved them.
	all, err := s.netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{}, netlink.RT_FILTER_TABLE)
	if err != nil {
		return err
	}
	for _, r := range i.Routes {
		if !slices.ContainsFunc(all, func(h netlink.Route) bool { return h.Dst != nil && Prefix(h.Dst) == Prefix(&r.Dst) }) {
			return fmt.Errorf("the route to %s is gone", &r.Dst)
		}
	}
	return s.checkLimits(i)
}
