// Package ipam finds addresses for a pod: in the config's subnets, where each
// slot stands for one address of each, or from an IPAM plugin.
package ipam

import (
	"encoding/binary"
	"fmt"
	"net/netip"

	"go4.org/netipx"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// Subnets are the built-in allocator's, IPv4 first. With an IPAM plugin there are none.
type Subnets []netip.Prefix

// firstHost is the offset of slot 0 in a subnet, whose first address is its own and whose second is the gateway's.
const firstHost = 2

// Capacity returns how many pods a subnet holds.
func Capacity(subnet netip.Prefix) int {
	size := 1<<min(subnet.Addr().BitLen()-subnet.Bits(), 16) - firstHost
	if subnet.Addr().Is4() {
		size-- // for broadcast
	}
	return min(size, model.MaxSlots)
}

// Slots returns how many pods the network holds.
func (s Subnets) Slots() int {
	slots := model.MaxSlots
	for _, subnet := range s {
		slots = min(slots, Capacity(subnet))
	}
	return slots
}

// Addresses returns those that a slot stands for.
func (s Subnets) Addresses(slot int) []model.Address {
	var addresses []model.Address
	for _, subnet := range s {
		b := subnet.Addr().As16()
		binary.BigEndian.PutUint64(b[8:], binary.BigEndian.Uint64(b[8:])+uint64(slot)+firstHost)
		addresses = append(addresses, model.Address{Prefix: netip.PrefixFrom(netip.AddrFrom16(b).Unmap(), subnet.Bits()), Gateway: subnet.Addr().Next()})
	}
	return addresses
}

// SlotOf returns the slot that stands for an address. A subnet may have more addresses than there are slots.
func (s Subnets) SlotOf(a netip.Addr) (int, bool) {
	for _, subnet := range s {
		base, b := subnet.Addr().As16(), a.As16()
		slot := binary.BigEndian.Uint64(b[8:]) - binary.BigEndian.Uint64(base[8:]) - firstHost
		if subnet.Contains(a) && [8]byte(b[:]) == [8]byte(base[:]) && slot < uint64(s.Slots()) {
			return int(slot), true
		}
	}
	return 0, false
}

// Gateways returns the node's address in each subnet.
func (s Subnets) Gateways() []model.Gateway { return model.GatewaysOf(s.Addresses(0)) }

// Keep reports whether a running pod can keep an address under these subnets.
// It can if they lack its family, since nobody else will then be given it.
func (s Subnets) Keep(a model.Address) bool {
	for _, subnet := range s {
		if subnet.Addr().Is4() == a.Gateway.Is4() {
			return a.Gateway == subnet.Addr().Next() && isHost(subnet, a.Prefix.Addr())
		}
	}
	return true
}

func isHost(subnet netip.Prefix, a netip.Addr) bool {
	return subnet.Contains(a) && a.Compare(subnet.Addr().Next()) > 0 && (a.Is6() || a != netipx.PrefixLastIP(subnet))
}

// Full says that every slot is held, and what to do.
func (s Subnets) Full(bridge string) string {
	for _, subnet := range s {
		if size := Capacity(subnet); size == s.Slots() && size < model.MaxSlots {
			return fmt.Sprintf("the subnet %s is full with %d pods: delete some, or give the node a larger one in \"subnets\"", subnet, size)
		}
	}
	return fmt.Sprintf("the bridge %s is full with %d pods: delete some", bridge, model.MaxSlots)
}
