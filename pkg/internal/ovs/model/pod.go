// Package model is the OVS network's plain data: pods, addresses, gateways and
// peers, and the names that follow from them. It does no I/O, so any package
// may import it.
package model

import (
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
)

// VethPrefix starts the name of the node's end of every pod's veth.
const VethPrefix = "slcv"

// The OpenFlow port numbers that are ours. Open vSwitch never hands out one as
// high as FirstPort by itself, so a pod's flows can be sent before its port exists.
const (
	TunnelPort = 1
	FirstPort  = 32768 // that of slot 0
)

// MaxSlots is the most pods on one bridge, however large its subnets. A slot is
// a port number and, with the built-in allocator, an address in each subnet.
const MaxSlots = 4096

// An ID stands for one attachment. Its veth, port, flows and record are all
// named by it, so DEL can find them with no state at all.
type ID uint64

// IDOf returns the ID of an attachment. It fits an interface's name in base 32.
func IDOf(bridge, containerID, ifName string) ID {
	return ID(digest.Of(bridge, containerID, ifName)&(1<<54-1) | 1<<54)
}

// Name is that of the pod's veth on the node, its port and its record.
func (id ID) Name() string { return VethPrefix + strconv.FormatUint(uint64(id), 32) }

// ParseName is the inverse of [ID.Name].
func ParseName(name string) (ID, bool) {
	n, err := strconv.ParseUint(strings.TrimPrefix(name, VethPrefix), 32, 55)
	return ID(n), err == nil && n>>54 == 1 && ID(n).Name() == name
}

// A Pod is all that is needed to put an attachment back. It is kept twice, in
// the state folder and on the port in OVSDB, so that either can be lost.
type Pod struct {
	ContainerID string    `json:"containerID"`
	IfName      string    `json:"ifName"`
	Namespace   string    `json:"namespace"`
	Slot        int       `json:"slot"`
	Addresses   []Address `json:"addresses"` // IPv4 first
	Link        Link      `json:"link,omitzero"`
}

// A Link is the part of a pod's record that is about its interface. It is zero in the oldest records.
type Link struct {
	MTU int `json:"mtu"`
	// FollowsMTU is true once new pods have had another, so that repair sees to this pod's.
	FollowsMTU bool   `json:"followsMTU,omitempty"`
	MAC        string `json:"mac,omitempty"` // if the runtime asked for one
	// Requested is true if the runtime chose an address, which may then be another slot's.
	Requested bool `json:"requested,omitempty"`
	// InSandbox is true if the pod's namespace has something of ours that does not
	// go with the veth: routing rules, or an ifb device.
	InSandbox bool `json:"inSandbox,omitempty"`
	// PodKey is the pod's own part of its [Key].
	PodKey uint32 `json:"podKey,omitempty"`
	// OffloadsIn is the pod's namespace, if it was given offloads that repair may have to turn off.
	OffloadsIn string `json:"offloadsIn,omitempty"`
}

// Key returns what the pod's packets carry.
func (p Pod) Key() Key { return Key{KeyOf(p.Namespace, "", "").Namespace, p.Link.PodKey} }

// Addrs returns the pod's addresses without their subnets.
func (p Pod) Addrs() []netip.Addr {
	addrs := make([]netip.Addr, len(p.Addresses))
	for i, a := range p.Addresses {
		addrs[i] = a.Prefix.Addr()
	}
	return addrs
}

// Port returns the OpenFlow number of the pod's port.
func (p Pod) Port() int { return FirstPort + p.Slot }

// MAC returns the Ethernet address of the pod's interface. Unless the runtime
// asked for one, it ends as the first IP address does.
func (p Pod) MAC() net.HardwareAddr {
	if mac, err := net.ParseMAC(p.Link.MAC); err == nil {
		return mac
	}
	return p.derivedMAC(0x0a)
}

// VethMAC returns the Ethernet address of the node's end of the pod's veth.
func (p Pod) VethMAC() net.HardwareAddr { return p.derivedMAC(vethMACStart) }

const vethMACStart = 0x0e

func (p Pod) derivedMAC(first byte) net.HardwareAddr {
	whole := p.Addresses[0].Prefix.Addr().As16()
	return append(net.HardwareAddr{first, 0x5c}, whole[12:]...)
}

// AddrOfVeth is the inverse of [Pod.VethMAC], for a pod that has an IPv4 address.
func AddrOfVeth(mac net.HardwareAddr) (netip.Addr, bool) {
	if len(mac) != 6 || mac[0] != vethMACStart || mac[1] != 0x5c {
		return netip.Addr{}, false
	}
	return netip.AddrFromSlice(mac[2:])
}

// An Address is one of a pod's, with the length of its subnet.
type Address struct {
	Prefix  netip.Prefix `json:"address"`
	Gateway netip.Addr   `json:"gateway"`
}
