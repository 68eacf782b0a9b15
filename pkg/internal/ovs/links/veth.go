// Package links is the kernel's side of the OVS network: each pod's veth,
// addresses and routes, and the node's gateway.
//
// A dump of links is interrupted under churn, so only a lookup by name can show that one is gone.
package links

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// A Link is the gateway's interface, or the node's end of a veth.
type Link struct {
	Name      string
	MAC       net.HardwareAddr
	MTU       int // 0 if any will do
	Up, NoARP bool
}

func linkOf(a *netlink.LinkAttrs) Link {
	return Link{Name: a.Name, MAC: a.HardwareAddr, MTU: a.MTU, Up: a.Flags&net.FlagUp != 0, NoARP: a.RawFlags&unix.IFF_NOARP != 0}
}

// Read returns the bridge's interface and every pod's veth. It misses none of the expected ones.
func Read(bridge string, expected []string) (map[string]Link, error) {
	all, err := netlink.LinkList()
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, fmt.Errorf("listing the node's links: %w", err)
	}
	found := map[string]Link{}
	for _, link := range all {
		if name := link.Attrs().Name; strings.HasPrefix(name, model.VethPrefix) {
			found[name] = linkOf(link.Attrs())
		}
	}
	named, err := ReadNamed(append(slices.DeleteFunc(slices.Clone(expected), func(name string) bool { return found[name].Name != "" }), bridge)...)
	maps.Copy(found, named)
	return found, err
}

// WireGuardDevices returns the names of those of all our bridges.
func WireGuardDevices() (names []string, err error) {
	all, err := netlink.LinkList()
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, fmt.Errorf("listing the node's links: %w", err)
	}
	for _, link := range all {
		if name := link.Attrs().Name; strings.HasPrefix(name, model.WireGuardPrefix) {
			names = append(names, name)
		}
	}
	return names, nil
}

// ReadNamed returns those of the named links that the node has.
func ReadNamed(names ...string) (map[string]Link, error) {
	found := map[string]Link{}
	for _, name := range names {
		if link, err := netlink.LinkByName(name); err == nil {
			found[name] = linkOf(link.Attrs())
		} else if !isMissing(err) {
			return nil, fmt.Errorf("looking up %s: %w", name, err)
		}
	}
	return found, nil
}

// A Veth is a pod's link to the bridge.
type Veth struct {
	Host    Link // its MAC is given at creation, or udev may change it
	PodName string
	PodMAC  net.HardwareAddr
}

// create makes the pair in one step, with the pod's end already in its
// namespace: moving a link is slow, and serialised across the node.
func (v Veth) create(sandbox int) error {
	describe := func(name string, mac net.HardwareAddr) []nl.NetlinkRequestData {
		return []nl.NetlinkRequestData{
			nl.NewRtAttr(unix.IFLA_IFNAME, nl.ZeroTerminated(name)),
			nl.NewRtAttr(unix.IFLA_ADDRESS, mac),
			nl.NewRtAttr(unix.IFLA_MTU, nl.Uint32Attr(uint32(v.Host.MTU))),
			nl.NewRtAttr(unix.IFLA_NUM_TX_QUEUES, nl.Uint32Attr(1)),
			nl.NewRtAttr(unix.IFLA_NUM_RX_QUEUES, nl.Uint32Attr(1)),
		}
	}
	info := nl.NewRtAttr(unix.IFLA_LINKINFO, nil)
	info.AddRtAttr(nl.IFLA_INFO_KIND, nl.NonZeroTerminated("veth"))
	peer := info.AddRtAttr(nl.IFLA_INFO_DATA, nil).AddRtAttr(nl.VETH_INFO_PEER, nil)
	nl.NewIfInfomsgChild(peer, unix.AF_UNSPEC)
	for _, attr := range describe(v.PodName, v.PodMAC) {
		peer.AddChild(attr)
	}
	peer.AddRtAttr(unix.IFLA_NET_NS_FD, nl.Uint32Attr(uint32(sandbox)))

	// On the userspace datapath the node's stack hears the veth too. NOARP keeps it
	// from answering there, and the firewall drops the rest. Open vSwitch would make
	// the link promiscuous itself, and then reconfigure for that change.
	host := nl.NewIfInfomsg(unix.AF_UNSPEC)
	host.Flags = unix.IFF_UP | unix.IFF_NOARP | unix.IFF_PROMISC
	host.Change = host.Flags
	req := nl.NewNetlinkRequest(unix.RTM_NEWLINK, unix.NLM_F_CREATE|unix.NLM_F_EXCL|unix.NLM_F_ACK)
	req.AddData(host)
	for _, attr := range append(describe(v.Host.Name, v.Host.MAC), info) {
		req.AddData(attr)
	}
	if _, err := req.Execute(unix.NETLINK_ROUTE, 0); err != nil {
		return err
	}
	for _, s := range VethSysctls(v.Host.Name) {
		if err := s.Set(); err != nil {
			return err
		}
	}
	return nil
}

