package verbs

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
)

// takeSlot takes a free one, and stores the pod's record.
func (l *lease) takeSlot() (err error) {
	l.gatewayAt = *l.repairs
	if l.gateway, err = links.FindGateway(l.Config.Bridge); err != nil {
		return fault{err}
	}
	who := l.req.Pod
	pod := model.Pod{
		ContainerID: l.req.ContainerID, IfName: l.req.IfName, Namespace: strings.ToValidUTF8(who.Namespace, "?"), Addresses: l.given.Addresses,
		Link: model.Link{
			MTU: l.gateway.MTU(), MAC: l.asked.mac, InSandbox: l.before.Shared() || l.asked.ingress.Rate > 0,
			PodKey: model.KeyOf(who.Namespace, who.Name, who.UID).Pod,
		},
	}
	return l.withTable(func(table *state.Table) (err error) {
		if l.pod, l.past, err = l.chooseSlot(table, pod); err != nil {
			return err
		}
		return l.keepSlot(table, l.pod)
	})
}

// chooseSlot fills in the pod's slot, and its addresses unless an IPAM plugin has given them.
func (a addition) chooseSlot(table *state.Table, pod model.Pod) (model.Pod, past, error) {
	request, builtIn := a.asked.addresses, a.Config.IPAM == ""
	if builtIn {
		if err := request.Check(a.Subnets()); err != nil {
			return pod, past{}, cni.Errorf(types.ErrInvalidNetworkConfig, "%w", err)
		}
	}
	chosen := pod.Addrs() // by someone else, so a pod may have them already
	for _, p := range request.Addrs {
		chosen = append(chosen, p.Addr())
	}
	theirSlots, err := a.checkFree(table, chosen)
	if err == nil {
		pod.Slot, err = a.pickSlot(table, theirSlots)
	}
	if err != nil {
		return pod, past{}, err
	}
	if builtIn {
		pod.Addresses, pod.Link.Requested = request.Addresses(a.Subnets(), pod.Slot), len(chosen) > 0
	}
	return pod, past{
		leases:    table.Used(),
		returning: table.Remembers(a.id),
		reused:    table.WasUsed(pod.Slot) || (len(chosen) > 0 && !a.Store.Departures().Last.IsZero()),
		lately:    len(chosen) > 0 || a.asked.mac != "" || table.MayBeFreedWithin(pod.Slot, pipeline.CacheLife),
	}, nil
}

// checkFree returns an error if another pod has one of the addresses, and else the free slots that stand for them.
func (a addition) checkFree(table *state.Table, addrs []netip.Addr) (slots []int, err error) {
	if len(addrs) == 0 {
		return nil, nil
	}
	texts, err := a.Store.PodTexts()
	if err != nil {
		return nil, err
	}
	taken := func(addr netip.Addr, by string) error {
		return shortage{cni.Errorf(types.ErrTryAgainLater, "the address %s is taken by %s: delete that pod, or use another address", addr, by)}
	}
	for id, text := range texts {
		// Without a lease it is only waiting for its IPAM plugin to let go.
		if other, ok := state.Decode(id, text); ok && id != a.id && table.Holder(other.Slot) == id {
			if i := slices.IndexFunc(other.Addrs(), func(addr netip.Addr) bool { return slices.Contains(addrs, addr) }); i >= 0 {
				return nil, taken(other.Addrs()[i], fmt.Sprintf("%s of container %.64s", other.IfName, other.ContainerID))
			}
		}
	}
	for _, addr := range addrs {
		slot, ok := a.Subnets().SlotOf(addr)
		if holder := table.Holder(slot); !ok {
			continue
		} else if _, known := state.Decode(holder, texts[holder]); holder != 0 && !known {
			return nil, taken(addr, "the pod at "+holder.Name())
		} else if holder != 0 {
			continue // which has asked for the slot's address in the other family
		}
		if free, err := a.Reservations.TrySlot(slot); err != nil || !free {
			return nil, cmp.Or(err, taken(addr, "a pod that is being added"))
		}
		slots = append(slots, slot)
	}
	return slots, nil
}

// pickSlot returns the first of the preferred slots that meets the request, or else the one that has been free for longest.
func (a addition) pickSlot(table *state.Table, preferred []int) (int, error) {
	request, subnets := a.asked.addresses, a.Subnets()
	var reserved []int // by ADDs that lost their lease with the state folder
	allowed := func(slot int) bool {
		return !slices.Contains(reserved, slot) && (len(request.Ranges) == 0 || a.Config.IPAM != "" || request.Unmet(request.Addresses(subnets, slot)) == nil)
	}
	if i := slices.IndexFunc(preferred, allowed); i >= 0 {
		return preferred[i], nil
	}
	for {
		slot, ok := table.Oldest(subnets.Slots(), allowed)
		if !ok && len(request.Ranges) > 0 {
			return 0, shortage{cni.Errorf(types.ErrTryAgainLater, "no address of %v is both free and in the requested ranges: delete pods, or widen ipRanges", subnets)}
		} else if !ok {
			return 0, shortage{cni.Errorf(types.ErrTryAgainLater, "%s", subnets.Full(a.Config.Bridge))}
		}
		if free, err := a.Reservations.TrySlot(slot); err != nil || free {
			return slot, err
		}
		reserved = append(reserved, slot)
	}
}
