package state

import "encoding/binary"

// The table file is a header and then a cell for each slot. Cells are written in
// place, one at a time: that is safe from a kill, and needs no free space.
//
//	header: number of slots, repairs so far <<1 | repair wanted
//	slot:   last owner's ID, 0 while held or else when it was freed, counted from boot
//
// Each has those two words and a check word. The header's fourth is the config's fingerprint.
// A slot's is the number of its last change: see changes.go.
const cellSize = 32

var order = binary.LittleEndian

// A Table is the slots as they were read.
type Table struct {
	store *Store
	cells []byte // nil if the file is missing, damaged or out of date
}

// PeekTable reads the table without its lock, only to be looked at.
func (s *Store) PeekTable() (*Table, error) {
	changes := s.changes()
	data, err := s.read(tableFile)
	t := &Table{store: s, cells: data}
	if len(data) < cellSize || len(data)%cellSize != 0 || order.Uint64(data) != uint64(t.Size()) {
		return &Table{store: s}, err
	}
	for i := range len(data) / cellSize {
		if a, b := t.cell(i); order.Uint64(data[i*cellSize+16:]) != check(i, a, b) {
			return &Table{store: s}, err
		}
	}
	if t.changes() < changes {
		return &Table{store: s}, err
	}
	return t, err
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
	return t.store.writeAt(tableFile, t.set(i, a, b), i*cellSize)
}

// Sound reports whether the file was there, undamaged and up to date. If not, the table is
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

// Repaired records that a repair for the config with that fingerprint has finished.
func (t *Table) Repaired(fingerprint uint64) error {
	t.store.noteChange(t.changes()) // a restart of the switch may have taken the number along
	order.PutUint64(t.cells[24:], fingerprint)
	return t.write(0, uint64(t.Size()), (t.Repairs()+1)<<1)
}

// IsFor reports whether the last repair was for the config with that fingerprint.
func (t *Table) IsFor(fingerprint uint64) bool {
	return t.Sound() && order.Uint64(t.cells[24:]) == fingerprint
}

// RepairedFor is [Table.IsFor] if no other repair is wanted.
func (t *Table) RepairedFor(fingerprint uint64) bool { return !t.WantsRepair() && t.IsFor(fingerprint) }
