package network

import (
	"cmp"
	"errors"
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

var errNotSetUp = errors.New("the bridge is not set up for this config: see whether another config names the same one")

// A shortage is an error that a pod which vanished without a DEL could be the cause of.
type shortage struct{ error }

func (s shortage) Unwrap() error { return s.error }

// claim gives the pod its slot and addresses, and stores its record.
func (a *addition) claim() (err error) {
	a.stopwatch.begin(stepAddress)
	if a.hasSlot() {
		return a.withTable(a.keepSlot)
	}
	if a.before, err = a.sandbox.Routing(); err != nil {
		return err
	}
	if a.caller.plugin.Type != "" && a.given.Addresses == nil {
		err = a.allocate()
	}
	if err == nil {
		err = a.withTable(a.takeSlot)
	}
	if _, ok := errors.AsType[shortage](err); ok && a.repairMayFreeOne() {
		return fault{err}
	}
	return err
}

func (a *addition) hasSlot() bool { return a.pod.Addresses != nil }

// allocate asks the IPAM plugin.
func (a *addition) allocate() (err error) {
	// Leftovers are cleared first, since that would free the new address too.
	if err := a.withTable(func(*state.Table) error { return nil }); err != nil {
		return err
	}
	a.begun = true
	if a.given, err = a.caller.plugin.Allocate(a.ctx, a.req.Version); err != nil {
		return shortage{err}
	}
	if err := a.asked.addresses.Unmet(a.given.Addresses); err != nil {
		return cni.Errorf(types.ErrInvalidNetworkConfig, "%w, which IPAM plugin %q gave: use a plugin that takes requests, such as host-local", err, a.caller.plugin.Type)
	}
	return nil
}

// repairMayFreeOne reports whether a pod may have vanished without a DEL, or a repair has just freed a slot.
func (a *addition) repairMayFreeOne() bool {
	table, err := a.store.PeekTable()
	if err != nil || table.WantsRepair() || table.Repairs() != a.repairs {
		return true
	}
	for _, id := range table.Leases() {
		if links.IsGone(id.Name()) {
			return true
		}
	}
	return false
}

// withTable runs f under the table lock, once the bridge is known to be set up
// for the config in force. First it removes what an earlier ADD of this
// attachment left, if no DEL followed that.
func (a *addition) withTable(f func(*state.Table) error) error {
	for {
		table, unlock, err := a.store.LockTable(a.ctx)
		if err != nil {
			return err
		}
		if err = a.checkConfig(table); err == nil && (a.hasSlot() || !table.Holds(a.id)) {
			if err = f(table); err != nil && !a.store.Intact() {
				err = fault{err}
			}
			unlock()
			return err
		}
		unlock()
		if err = cmp.Or(err, a.sandbox.CheckVacant(a.req.IfName)); err != nil {
			return err
		}
		if err := a.removeOwn(a.req); err != nil {
			return err
		}
	}
}

func (a *addition) checkConfig(table *state.Table) error {
	a.repairs = table.Repairs()
	if !table.WantsRepair() && !table.IsFor(a.Fingerprint) {
		text, err := a.store.ConfigText()
		if err != nil {
			return err
		}
		a.adoptNewest(text)
	}
	switch {
	case !table.RepairedFor(a.Fingerprint):
		return fault{errNotSetUp}
	case a.Config.IPAM != a.caller.plugin.Type:
		return errConfigChanged
	case a.Fingerprint == a.caller.config.Fingerprint:
		a.store.NoteADD(a.caller.began)
	}
	return nil
}

var errConfigChanged = cni.Errorf(types.ErrTryAgainLater,
	"the node's addresses have changed since this call's config was read: try again, and restart Multus if it keeps the old config")

func (a *addition) takeSlot(table *state.Table) error {
	request, subnets := a.asked.addresses, a.subnets()
	builtIn := a.Config.IPAM == ""
	if builtIn {
		if err := request.Check(subnets); err != nil {
			return cni.Errorf(types.ErrInvalidNetworkConfig, "%w", err)
		}
	}
	chosen := model.Pod{Addresses: a.given.Addresses}.Addrs() // by someone else, so a pod may have them already
	for _, p := range request.Addrs {
		chosen = append(chosen, p.Addr())
	}
	theirSlots, err := a.checkFree(table, chosen)
	if err != nil {
		return err
	}
	slot, err := a.pickSlot(table, theirSlots)
	if err != nil {
		return err
	}

	who := a.req.Pod
	pod := model.Pod{
		ContainerID: a.req.ContainerID, IfName: a.req.IfName, Namespace: strings.ToValidUTF8(who.Namespace, "?"), Slot: slot, Addresses: a.given.Addresses,
		Link: model.Link{
			MTU: a.gateway.MTU(), MAC: a.asked.mac, Requested: builtIn && len(chosen) > 0, InSandbox: a.before.Shared() || a.asked.ingress.Rate > 0,
			PodKey: model.KeyOf(who.Namespace, who.Name, who.UID).Pod,
		},
	}
	if builtIn {
		pod.Addresses = request.Addresses(subnets, slot)
	}
	a.returning = table.Remembers(a.id)
	a.reused = table.WasUsed(slot) || (len(chosen) > 0 && !a.store.Departures().Last.IsZero())
	a.mayFollowAnother = len(chosen) > 0 || a.asked.mac != "" || table.MayBeFreedWithin(slot, pipeline.CacheLife)
	if a.inBurst {
		a.leases = len(table.Leases())
	}
	a.pod, a.begun = pod, true
	return a.keepSlot(table)
}

// checkFree returns an error if another pod has one of the addresses, and else the free slots that stand for them.
func (a *addition) checkFree(table *state.Table, addrs []netip.Addr) (slots []int, err error) {
	if len(addrs) == 0 {
		return nil, nil
	}
	texts, err := a.store.PodTexts()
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
		slot, ok := a.subnets().SlotOf(addr)
		if holder := table.Holder(slot); !ok {
			continue
		} else if _, known := state.Decode(holder, texts[holder]); holder != 0 && !known {
			return nil, taken(addr, "the pod at "+holder.Name())
		} else if holder != 0 {
			continue // which has asked for the slot's address in the other family
		}
		if free, err := a.reservations.TrySlot(slot); err != nil || !free {
			return nil, cmp.Or(err, taken(addr, "a pod that is being added"))
		}
		slots = append(slots, slot)
	}
	return slots, nil
}

