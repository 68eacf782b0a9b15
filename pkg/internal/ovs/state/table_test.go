package state

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newStore returns a store with a repaired table of that many free slots.
func newStore(t testing.TB, slots int) *Store {
	t.Helper()
	s := Open(t.TempDir(), t.TempDir(), "br0")
	t.Cleanup(s.Close)
	table, unlock, err := s.LockTable(t.Context())
	must(t, err)
	defer unlock()
	must(t, table.Rebuild(slots, nil, false))
	must(t, table.Repaired(fingerprint))
	return s
}

// another returns a second handle on the same state, as another process would have.
func (s *Store) another(t testing.TB) *Store {
	other := &Store{dir: s.dir, reservations: s.reservations}
	t.Cleanup(other.Close)
	return other
}

func (s *Store) peek(t testing.TB) *Table {
	t.Helper()
	table, err := s.PeekTable()
	must(t, err)
	return table
}

// claim takes a slot as an ADD does.
func claim(table *Table, id model.ID, n int) (slot int, ok bool, err error) {
	if slot, ok = table.Oldest(n, func(int) bool { return true }); ok {
		err = table.Take(slot, id)
	}
	return slot, ok, err
}

func bySlot(held map[model.ID]int) map[int]model.ID {
	leases := map[int]model.ID{}
	for id, slot := range held {
		leases[slot] = id
	}
	return leases
}

const fingerprint = 0x1122334455667788

func idOf(n int) model.ID { return model.IDOf("br0", fmt.Sprint(n), "eth0") }

// The model is a queue of free slots. The table is read anew for each step, as
// each call reads it.
func TestSlotsAreReusedLeastRecentlyFreedFirst(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		size := 1 + random.IntN(12)
		s := newStore(t, size)
		var free []int
		for slot := range size {
			free = append(free, slot)
		}
		held, lastOwner := map[model.ID]int{}, make([]model.ID, size)

		for step := range 200 {
			table, id := s.peek(t), idOf(random.IntN(2*size))
			switch slot, has := held[id]; {
			case random.IntN(20) == 0:
				must(t, table.Rebuild(size, bySlot(held), false))
			case has:
				must(t, table.Release(id))
				must(t, table.Release(id))
				delete(held, id)
				free = append(free, slot)
			default:
				remembered := table.Remembers(id)
				got, ok, err := claim(table, id, size)
				if err != nil || ok != (len(free) > 0) {
					t.Fatalf("seed %d, step %d: Claim = %v, %v with %v free", seed, step, ok, err, free)
				}
				if !ok {
					break
				}
				if got != free[0] || remembered != slices.Contains(lastOwner, id) {
					t.Fatalf("seed %d, step %d: got slot %d, want %d; remembered: %t", seed, step, got, free[0], remembered)
				}
				held[id], lastOwner[got], free = got, id, free[1:]
			}
			if diff := cmp.Diff(bySlot(held), s.peek(t).Leases()); diff != "" {
				t.Fatalf("seed %d, step %d: held (-want +got):\n%s", seed, step, diff)
			}
		}
	}
}

func TestConcurrentClaimsGetDistinctSlots(t *testing.T) {
	const pods = 64
	s := newStore(t, pods)
	var all errgroup.Group
	for n := range pods {
		other := s.another(t)
		all.Go(func() error {
			table, unlock, err := other.LockTable(t.Context())
			if err != nil {
				return err
			}
			defer unlock()
			_, _, err = claim(table, idOf(n), pods)
			return err
		})
	}
	must(t, all.Wait())
	if held := s.peek(t).Leases(); len(held) != pods {
		t.Errorf("%d of %d pods hold a slot", len(held), pods)
	}
}

func TestRebuildKeepsOnlyTheGivenHolders(t *testing.T) {
	s := newStore(t, 2)
	_, _, err := claim(s.peek(t), idOf(0), 2)
	must(t, err)
	beyond := map[int]model.ID{5: idOf(1)}
	must(t, s.peek(t).Rebuild(2, beyond, false))

	table := s.peek(t)
	if diff := cmp.Diff(beyond, table.Leases()); diff != "" {
		t.Errorf("held (-want +got):\n%s", diff)
	}
	// The slot that was just taken from its holder comes last, and none past the subnet is given.
	for n, want := range []int{1, 0, -1} {
		if got, ok, err := claim(table, idOf(10+n), 2); err != nil || ok != (want >= 0) || (ok && got != want) {
			t.Errorf("claim %d = %+v, %v, %v; want slot %d", n, got, ok, err, want)
		}
	}
}

