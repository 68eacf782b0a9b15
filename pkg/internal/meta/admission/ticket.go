package admission

import (
	"io"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/sys/lockfile"
	"github.com/sluice-cni/sluice/pkg/timing"
)

// A State is how far a call has come.
type State = string

// The states of a call, in order.
const (
	Locking State = "locking" // behind another call in its sandbox
	Pacing  State = "pacing"  // held while other pods start
	Queued  State = "queued"  // waiting for a worker
	Running State = "running"
)

// A Call is an ADD, DEL or CHECK that is under way, or a container that is held. Long names are cut short.
type Call struct {
	Command      string
	State        State
	Class        string
	PodNamespace string
	PodName      string
	ContainerID  string
	Container    string // the name of one that is held
	Started      time.Time
	Since        time.Time     // when it reached State
	Held         time.Duration // by pacing, before that
	Workers      int           // the size that it found its pool to have, short of growth into an idle CPU; 0 if it has not looked
}

// The ticket file is a table of entries, each of which counts only while the lock with
// its index is held. An entry has its holder's futex, two sandbox keys, two times, the
// texts, the pool's size, which line it is held in, the milliseconds that it has been held, and its container's name.
const (
	entrySize     = 512
	workersOffset = 456
	lineOffset    = 460
	heldOffset    = 461
	nameOffset    = 465
	maxTickets    = 1 << 16
)

// configuredWith is the lock that is shared by the calls whose pool has that size.
func configuredWith(workers int) lockfile.Key { return 1<<32 + lockfile.Key(workers) }

type entry struct {
	Call
	index int
	keys  sandboxKeys
	// forTurn is true if it is held for its pod's turn, and false if for its sandbox.
	forTurn bool
}

// A ticket shows a call to the others and to sluicectl. Fairness and exclusion
// don't depend on it, so a call that cannot get one goes on with a nil ticket.
type ticket struct {
	entry
	file    lockfile.File
	workers int
	written bool // false on a full disk
	reached func(State)
}

func takeTicket(r Request, keys sandboxKeys) *ticket {
	f, err := lockfile.Open(filepath.Join(r.RunDir, ticketFile))
	if err != nil {
		return nil
	}
	// Probing an ever wider range finds a free entry in a few tries, and keeps the
	// table within a small multiple of the most calls there ever were at once.
	for width := 4; width <= maxTickets; width += width / 4 {
		index := rand.IntN(width)
		if ok, _ := f.TryLock(lockfile.Key(index)); !ok {
			continue
		}
		_ = f.Share(configuredWith(r.Workers))
		c := r.Call
		t := &ticket{file: f, workers: r.Workers, reached: r.Reached, entry: entry{
			index: index, keys: keys,
			Call: Call{
				Command: c.Command, Class: r.Class.String(), Started: time.Now(),
				PodNamespace: c.Pod.Namespace, PodName: c.Pod.Name, ContainerID: c.ContainerID,
			},
		}}
		if r.Pacing != nil {
			t.Container = r.Pacing.Pod.Container
		}
		return t
	}
	f.Release()
	return nil
}

func (t *ticket) set(state State) {
	if t != nil && t.State != state {
		t.State, t.Since = state, time.Now()
		_, err := t.file.WriteAt(t.encode(), int64(t.index)*entrySize)
		if t.written = err == nil; t.reached != nil {
			t.reached(state)
		}
	}
}

// setHeld sets the state Pacing anew.
func (t *ticket) setHeld(forTurn bool) {
	if t != nil {
		t.State, t.forTurn = "", forTurn
		t.set(Pacing)
	}
}

// othersHeldSince returns when each of the other calls like it came to its line.
func (t *ticket) othersHeldSince() (arrivals []time.Time) {
	for _, e := range t.others(func(e entry) bool { return e.State == Pacing && e.Command == t.Command && e.forTurn == t.forTurn }) {
		arrivals = append(arrivals, e.Since)
	}
	return arrivals
}

// setWorkers writes only its own field, since a DEL may be writing the futex.
func (t *ticket) setWorkers(workers int) {
	if t != nil && t.Workers != workers {
		t.Workers = workers
		_, _ = t.file.WriteAt(order.AppendUint32(nil, uint32(workers)), int64(t.index)*entrySize+workersOffset)
	}
}

func (t *ticket) release() {
	if t != nil {
		t.set("")
		t.file.Release()
	}
}

// largestPool returns the largest "workers" of the calls under way. Without it
// a head with a small one would keep others from the workers that they may use.
func (t *ticket) largestPool() int {
	if t == nil {
		return 0
	}
	largest := configuredWith(t.workers)
	for {
		larger, ok := t.file.Held(largest+1, configuredWith(maxSlots))
		if !ok || larger <= largest {
			return int(largest - configuredWith(0))
		}
		largest = larger
	}
}

// others returns the other calls under way that keep accepts, as far as they can be read.
func (t *ticket) others(keep func(entry) bool) []entry {
	if t == nil {
		return nil
	}
	live, _ := entries(t.file, keep)
	return live
}

func (e *entry) texts() []*string {
	return []*string{&e.Command, &e.State, &e.Class, &e.PodNamespace, &e.ContainerID, &e.PodName}
}

var textWidths = []int{8, 8, 16, 64, 64, 256}

func (e *entry) encode() []byte {
	b := make([]byte, 8, entrySize)
	for _, word := range []uint64{uint64(e.keys.container), uint64(e.keys.netns), uint64(e.Started.UnixNano()), uint64(e.Since.UnixNano())} {
		b = order.AppendUint64(b, word)
	}
	for i, text := range e.texts() {
		copy(b[len(b):len(b)+textWidths[i]], *text)
		b = b[:len(b)+textWidths[i]]
	}
	b = order.AppendUint32(b, uint32(e.Workers))[:entrySize]
	order.PutUint32(b[heldOffset:], uint32(e.Held.Milliseconds()))
	if copy(b[nameOffset:], e.Container); e.forTurn {
		b[lineOffset] = 1
	}
	return b
}

func decodeEntry(index int, b []byte) entry {
	e := entry{index: index}
	e.keys = sandboxKeys{lockfile.Key(order.Uint64(b[8:])), lockfile.Key(order.Uint64(b[16:]))}
	e.Started, e.Since = time.Unix(0, int64(order.Uint64(b[24:]))), time.Unix(0, int64(order.Uint64(b[32:])))
	e.Workers = int(min(order.Uint32(b[workersOffset:]), maxSlots))
	e.forTurn, e.Container = b[lineOffset] == 1, strings.TrimRight(string(b[nameOffset:entrySize]), "\x00")
	e.Held = time.Duration(order.Uint32(b[heldOffset:])) * time.Millisecond
	b = b[40:]
	for i, text := range e.texts() {
		*text, b = strings.TrimRight(string(b[:textWidths[i]]), "\x00"), b[textWidths[i]:]
	}
	return e
}

// entries returns the live entries, other than f's own, that keep accepts.
func entries(f lockfile.File, keep func(entry) bool) ([]entry, error) {
	table, err := io.ReadAll(io.NewSectionReader(f, 0, maxTickets*entrySize))
	var live []entry
	for index := range len(table) / entrySize {
		e := decodeEntry(index, table[index*entrySize:])
		if !slices.Contains([]string{cni.Add, cni.Del, cni.Check, timing.Start}, e.Command) || e.State == "" || !keep(e) {
			continue
		}
		if _, held := f.Held(lockfile.Key(index), lockfile.Key(index)); held {
			live = append(live, e)
		}
	}
	return live, err
}
