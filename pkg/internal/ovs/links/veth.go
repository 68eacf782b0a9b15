// Package links sets up the kernel's side of the OVS network: each pod's veth,
// addresses and routes, and the node's gateway.
//
// Links are always looked up by name, since a dump is interrupted under churn.
package links

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// A Veth is a pod's link to the bridge.
type Veth struct {
	HostName, PodName string
	HostMAC, PodMAC   net.HardwareAddr // given at creation, or udev may change them
	MTU               int
}

// create makes the pair in one step, with the pod's end already in its
// namespace: moving a link is slow, and serialised across the node.
func (v Veth) create(sandbox int) error {
	describe := func(name string, mac net.HardwareAddr) []nl.NetlinkRequestData {
		return []nl.NetlinkRequestData{
			nl.NewRtAttr(unix.IFLA_IFNAME, nl.ZeroTerminated(name)),
			nl.NewRtAttr(unix.IFLA_ADDRESS, mac),
			nl.NewRtAttr(unix.IFLA_MTU, nl.Uint32Attr(uint32(v.MTU))),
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
	for _, attr := range append(describe(v.HostName, v.HostMAC), info) {
		req.AddData(attr)
	}
	if _, err := req.Execute(unix.NETLINK_ROUTE, 0); err != nil {
		return err
	}
	// Or each veth gets IPv6 routes, all of which Open vSwitch reads again on every change.
	if err := os.WriteFile("/proc/sys/net/ipv6/conf/"+v.HostName+"/disable_ipv6", []byte("1"), 0); err != nil &&
		!errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.EROFS) {
		return err
	}
	return nil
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

// IsGone reports whether the node surely has no link of that name.
func IsGone(name string) bool {
	_, err := netlink.LinkByName(name)
	return isMissing(err)
}

func isMissing(err error) bool {
	_, ok := errors.AsType[netlink.LinkNotFoundError](err)
	return ok
}

// CheckUp returns an error unless a link of the node can send.
func CheckUp(name string) error {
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
	if routes, err := h.RouteGet(a.AsSlice()); err != nil || len(routes) == 0 || routes[0].Type != unix.RTN_LOCAL {
		return fmt.Errorf("the address %s is gone", a)
	}
	return nil
}

// setSysctl writes only a value that differs, so that it also works where
// /proc/sys is read-only and already right.
func setSysctl(name, value string) error {
	path := "/proc/sys/" + name
	if now, err := os.ReadFile(path); err == nil && strings.TrimSpace(string(now)) == value {
		return nil
	}
	if err := os.WriteFile(path, []byte(value), 0); err != nil {
		return fmt.Errorf("%w; set %s to %s on the node", err, strings.ReplaceAll(name, "/", "."), value)
	}
	return nil
}

// IPNet converts a prefix, keeping its host bits.
func IPNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}

// Prefix is the inverse of [IPNet].
func Prefix(n *net.IPNet) netip.Prefix {
	bits, _ := n.Mask.Size()
	return netip.PrefixFrom(Addr(n.IP), bits)
}

// Addr converts an address. It is the zero Addr for nil.
func Addr(ip net.IP) netip.Addr {
	a, _ := netip.AddrFromSlice(ip)
	return a.Unmap()
}

func single(a netip.Addr) *net.IPNet { return IPNet(netip.PrefixFrom(a, a.BitLen())) }

// address is usable at once, and brings no route: nothing else is on the link.
func address(p netip.Prefix) *netlink.Addr {
	a := &netlink.Addr{IPNet: IPNet(p), Flags: unix.IFA_F_NOPREFIXROUTE}
	if p.Addr().Is6() {
		a.Flags |= unix.IFA_F_NODAD
	}
	return a
}

// neighbour never needs resolving, and does not count against the kernel's
// machine-wide limit on neighbours.
func neighbour(link netlink.Link, a netip.Addr, mac net.HardwareAddr) *netlink.Neigh {
	return &netlink.Neigh{LinkIndex: link.Attrs().Index, State: netlink.NUD_PERMANENT, IP: a.AsSlice(), HardwareAddr: mac}
}