// pickSlot returns the first of the preferred slots that meets the request, or else the one that has been free for longest.
func (a *addition) pickSlot(table *state.Table, preferred []int) (int, error) {
	request, subnets := a.asked.addresses, a.subnets()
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
		if free, err := a.reservations.TrySlot(slot); err != nil || free {
			return slot, err
		}
		reserved = append(reserved, slot)
	}
}

// keepSlot makes the table and the record say what this ADD has taken, as they may not after the state folder was lost.
func (a *addition) keepSlot(table *state.Table) error {
	if holder := table.Holder(a.pod.Slot); holder != 0 && holder != a.id {
		return cni.Errorf(types.ErrTryAgainLater, "the state folder was lost, and the pod at %s has taken this one's slot: try again", holder.Name())
	}
	if a.pod.Slot >= table.Size() || slices.ContainsFunc(a.pod.Addresses, func(address model.Address) bool { return !a.subnets().Keep(address) }) {
		return errConfigChanged
	}
	slots := []int{a.pod.Slot}
	for _, addr := range a.pod.Addrs() {
		if slot, ok := a.subnets().SlotOf(addr); ok {
			slots = append(slots, slot)
		}
	}
	for _, slot := range slots {
		if table.Holder(slot) == 0 {
			if err := table.Take(slot, a.id); err != nil {
				return err
			}
		}
	}
	return a.store.WritePod(a.id, state.Encode(a.id, a.pod))
}

// confirmLease comes once the port is in OVSDB. If the state folder is lost after
// this, it is rebuilt with the pod in it. It takes no lock, so it waits for no repair.
func (a *addition) confirmLease() error {
	table, tableErr := a.store.PeekTable()
	record, err := a.store.PodText(a.id)
	if err = cmp.Or(tableErr, err); err == nil && (table.Holder(a.pod.Slot) != a.id || record == "" || !a.store.Intact()) {
		err = fault{errors.New("the state folder keeps being removed: see what does that, or set stateDir")}
	}
	return err
}
