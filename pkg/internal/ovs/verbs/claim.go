package verbs

import (
	"cmp"
	"errors"
	"slices"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/ipam"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
)

// A shortage is an error that a pod which vanished without a DEL could be the cause of.
type shortage struct{ error }

func (s shortage) Unwrap() error { return s.error }

// A lease is an ADD that has its slot and addresses.
type lease struct {
	addition
	pod    model.Pod
	given  ipam.Allocation // by an IPAM plugin
	before links.Routing   // what the pod has from other networks
	past   past

	gateway   links.Gateway
	gatewayAt uint64 // the count of repairs when that was looked up
}

// A past is what the table knew when a slot was taken.
type past struct {
	leases    int  // that the node had
	returning bool // the same attachment had a port before
	reused    bool // its addresses had an owner
	lately    bool // a pod that has just left may have had its addresses or its MAC
}

// claim gives the pod its slot and addresses, and stores its record. If it fails, the pod has none of them.
func (a addition) claim() (l lease, err error) {
	a.stopwatch.begin(stepAddress)
	l.addition = a
	if l.before, err = a.sandbox.Routing(); err != nil {
		return l, err
	}
	if a.Config.IPAM != "" {
		err = a.orRepair(func() (err error) {
			l.given, err = a.allocate()
			return a.orFault(err)
		})
	}
	if err == nil {
		err = a.orRepair(func() error { return a.orFault(l.takeSlot()) })
	}
	if err == nil {
		return l, nil
	}
	if table, _ := a.Store.PeekTable(); a.Config.IPAM != "" || table.Holds(a.id) {
		err = a.undo(err, beforeSwitch)
	}
	return l, err
}

// allocate asks the IPAM plugin.
func (a addition) allocate() (ipam.Allocation, error) {
	a.stopwatch.begin(stepAddress)
	given, err := a.Caller.Plugin.Allocate(a.Ctx, a.req.Version)
	if err != nil {
		return given, shortage{err}
	}
	if err := a.asked.addresses.Unmet(given.Addresses); err != nil {
		return given, cni.Errorf(types.ErrInvalidNetworkConfig, "%w, which IPAM plugin %q gave: use a plugin that takes requests, such as host-local", err, a.Config.IPAM)
	}
	return given, nil
}

// orFault makes a shortage a fault, if a repair may end it.
func (a addition) orFault(err error) error {
	if _, ok := errors.AsType[shortage](err); ok && a.repairMayFreeOne() {
		return fault{err}
	}
	return err
}

// repairMayFreeOne reports whether a pod may have vanished without a DEL, or a repair has just freed a slot.
func (a addition) repairMayFreeOne() bool {
	table, err := a.Store.PeekTable()
	if err != nil || table.WantsRepair() || table.Repairs() != *a.repairs {
		return true
	}
	for _, id := range table.Leases() {
		if links.IsGone(id.Name()) {
			return true
		}
	}
	return false
}

// withTable runs f under the table lock, if the bridge is set up for this ADD's config.
func (a addition) withTable(f func(*state.Table) error) error {
	a.stopwatch.begin(stepAddress)
	table, unlock, err := a.Store.LockTable(a.Ctx)
	if err != nil {
		return err
	}
	defer unlock()
	*a.repairs = table.Repairs()
	if err := a.checkConfig(table); err != nil {
		return err
	}
	if a.Fingerprint == a.Caller.Fingerprint {
		a.Store.NoteADD(state.UptimeAt(a.Caller.Began))
	}
	if err = f(table); err != nil && !a.Store.Intact() {
		return fault{err}
	}
	return err
}

// orRepair is that of an addition. The repair may have been for a lost state folder, so it then claims the slot anew.
func (l lease) orRepair(step func() error) error {
	again := false
	return l.addition.orRepair(func() error {
		if again {
			if err := l.keep(l.pod); err != nil {
				return err
			}
		}
		again = true
		return step()
	})
}

// keep stores the pod's record anew.
func (a addition) keep(pod model.Pod) error {
	return a.withTable(func(table *state.Table) error { return a.keepSlot(table, pod) })
}

// keepSlot makes the table and the record say what this ADD has taken, as they may not after the state folder was lost.
func (a addition) keepSlot(table *state.Table, pod model.Pod) error {
	if holder := table.Holder(pod.Slot); holder != 0 && holder != a.id {
		return cni.Errorf(types.ErrTryAgainLater, "the state folder was lost, and the pod at %s has taken this one's slot: try again", holder.Name())
	}
	if pod.Slot >= table.Size() || slices.ContainsFunc(pod.Addresses, func(address model.Address) bool { return !a.Subnets().Keep(address) }) {
		return errConfigChanged
	}
	slots := []int{pod.Slot}
	for _, addr := range pod.Addrs() {
		if slot, ok := a.Subnets().SlotOf(addr); ok {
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
	return a.Store.WritePod(a.id, state.Encode(a.id, pod))
}

// confirm comes once the port is in OVSDB. If the state folder is lost after
// this, it is rebuilt with the pod in it. It takes no lock, so it waits for no repair.
func (l lease) confirm() error {
	table, tableErr := l.Store.PeekTable()
	record, err := l.Store.PodText(l.id)
	if err = cmp.Or(tableErr, err); err == nil && (table.Holder(l.pod.Slot) != l.id || record == "" || !l.Store.Intact()) {
		err = fault{errors.New("the state folder keeps being removed: see what does that, or set stateDir")}
	}
	return err
}
