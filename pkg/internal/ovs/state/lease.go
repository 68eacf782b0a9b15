package state

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// someone stands for a last owner who is not known. It is no pod's ID.
const someone = 1

// Holder returns the pod that holds a slot, or 0.
func (t *Table) Holder(slot int) model.ID {
	if slot >= t.Size() {
		return 0
	}
	if owner, freed := t.cell(slot + 1); freed == 0 {
		return model.ID(owner)
	}
	return 0
}

// Leases returns the holder of each slot that has one. A pod holds one slot, and
// more if it asked for addresses that belong to others.
func (t *Table) Leases() map[int]model.ID {
	leases := map[int]model.ID{}
	for slot := range t.Size() {
		if id := t.Holder(slot); id != 0 {
			leases[slot] = id
		}
	}
	return leases
}

// Used counts the slots that have a holder.
func (t *Table) Used() (used int) {
	for slot := range t.Size() {
		if t.Holder(slot) != 0 {
			used++
		}
	}
	return used
}

// Holds reports whether a pod holds any slot.
func (t *Table) Holds(id model.ID) bool {
	for slot := range t.Size() {
		if t.Holder(slot) == id {
			return true
		}
	}
	return false
}

// Remembers reports whether a pod holds any slot, or was the last to.
func (t *Table) Remembers(id model.ID) bool {
	for slot := range t.Size() {
		if owner, _ := t.cell(slot + 1); model.ID(owner) == id {
			return true
		}
	}
	return false
}

// WasUsed reports whether a slot may have had an owner.
func (t *Table) WasUsed(slot int) bool {
	owner, _ := t.cell(slot + 1)
	return owner != 0
}

// MayBeFreedWithin reports whether a free slot may have had an owner within that time.
func (t *Table) MayBeFreedWithin(slot int, age time.Duration) bool {
	owner, freed := t.cell(slot + 1)
	return owner == someone || (owner != 0 && freed+uint64(age) > now())
}

// Changed returns the pods that have taken or freed a slot since an earlier table was read.
func (t *Table) Changed(earlier *Table) map[model.ID]bool {
	changed := map[model.ID]bool{}
	for slot := range min(t.Size(), earlier.Size()) {
		owner, freed := t.cell(slot + 1)
		if was, wasFreed := earlier.cell(slot + 1); was != owner || wasFreed != freed {
			changed[model.ID(owner)], changed[model.ID(was)] = true, true
		}
	}
	delete(changed, 0)
	return changed
}

// Oldest returns the least recently freed of the first n slots that are allowed.
// One that was never used counts as the oldest. It reports false if all are held.
func (t *Table) Oldest(n int, allowed func(slot int) bool) (int, bool) {
	best, oldest := -1, uint64(0)
	for slot := range min(n, t.Size()) {
		if _, freed := t.cell(slot + 1); t.Holder(slot) == 0 && (best < 0 || freed < oldest) && allowed(slot) {
			best, oldest = slot, freed
		}
	}
	return best, best >= 0
}

// Take gives a slot to a pod.
func (t *Table) Take(slot int, id model.ID) error { return t.writeSlot(slot, uint64(id), 0) }

// Free frees a slot.
func (t *Table) Free(slot int) error {
	owner, _ := t.cell(slot + 1)
	return t.writeSlot(slot, owner, now())
}

// Release frees a pod's slots, if it has any.
func (t *Table) Release(id model.ID) error {
	for slot := range t.Size() {
		if t.Holder(slot) == id {
			if err := t.Free(slot); err != nil {
				return err
			}
		}
	}
	return nil
}

// Rebuild replaces the table with one of at least n slots, in which only the
// given ones are held. With allUsed, every slot counts as having had an owner.
// The table is left wanting repair, until [Table.Repaired].
func (t *Table) Rebuild(n int, leases map[int]model.ID, allUsed bool) error {
	for slot := range leases {
		n = max(n, slot+1)
	}
	next := &Table{store: t.store, cells: make([]byte, (n+1)*cellSize)}
	next.set(0, uint64(n), t.header()|1)
	for slot := range n {
		var owner, freed uint64
		if slot < t.Size() {
			owner, freed = t.cell(slot + 1)
		}
		switch {
		case leases[slot] != 0:
			owner, freed = uint64(leases[slot]), 0
		case owner == 0 && allUsed:
			owner, freed = someone, 1
		case owner != 0 && (freed == 0 || freed > now()): // a time in the future is from before a reboot
			freed = now()
		}
		next.set(slot+1, owner, freed)
	}
	number := max(t.changes(), t.store.changes()) + 1
	if n > 0 {
		order.PutUint64(next.fourthWord(1), number)
	}
	if err := t.store.replace(tableFile, next.cells); err != nil {
		return err
	}
	t.store.noteChange(next.changes())
	t.cells = next.cells
	return nil
}

// now is the time since the node started, which no setting of the clock changes.
func now() uint64 {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &t)
	return uint64(t.Nano())
}

// UptimeAt returns how long the node had been up at a recent time.
func UptimeAt(t time.Time) time.Duration { return time.Duration(now()) - time.Since(t) }
