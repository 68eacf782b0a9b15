package state

import (
	"context"
	"encoding/binary"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/sys/lockfile"
)

// MaxSlots is the most pods on one bridge, however large its subnets.
const MaxSlots = 4096

// The table file is a header and then a cell for each slot. Cells are written in
// place, one at a time: that is safe from a kill, and needs no free space.
//
//	header: number of slots, repairs so far <<1 | repair wanted
//	slot:   last owner's ID, 0 while held or else when it was freed, counted from boot
//
// Each has those two words and a check word. The header's fourth is the config's fingerprint.
const cellSize = 32

var order = binary.LittleEndian

// A Table is the slots as they were read.
type Table struct {
	store *Store
	cells []byte // nil if the file is missing or damaged
}

// LockTable reads the table under its lock. ADD and DEL hold that for a few
// system calls, and only repair holds it while waiting.
func (s *Store) LockTable(ctx context.Context) (t *Table, unlock func(), err error) {
	if err := s.lock(ctx, tableLock); err != nil {
		return nil, nil, err
	}
	return s.PeekTable(), func() { s.locks.Unlock(tableLock) }, nil
}

// PeekTable reads the table without its lock, only to be looked at.
func (s *Store) PeekTable() *Table {
	data, _ := readPlain(filepath.Join(s.dir, tableFile))
	t := &Table{store: s, cells: data}
	if len(data) < cellSize || len(data)%cellSize != 0 || order.Uint64(data) != uint64(t.Size()) {
		return &Table{store: s}
	}
	for i := range len(data) / cellSize {
		if a, b := t.cell(i); order.Uint64(data[i*cellSize+16:]) != check(i, a, b) {
			return &Table{store: s}
		}
	}
	return t
}

func check(i int, a, b uint64) uint64 {
	return (a*0x9e3779b97f4a7c15 + b*0xc2b2ae3d27d4eb4f) ^ uint64(i+1)
}

func (t *Table) cell(i int) (a, b uint64) {
	return order.Uint64(t.cells[i*cellSize:]), order.Uint64(t.cells[i*cellSize+8:])
}

func (t *Table) set(i int, a, b uint64) []byte {
	cell := t.cells[i*cellSize:][:cellSize]
	order.AppendUint64(order.AppendUint64(order.AppendUint64(cell[:0], a), b), check(i, a, b))
	return cell
}

func (t *Table) write(i int, a, b uint64) error {
	f, err := lockfile.Open(filepath.Join(t.store.dir, tableFile))
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	_, err = f.WriteAt(t.set(i, a, b), int64(i*cellSize))
	return err
}

// Sound reports whether the file was there and undamaged. If not, the table is
// empty, and only Rebuild changes it.
func (t *Table) Sound() bool { return t.cells != nil }

// Size returns the number of slots.
func (t *Table) Size() int { return max(0, len(t.cells)/cellSize-1) }

func (t *Table) header() uint64 {
	if !t.Sound() {
		return 1
	}
	_, word := t.cell(0)
	return word
}

// Repairs counts the repairs that have finished since the table was made.
func (t *Table) Repairs() uint64 { return t.header() >> 1 }

// WantsRepair reports whether the table is unsound, or a repair was asked for
// or left unfinished.
func (t *Table) WantsRepair() bool { return t.header()&1 == 1 }

// AskForRepair makes the next ADD, or the agent, repair the bridge.
func (t *Table) AskForRepair() error {
	if t.WantsRepair() {
		return nil
	}
	return t.write(0, uint64(t.Size()), t.header()|1)
}

// CancelRepair takes back an AskForRepair on a table that had wanted none.
func (t *Table) CancelRepair() error { return t.write(0, uint64(t.Size()), t.header()&^1) }

// Repaired records that a repair for the config with that fingerprint has finished.
func (t *Table) Repaired(fingerprint uint64) error {
	order.PutUint64(t.cells[24:], fingerprint)
	return t.write(0, uint64(t.Size()), (t.Repairs()+1)<<1)
}

// RepairedFor reports whether the last repair was for that config, and no other is wanted.
func (t *Table) RepairedFor(fingerprint uint64) bool {
	return !t.WantsRepair() && order.Uint64(t.cells[24:]) == fingerprint
}

// Held returns each holder's slot.
func (t *Table) Held() map[model.ID]int {
	held := map[model.ID]int{}
	for slot := range t.Size() {
		if owner, freed := t.cell(slot + 1); owner != 0 && freed == 0 {
			held[model.ID(owner)] = slot
		}
	}
	return held
}

// SlotOf returns the slot that a pod holds.
func (t *Table) SlotOf(id model.ID) (int, bool) {
	for slot := range t.Size() {
		if owner, freed := t.cell(slot + 1); model.ID(owner) == id && freed == 0 {
			return slot, true
		}
	}
	return 0, false
}

// A Claim is a newly taken slot.
type Claim struct {
	Slot      int
	Returning bool // the same attachment held one before
}

// Claim takes the least recently freed of the first n slots; one never used
// counts as the oldest. It reports false if all are held.
func (t *Table) Claim(id model.ID, n int) (Claim, bool, error) {
	c := Claim{Slot: -1}
	var oldest uint64
	for slot := range min(n, t.Size()) {
		owner, freed := t.cell(slot + 1)
		if owner != 0 && freed == 0 {
			continue
		}
		if c.Slot < 0 || freed < oldest {
			c.Slot, oldest = slot, freed
		}
		c.Returning = c.Returning || model.ID(owner) == id
	}
	if c.Slot < 0 {
		return c, false, nil
	}
	return c, true, t.write(c.Slot+1, uint64(id), 0)
}

// Release frees a pod's slot, if it has one.
func (t *Table) Release(id model.ID) error {
	slot, ok := t.SlotOf(id)
	if !ok {
		return nil
	}
	return t.write(slot+1, uint64(id), now())
}

// Rebuild replaces the table with one of at least n slots, in which only the
// given ones are held. It is left wanting repair, until [Table.Repaired].
func (t *Table) Rebuild(n int, held map[model.ID]int) error {
	for _, slot := range held {
		n = max(n, slot+1)
	}
	next := &Table{store: t.store, cells: make([]byte, (n+1)*cellSize)}
	next.set(0, uint64(n), t.header()|1)
	for slot := range n {
		var owner, freed uint64
		if slot < t.Size() {
			owner, freed = t.cell(slot + 1)
		}
		// A time in the future is from before a reboot.
		if owner != 0 && (freed == 0 || freed > now()) {
			freed = now()
		}
		next.set(slot+1, owner, freed)
	}
	for id, slot := range held {
		next.set(slot+1, uint64(id), 0)
	}
	t.cells = next.cells
	return replace(filepath.Join(t.store.dir, tableFile), t.cells)
}

func replace(path string, data []byte) error {
	if err := writePlain(path+".new", data); err != nil {
		return err
	}
	if info, err := os.Lstat(path); err == nil && info.IsDir() {
		_ = os.RemoveAll(path)
	}
	return os.Rename(path+".new", path)
}

func now() uint64 {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &t)
	return uint64(t.Nano())
}