func TestRepairIsWantedUntilOneFinishes(t *testing.T) {
	s := newStore(t, 1)
	for _, step := range []struct {
		name    string
		do      func(*Table) error
		wanted  bool
		repairs uint64
	}{
		{"asking", (*Table).AskForRepair, true, 1},
		{"finishing", func(t *Table) error { return t.Repaired(fingerprint) }, false, 2},
		{"rebuilding", func(t *Table) error { return t.Rebuild(1, nil, false) }, true, 2},
	} {
		must(t, step.do(s.peek(t)))
		table := s.peek(t)
		if table.WantsRepair() != step.wanted || table.RepairedFor(fingerprint) == step.wanted || table.RepairedFor(1) || table.Repairs() != step.repairs {
			t.Errorf("after %s: wanted %v after %d repairs; want %v after %d", step.name, table.WantsRepair(), table.Repairs(), step.wanted, step.repairs)
		}
	}
}

// damaged returns data with each bit flipped, cut at each length, and changed
// in the ways that a full disk or a stray write would.
func damaged(data []byte) [][]byte {
	var all [][]byte
	for i := range data {
		all = append(all, data[:i])
		for bit := range 8 {
			flipped := bytes.Clone(data)
			flipped[i] ^= 1 << bit
			all = append(all, flipped)
		}
	}
	random := rand.New(rand.NewPCG(1, 0))
	for range 500 {
		changed := bytes.Clone(data)
		from := random.IntN(len(data))
		run := changed[from:min(len(data), from+1+random.IntN(2*cellSize))]
		switch random.IntN(3) {
		case 0:
			clear(run)
		case 1:
			copy(run, data[random.IntN(len(data)):])
		default:
			for i := range run {
				run[i] = byte(random.Uint32())
			}
		}
		all = append(all, changed)
	}
	return append(all, slices.Concat(data, data), slices.Concat(data, make([]byte, cellSize)))
}

func TestDamagedTableAsksForRepair(t *testing.T) {
	s := newStore(t, 4)
	for n := range 3 {
		_, _, err := claim(s.peek(t), idOf(n), 4)
		must(t, err)
	}
	must(t, s.peek(t).Release(idOf(1)))
	sound := s.peek(t)

	// A slot's last word says only how new the table is.
	meaning := func(data []byte) []byte {
		data = bytes.Clone(data)
		for end := 2 * cellSize; end <= len(data); end += cellSize {
			clear(data[end-8 : end])
		}
		return data
	}
	check := func(data []byte) {
		must(t, os.WriteFile(filepath.Join(s.dir, tableFile), data, 0o600))
		if s.peek(t).RepairedFor(fingerprint) && !bytes.Equal(meaning(data), meaning(sound.cells)) {
			t.Fatalf("this passes for the table:\n%x\nwhich was\n%x", data, sound.cells)
		}
	}
	for _, data := range damaged(sound.cells) {
		check(data)
	}
	c := sound.cells
	check(slices.Concat(c[:cellSize], c[2*cellSize:3*cellSize], c[cellSize:2*cellSize], c[3*cellSize:]))
}

func TestTableFromABackupCountsAsLost(t *testing.T) {
	s := newStore(t, 3)
	must(t, os.WriteFile(s.reservations, nil, 0o600))
	path := filepath.Join(s.dir, tableFile)
	for name, change := range map[string]func(*Table) error{
		"taken":   func(table *Table) error { return table.Take(1, idOf(1)) },
		"freed":   func(table *Table) error { return table.Free(0) },
		"rebuilt": func(table *Table) error { return table.Rebuild(4, nil, false) },
	} {
		must(t, s.peek(t).Rebuild(3, map[int]model.ID{0: idOf(0)}, false))
		backup, err := os.ReadFile(path)
		must(t, errors.Join(err, change(s.peek(t))))
		if !s.peek(t).Sound() {
			t.Errorf("%s: the table itself counts as lost", name)
		}
		if must(t, os.WriteFile(path, backup, 0o600)); s.peek(t).Sound() {
			t.Errorf("%s: the backup passes for the table", name)
		}
	}
}

func TestBackupIsKnownAcrossRestarts(t *testing.T) {
	s := newStore(t, 3)
	path := filepath.Join(s.dir, tableFile)
	backUp := func(changes int) []byte {
		must(t, os.WriteFile(s.reservations, nil, 0o600))
		for range changes {
			must(t, s.peek(t).Take(0, idOf(0)))
		}
		data, err := os.ReadFile(path)
		must(t, err)
		return data
	}
	wantLost := func(when string, backup []byte) {
		must(t, os.WriteFile(path, backup, 0o600))
		table, unlock, err := s.LockTable(t.Context())
		must(t, err)
		if unlock(); table.Sound() {
			t.Errorf("%s the backup passes for the table", when)
		}
		must(t, table.Rebuild(3, nil, false))
	}

	backup := backUp(1)
	must(t, errors.Join(s.peek(t).Take(1, idOf(1)), os.WriteFile(s.reservations, nil, 0o600), s.peek(t).Repaired(fingerprint)))
	wantLost("after a restart of the switch", backup)

	backup = backUp(10)
	must(t, errors.Join(os.Remove(path), os.WriteFile(s.reservations, nil, 0o600), s.peek(t).Rebuild(3, nil, false)))
	wantLost("after a reboot", backup)
}
