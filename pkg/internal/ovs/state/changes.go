package state

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/sys/lockfile"
)

// A table from a backup is whole, and would give away the addresses of pods that it has not heard of. So each
// change of a slot has a number, which the reservations file gets too, and a table that lacks the last counts as
// lost. It is then rebuilt from the ports. The table is written first and read last, so that this needs no lock.

const changesOffset = 8

// changes returns the number of the last, or 0 if that is not known.
func (s *Store) changes() uint64 {
	var word [8]byte
	if f, err := lockfile.OpenToRead(s.reservations); err == nil {
		_, _ = f.ReadAt(word[:], changesOffset)
		_ = f.Close()
	}
	return order.Uint64(word[:])
}

// noteChange makes no file: where there is none, the switch has stopped, and its next start brings a repair.
func (s *Store) noteChange(number uint64) {
	if f, err := os.OpenFile(s.reservations, os.O_WRONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0); err == nil {
		_, _ = f.WriteAt(order.AppendUint64(nil, number), changesOffset)
		_ = f.Close()
	}
}

func (t *Table) changes() (last uint64) {
	for slot := range t.Size() {
		last = max(last, order.Uint64(t.fourthWord(slot+1)))
	}
	return last
}

// isFromEarlierBoot finds a backup whose numbers are higher than today's. It needs the table lock. A kill may leave a table one ahead.
func (t *Table) isFromEarlierBoot() bool {
	last := t.store.changes()
	return last != 0 && t.changes() > last+1
}

func (t *Table) fourthWord(i int) []byte { return t.cells[i*cellSize+24:] }

// writeSlot changes one.
func (t *Table) writeSlot(slot int, owner, freed uint64) error {
	number := t.changes() + 1
	order.PutUint64(t.fourthWord(slot+1), number)
	err := t.write(slot+1, owner, freed)
	if err == nil {
		t.store.noteChange(number)
	}
	return err
}
