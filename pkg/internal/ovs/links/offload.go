package links

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"unsafe"

	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/safchain/ethtool"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// The userspace datapath passes on as it is a checksum that the sender has left to the
// hardware. Ping works regardless; TCP does not. Only with its TSO on does it take offloads.

// Offloads says what a pod's interface may leave to the datapath.
type Offloads int

// The choices.
const (
	AllOffloads   Offloads = iota
	LocalOffloads          // checksums and the segmenting of plain TCP, to the other pods of its subnets
	NoOffloads
)

func (s *Sandbox) limitOffloads(link netlink.Link, i Interface) error {
	// A kernel that lacks a module for the second leaves the pod slower, and no worse.
	if i.Offloads == AllOffloads || (i.Offloads == LocalOffloads && s.keepOffloadsLocal(link, i) == nil) {
		return nil
	}
	if _, err := ethtoolValue(s.ioctl, i.PodName, unix.ETHTOOL_STXCSUM, 0); err != nil {
		return fmt.Errorf("turning off checksum offload: %w", err)
	}
	return nil
}

// keepOffloadsLocal leads all that is not for a pod of this node through a device with no offloads,
// where the kernel does the work. Open vSwitch 3.1 drops an offloaded packet that is bound for
// a tunnel, and has the rest cut to its port's MTU, whatever the MTU of the path beyond.
func (s *Sandbox) keepOffloadsLocal(link netlink.Link, i Interface) error {
	ifb, err := s.addIFB(link)
	if err != nil {
		return err
	}
	// With no class it holds nothing back, and only runs the filters. The ingress hook stays free for the runtime.
	root := netlink.QdiscAttrs{LinkIndex: link.Attrs().Index, Handle: netlink.MakeHandle(1, 0), Parent: netlink.HANDLE_ROOT}
	_, err = ethtoolValue(s.ioctl, ifb.Attrs().Name, unix.ETHTOOL_STXCSUM, 0)
	errs := []error{err, s.ns.Do(func(ns.NetNS) error { return keepTCPOffloads(i.PodName) }), s.netlink.QdiscAdd(netlink.NewHtb(root))}

	priority, detour := uint16(0), netlink.NewMirredAction(ifb.Attrs().Index)
	filter := func(to netip.Prefix, actions ...netlink.Action) {
		priority++
		f := &netlink.U32{FilterAttrs: netlink.FilterAttrs{LinkIndex: root.LinkIndex, Parent: root.Handle, Priority: priority}, ClassId: root.Handle, Actions: actions}
		f.Protocol, f.Sel = matchDestination(to)
		errs = append(errs, s.netlink.FilterAdd(f))
	}
	for _, a := range i.Addresses {
		filter(model.Host(a.Gateway), detour) // which stands for masqueraded clients
		filter(a.Prefix.Masked())
	}
	filter(netip.Prefix{}, detour)
	return errors.Join(errs...)
}

// matchDestination takes the zero Prefix for any packet.
func matchDestination(p netip.Prefix) (protocol uint16, selector *netlink.TcU32Sel) {
	if !p.IsValid() {
		return unix.ETH_P_ALL, nil
	}
	protocol, offset := uint16(unix.ETH_P_IP), 16
	if p.Addr().Is6() {
		protocol, offset = unix.ETH_P_IPV6, 24
	}
	selector = &netlink.TcU32Sel{Flags: netlink.TC_U32_TERMINAL}
	addr, mask := p.Addr().AsSlice(), net.CIDRMask(p.Bits(), p.Addr().BitLen())
	for at := 0; at < len(addr); at += 4 {
		selector.Keys = append(selector.Keys, netlink.TcU32Key{Val: binary.BigEndian.Uint32(addr[at:]), Mask: binary.BigEndian.Uint32(mask[at:]), Off: int32(offset + at)})
	}
	return protocol, selector
}

func keepTCPOffloads(name string) error {
	tool, err := ethtool.NewEthtool()
	if err != nil {
		return err
	}
	defer tool.Close()
	features, err := tool.Features(name)
	if err != nil {
		return err
	}
	off := map[string]bool{}
	for feature, on := range features {
		other := strings.HasSuffix(feature, "-segmentation") && !strings.HasPrefix(feature, "tx-tcp") && feature != "tx-generic-segmentation"
		if on && (other || feature == "tx-gso-list" || feature == "tx-checksum-sctp") {
			off[feature] = false
		}
	}
	return tool.Change(name, off)
}

// ethtoolValue is one system call, where the library reads the names of all features first. Every ADD pays for it.
func ethtoolValue(fd int, name string, command, value uint32) (uint32, error) {
	var request struct {
		name  [unix.IFNAMSIZ]byte
		value *[2]uint32
		_     [16]byte
	}
	copy(request.name[:], name)
	request.value = &[2]uint32{command, value}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request))); errno != 0 {
		return 0, errno
	}
	return request.value[1], nil
}
