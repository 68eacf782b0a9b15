package network

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
)

// capacity returns how many pods a subnet holds. Its first address is its own
// and its second the gateway's, and IPv4 keeps the last for broadcast.
func capacity(subnet netip.Prefix) int {
	size := 1<<min(subnet.Addr().BitLen()-subnet.Bits(), 16) - 2
	if subnet.Addr().Is4() {
		size--
	}
	return min(size, state.MaxSlots)
}

// slots returns how many pods the network holds.
func (n *Network) slots() int {
	slots := state.MaxSlots
	for _, subnet := range n.config.Subnets {
		slots = min(slots, capacity(subnet))
	}
	return slots
}

// addressesOf returns what the built-in allocator gives the holder of a slot.
func (n *Network) addressesOf(slot int) []model.Address {
	var addresses []model.Address
	for _, subnet := range n.config.Subnets {
		b := subnet.Addr().As16()
		binary.BigEndian.PutUint64(b[8:], binary.BigEndian.Uint64(b[8:])+uint64(slot)+2)
		addresses = append(addresses, model.Address{Prefix: netip.PrefixFrom(netip.AddrFrom16(b).Unmap(), subnet.Bits()), Gateway: subnet.Addr().Next()})
	}
	return addresses
}

func gatewaysOf(addresses []model.Address) []model.Gateway {
	var gateways []model.Gateway
	for _, a := range addresses {
		if g := (model.Gateway{Addr: a.Gateway, Subnet: a.Prefix.Masked()}); !slices.Contains(gateways, g) {
			gateways = append(gateways, g)
		}
	}
	return gateways
}

// Usage describes the built-in allocator's subnets. It takes no lock.
func (n *Network) Usage() ([]model.Usage, error) {
	used := len(state.Open(n.config.StateDir, n.config.Bridge).PeekTable().Held())
	var usage []model.Usage
	for _, subnet := range n.config.Subnets {
		usage = append(usage, model.Usage{Subnet: subnet, Used: used, Size: capacity(subnet)})
	}
	return usage, nil
}
