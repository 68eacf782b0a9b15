package links

import (
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/safchain/ethtool"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The userspace datapath passes on as it is a checksum that the sender has left to the
// hardware. Ping works regardless; TCP does not. Only with its TSO on does it take offloads.

// Offloads says what a pod's interface may leave to the datapath.
type Offloads int

// The choices.
const (
	AllOffloads Offloads = iota
	TCPOffloads          // checksums, and the segmenting of plain TCP
	NoOffloads
)

// TSO is the state of segmentation offload on a gateway of the userspace datapath. The
// switch turns it on when it starts with its own TSO on, and may leave it so when it does not.
type TSO struct {
	On    bool
	Taken bool // the switch reads the header that says what is left to it
}

// TSO reads it. The zero Gateway has none.
func (g Gateway) TSO() (TSO, error) {
	tap, ok := g.link.(*netlink.Tuntap)
	if !ok {
		return TSO{}, nil
	}
	var on uint32
	err := withSocket(func(fd int) (err error) {
		on, err = ethtoolValue(fd, tap.Name, unix.ETHTOOL_GTSO, 0)
		return err
	})
	if err != nil && !IsGone(tap.Name) {
		return TSO{}, fmt.Errorf("reading the offloads of %s: %w", tap.Name, err)
	}
	return TSO{On: on != 0, Taken: tap.Flags&netlink.TUNTAP_VNET_HDR != 0}, nil
}

// A SoftLink is an interface that must fill in its own checksums, and so do its own segmenting.
type SoftLink struct {
	Name  string // of the gateway, or of the node's end of the veth
	NetNS string // of the veth's other end, which is the one that is meant
	// These are for one that was read.
	Offloads bool
	Unknown  string // why it could not be
}

// ReadSoftLinks returns those interfaces as they are.
func ReadSoftLinks(wanted []SoftLink) (found []SoftLink) {
	for _, l := range wanted {
		if err := l.ethtool(unix.ETHTOOL_GTXCSUM, func(on bool) { l.Offloads = on }); err != nil && !IsGone(l.Name) {
			l.Unknown = err.Error()
		}
		found = append(found, l)
	}
	return found
}

// Set turns its offloads off.
func (l SoftLink) Set() error { return l.ethtool(unix.ETHTOOL_STXCSUM, func(bool) {}) }

func (l SoftLink) ethtool(command uint32, answer func(on bool)) error {
	call := func(name string) error {
		return withSocket(func(fd int) error {
			value, err := ethtoolValue(fd, name, command, 0)
			answer(value != 0)
			return err
		})
	}
	if l.NetNS == "" {
		return call(l.Name)
	}
	veth, err := netlink.LinkByName(l.Name)
	if err != nil {
		return err
	}
	return ns.WithNetNSPath(l.NetNS, func(ns.NetNS) error {
		peer, err := netlink.LinkByIndex(veth.Attrs().ParentIndex)
		if err != nil || peer.Attrs().ParentIndex != veth.Attrs().Index {
			return errors.Join(fmt.Errorf("%s is no longer its namespace", l.NetNS), err)
		}
		return call(peer.Attrs().Name)
	})
}

// LimitOffloads turns off those of a pod's interface that are not allowed.
func (s *Sandbox) LimitOffloads(name string, allowed Offloads) (err error) {
	switch allowed {
	case AllOffloads:
	case NoOffloads:
		_, err = ethtoolValue(s.ioctl, name, unix.ETHTOOL_STXCSUM, 0)
	case TCPOffloads:
		err = s.ns.Do(func(ns.NetNS) error { return keepTCPOffloads(name) })
	}
	if err != nil {
		return fmt.Errorf("turning off offloads: %w", err)
	}
	return nil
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

func withSocket(f func(fd int) error) error {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	return f(fd)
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