// peerOf returns the pod's end of a veth. linkByIndex must look in the namespace at that path.
func peerOf(veth netlink.Link, path string, linkByIndex func(int) (netlink.Link, error)) (*netlink.LinkAttrs, error) {
	peer, err := linkByIndex(veth.Attrs().ParentIndex)
	if err != nil || peer.Attrs().ParentIndex != veth.Attrs().Index {
		return nil, errors.Join(fmt.Errorf("%s is no longer its namespace", path), err)
	}
	return peer.Attrs(), nil
}

// Delete removes a link of the node, and so a veth's other end. One that is
// already gone is no error.
func Delete(name string) error {
	req := nl.NewNetlinkRequest(unix.RTM_DELLINK, unix.NLM_F_ACK)
	req.AddData(nl.NewIfInfomsg(unix.AF_UNSPEC))
	req.AddData(nl.NewRtAttr(unix.IFLA_IFNAME, nl.ZeroTerminated(name)))
	if _, err := req.Execute(unix.NETLINK_ROUTE, 0); err != nil && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("deleting %s: %w", name, err)
	}
	return nil
}

// SetDown stops a link's traffic. Unlike [Delete], it leaves a veth its port in the datapath.
func SetDown(name string) error {
	return netlink.LinkSetDown(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: name}})
}

// Fix gives a link of the node the settings of l. One that has just gone is no error.
func (l Link) Fix() error {
	link, err := netlink.LinkByName(l.Name)
	if err == nil && l.MTU != 0 && link.Attrs().MTU != l.MTU {
		err = netlink.LinkSetMTU(link, l.MTU)
	}
	if err == nil && !slices.Equal(link.Attrs().HardwareAddr, l.MAC) {
		err = netlink.LinkSetHardwareAddr(link, l.MAC)
	}
	if err == nil && l.NoARP {
		err = netlink.LinkSetARPOff(link)
	} else if err == nil {
		err = netlink.LinkSetARPOn(link)
	}
	if err == nil {
		err = netlink.LinkSetUp(link)
	}
	if err != nil && !IsGone(l.Name) {
		return fmt.Errorf("setting up %s: %w", l.Name, err)
	}
	return nil
}

// IsGone reports whether the node surely has no link of that name. It binds a socket to the name, since
// netlink would wait for the lock that each DEL holds to delete its veth, and an ioctl would run modprobe.
func IsGone(name string) bool {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(fd) }()
	return errors.Is(unix.BindToDevice(fd, name), unix.ENODEV)
}

func isMissing(err error) bool {
	_, ok := errors.AsType[netlink.LinkNotFoundError](err)
	return ok
}

// checkUp returns an error unless a link of the node can send.
func checkUp(name string) error {
	link, err := netlink.LinkByName(name)
	switch {
	case isMissing(err):
		return fmt.Errorf("the veth %s is gone", name)
	case err != nil:
		return err
	case link.Attrs().OperState != netlink.OperUp:
		return fmt.Errorf("the veth %s is down", name)
	}
	return nil
}

// await waits for work that the kernel has left to a background thread, which
// is nearly always done by the first look.
func await(ctx context.Context, done func() error) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	for {
		if err := done(); err == nil || ctx.Err() != nil {
			return err
		}
		time.Sleep(time.Millisecond)
	}
}

// checkLocal returns an error unless packets for the address are taken in.
func checkLocal(h *netlink.Handle, a netip.Addr) error {
	routes, err := h.RouteGet(a.AsSlice())
	if err != nil {
		return fmt.Errorf("the address %s is not in use: %w", a, err)
	}
	if len(routes) == 0 || routes[0].Type != unix.RTN_LOCAL {
		return fmt.Errorf("the address %s is not in use", a)
	}
	return nil
}
