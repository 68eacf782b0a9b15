package admission

import (
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/sys/lockfile"
)

// A State is how far a call has come.
type State = string

// The states of a call, in order.
const (
	Locking State = "locking" // behind another call in its sandbox
	Queued  State = "queued"  // waiting for a worker
	Running State = "running"
)

// A Call is an ADD, DEL or CHECK that is under way. Long names are cut short.
type Call struct {
	Command      string
	State        State
	Class        string
	PodNamespace string
	PodName      string
	ContainerID  string
	Started      time.Time
	Since        time.Time // when it reached State
}

// The ticket file is a table of entries, each of which counts only while the
// lock with its index is held. An entry starts with its holder's futex.
const (
	entrySize  = 512
	maxTickets = 1 << 16
	sizeLocks  = lockfile.Key(1 << 32) // plus a pool size: shared by the calls configured with it
)

type entry struct {
	Call
	index int
	keys  sandboxKeys
}

// A ticket shows a call to the others and to sluicectl. Fairness and exclusion
// don't depend on it, so a call that cannot get one goes on with a nil ticket.
type ticket struct {
	entry
	file    lockfile.File
	workers int
	written bool // false on a full disk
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
		_ = f.Share(sizeLocks + lockfile.Key(r.Workers))
		c := r.Call
		return &ticket{file: f, workers: r.Workers, entry: entry{
			index: index, keys: keys,
			Call: Call{
				Command: c.Command, Class: r.Class.String(), Started: time.Now(),
				PodNamespace: c.Pod.Namespace, PodName: c.Pod.Name, ContainerID: c.ContainerID,
			},
		}}
	}
	f.Release()
	return nil
}

func (t *ticket) set(state State) {
	if t != nil {
		t.State, t.Since = state, time.Now()
		_, err := t.file.WriteAt(t.encode(), int64(t.index)*entrySize)
		t.written = err == nil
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
	largest := sizeLocks + lockfile.Key(t.workers)
	for {
		larger, ok := t.file.Held(largest+1, sizeLocks+maxSlots)
		if !ok || larger <= largest {
			return int(largest - sizeLocks)
		}
		largest = larger
	}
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
	return b[:entrySize]
}

func decodeEntry(index int, b []byte) entry {
	e := entry{index: index}
	e.keys = sandboxKeys{lockfile.Key(order.Uint64(b[8:])), lockfile.Key(order.Uint64(b[16:]))}
	e.Started, e.Since = time.Unix(0, int64(order.Uint64(b[24:]))), time.Unix(0, int64(order.Uint64(b[32:])))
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
		if !slices.Contains([]string{cni.Add, cni.Del, cni.Check}, e.Command) || e.State == "" || !keep(e) {
			continue
		}
		if _, held := f.Held(lockfile.Key(index), lockfile.Key(index)); held {
			live = append(live, e)
		}
	}
	return live, err
}

// Calls lists the calls under way, oldest first. It takes no lock and writes nothing.
func Calls(runDir string) ([]Call, error) {
	f, err := lockfile.OpenToRead(filepath.Join(runDir, ticketFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer f.Release()
	live, err := entries(f, func(entry) bool { return true })
	calls := make([]Call, len(live))
	for i, e := range live {
		calls[i] = e.Call
	}
	slices.SortFunc(calls, func(a, b Call) int { return a.Started.Compare(b.Started) })
	return calls, err
}
