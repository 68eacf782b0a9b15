package links

import (
	"encoding/binary"
	"fmt"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Upcalls returns how many packets the kernel's datapath has passed up to ovs-vswitchd, and how many of those did not arrive.
func Upcalls() (sent, lost uint64, err error) {
	const get, version, nameAttr, statsAttr, headerSize = 3, 2, 1, 3, 4 // from linux/openvswitch.h
	family, err := netlink.GenlFamilyGet("ovs_datapath")
	if err != nil {
		return 0, 0, fmt.Errorf("looking for the kernel's datapath: %w", err)
	}
	req := nl.NewNetlinkRequest(int(family.ID), 0)
	req.AddRawData(append([]byte{get, version, nl.SizeofGenlmsg + headerSize - 1: 0}, nl.NewRtAttr(nameAttr, nl.ZeroTerminated("ovs-system")).Serialize()...))
	replies, err := req.Execute(unix.NETLINK_GENERIC, 0)
	if err != nil || len(replies) == 0 {
		return 0, 0, fmt.Errorf("reading the kernel datapath's counters: %w", err)
	}
	var stats struct{ Hit, Missed, Lost uint64 }
	attrs, err := nl.ParseRouteAttrAsMap(replies[0][nl.SizeofGenlmsg+headerSize:])
	if err == nil {
		_, err = binary.Decode(attrs[statsAttr].Value, binary.NativeEndian, &stats)
	}
	return stats.Missed, stats.Lost, err
}

// Probe sends the bridge a frame that it drops.
func (g Gateway) Probe() error {
	const unused = 0xb5b5 // an EtherType, which is the same in either byte order
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	return unix.Sendto(fd, make([]byte, 46), 0, &unix.SockaddrLinklayer{Protocol: unused, Ifindex: g.index(), Halen: 6})
}
