package links

import (
	"fmt"

	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/safchain/ethtool"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// HasVnetHeader reports whether the gateway is a tap on which the switch can be told of offloads.
func (g Gateway) HasVnetHeader() bool {
	tap, ok := g.link.(*netlink.Tuntap)
	return ok && tap.Flags&netlink.TUNTAP_VNET_HDR != 0
}

// OpenedForTSO reports whether the switch had its TSO on when it opened the gateway. It then asks
// for that feature, and the request stays though we turn off the checksum offload that it needs.
func (g Gateway) OpenedForTSO() (bool, error) {
	if !g.HasVnetHeader() {
		return false, nil
	}
	tool, err := ethtool.NewEthtool()
	if err != nil {
		return false, err
	}
	defer tool.Close()
	features, err := tool.FeaturesWithState(g.link.Attrs().Name)
	if err != nil && !IsGone(g.link.Attrs().Name) {
		return false, fmt.Errorf("reading the offloads of %s: %w", g.link.Attrs().Name, err)
	}
	return features["tx-tcp-segmentation"].Requested, nil
}

// HasTSO reports whether the gateway is a tap with segmentation offload. The switch
// turns that on when it starts with its own TSO on, and may leave it so when it does not.
func (g Gateway) HasTSO() (bool, error) {
	tap, ok := g.link.(*netlink.Tuntap)
	if !ok {
		return false, nil
	}
	var on uint32
	err := withSocket(func(fd int) (err error) {
		on, err = ethtoolValue(fd, tap.Name, unix.ETHTOOL_GTSO, 0)
		return err
	})
	if err != nil && !IsGone(tap.Name) {
		return false, fmt.Errorf("reading the offloads of %s: %w", tap.Name, err)
	}
	return on != 0, nil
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
		peer, err := peerOf(veth, l.NetNS, netlink.LinkByIndex)
		if err != nil {
			return err
		}
		return call(peer.Name)
	})
}

func withSocket(f func(fd int) error) error {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	return f(fd)
}
