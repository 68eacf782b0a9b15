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
}

// An Address is one of a pod's, with the length of its subnet.
type Address struct {
	Prefix  netip.Prefix `json:"address"`
	Gateway netip.Addr   `json:"gateway"`
}

// MAC derives a pod's Ethernet address from the end of its first IP address.
func MAC(addrs []netip.Addr) net.HardwareAddr {
	whole := addrs[0].As16()
	return append(net.HardwareAddr{0x0a, 0x5c}, whole[12:]...)
}
