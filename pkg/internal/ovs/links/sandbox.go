package links

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"slices"
	"unsafe"

	"github.com/containernetworking/cni/pkg/types"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// A Sandbox is a handle on a pod's network namespace. It is not safe for
// concurrent use.
type Sandbox struct {
	ns      netns.NsHandle
	netlink *netlink.Handle
	ioctl   int // any socket of that namespace
}

// OpenSandbox enters the namespace once, for sockets that then work from outside.
func OpenSandbox(path string) (*Sandbox, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	s := &Sandbox{ns: netns.NsHandle(fd), ioctl: -1}
	if err == nil {
		err = s.inside(func() (err error) {
			if s.netlink, err = netlink.NewHandle(unix.NETLINK_ROUTE); err == nil {
				s.ioctl, err = unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
			}
			return err
		})
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Sandbox) inside(f func() error) error {
	runtime.LockOSThread()
	home, err := netns.GetFromPath("/proc/thread-self/ns/net")
	if err == nil {
		defer func() { _ = home.Close() }()
		err = netns.Set(s.ns)
	}
	if err == nil {
		err = f()
		if stuck := netns.Set(home); stuck != nil {
			return stuck // and the thread stays locked, to end with its goroutine
		}
	}
	runtime.UnlockOSThread()
	return err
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

// Settings are what a pod's interface is given.
type Settings struct {
	Addresses []model.Address
	Routes    []*types.Route
	// SoftChecksums is for the userspace datapath, which would pass on a checksum
	// that the pod had left to the hardware. Ping works regardless; TCP does not.
	SoftChecksums bool
	Egress        Limit
}

// Connect makes the veth and sets up the pod's end. It returns the routes that
// it added, leaving out those that another interface of the pod already has.
func (s *Sandbox) Connect(v Veth, settings Settings) ([]*types.Route, error) {
	if err := v.create(int(s.ns)); err != nil {
		return nil, fmt.Errorf("making the pod's veth: %w", errors.Join(s.CheckVacant(v.PodName), err))
	}
	link, err := s.netlink.LinkByName(v.PodName)
	if err == nil {
		err = s.bringUp(link, settings)
	}
	for _, a := range settings.Addresses {
		if err == nil {
			err = s.addAddress(link, a)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("setting up %s in the pod: %w", v.PodName, err)
	}
	return s.addRoutes(link, settings)
}

func (s *Sandbox) bringUp(link netlink.Link, settings Settings) error {
	if settings.SoftChecksums {
		if err := s.disableChecksumOffload(link.Attrs().Name); err != nil {
			return fmt.Errorf("turning off checksum offload: %w", err)
		}
	}
	// A link-local address could reach nobody. This fails where IPv6 is off.
	const noLinkLocal = 1
	_ = s.netlink.LinkSetIP6AddrGenMode(link, noLinkLocal)
	if settings.Egress.Rate > 0 {
		if err := s.netlink.QdiscAdd(settings.Egress.qdisc(link)); err != nil {
			return fmt.Errorf("limiting bandwidth: %w", err)
		}
	}
	return s.netlink.LinkSetUp(link)
}

func (s *Sandbox) disableChecksumOffload(name string) error {
	var request struct {
		name  [unix.IFNAMSIZ]byte
		value *[2]uint32
		_     [16]byte
	}
	copy(request.name[:], name)
	request.value = &[2]uint32{unix.ETHTOOL_STXCSUM, 0}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(s.ioctl), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request))); errno != 0 {
		return errno
	}
	return nil
}

func (s *Sandbox) addAddress(link netlink.Link, a model.Address) error {
	err := s.netlink.AddrAdd(link, address(a.Prefix))
	if errors.Is(err, unix.EACCES) && a.Prefix.Addr().Is6() { // some runtimes start a pod with IPv6 off
		if err = s.inside(func() error { return setSysctl("net/ipv6/conf/"+link.Attrs().Name+"/disable_ipv6", "0") }); err == nil {
			err = s.netlink.AddrAdd(link, address(a.Prefix))
		}
	}
	if err != nil {
		return fmt.Errorf("adding %s: %w", a.Prefix, err)
	}
	if err := s.netlink.NeighSet(neighbour(link, a.Gateway, model.GatewayMAC)); err != nil {
		return err
	}
	// Appended, since another interface of the pod may have the same gateway.
	index := link.Attrs().Index
	for _, r := range []*netlink.Route{
		{LinkIndex: index, Dst: single(a.Gateway), Scope: netlink.SCOPE_LINK},
		{LinkIndex: index, Dst: IPNet(a.Prefix.Masked()), Gw: a.Gateway.AsSlice()},
	} {
		if err := s.netlink.RouteAppend(r); err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("adding a route to %s: %w", r.Dst, err)
		}
	}
	return nil
}

func (s *Sandbox) addRoutes(link netlink.Link, settings Settings) (added []*types.Route, err error) {
	for _, r := range settings.Routes {
		i := slices.IndexFunc(settings.Addresses, func(a model.Address) bool { return a.Gateway.Is4() == Addr(r.Dst.IP).Is4() })
		if i < 0 {
			continue
		}
		// The gateway is the only neighbour, whatever next hop an IPAM plugin names.
		r.GW = net.IP(settings.Addresses[i].Gateway.AsSlice())
		route := &netlink.Route{LinkIndex: link.Attrs().Index, Dst: &r.Dst, Gw: r.GW, MTU: r.MTU, AdvMSS: r.AdvMSS, Priority: r.Priority}
		if r.Table != nil {
			route.Table = *r.Table
		}
		if err := s.netlink.RouteAdd(route); err == nil {
			added = append(added, r)
		} else if !errors.Is(err, unix.EEXIST) {
			return nil, fmt.Errorf("adding the pod's route to %s: %w", &r.Dst, err)
		}
	}
	return added, nil
}

// AwaitReady returns once the kernel will pass the pod's first packet. It
// starts a link's queue, and takes an IPv6 address into use, in the background.
func (s *Sandbox) AwaitReady(ctx context.Context, v Veth, addresses []model.Address) error {
	return await(ctx, func() error {
		for _, a := range addresses {
			if a.Gateway.Is6() {
				if err := checkLocal(s.netlink, a.Prefix.Addr()); err != nil {
					return err
				}
			}
		}
		return CheckUp(v.HostName)
	})
}

// Check returns what is wrong with the pod's end of its veth.
func (s *Sandbox) Check(ifName string, mac net.HardwareAddr, addresses []model.Address, routes []*types.Route) error {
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
	for _, a := range addresses {
		if !slices.ContainsFunc(have, func(h netlink.Addr) bool { return Prefix(h.IPNet) == a.Prefix }) {
			return fmt.Errorf("the address %s is gone from %s", a.Prefix, ifName)
		}
	}
	// In any table, since a later plugin may have moved them.
	all, err := s.netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{}, netlink.RT_FILTER_TABLE)
	if err != nil {
		return err
	}
	for _, r := range routes {
		if !slices.ContainsFunc(all, func(h netlink.Route) bool { return h.Dst != nil && Prefix(h.Dst) == Prefix(&r.Dst) }) {
			return fmt.Errorf("the route to %s is gone", &r.Dst)
		}
	}
	return nil
}
