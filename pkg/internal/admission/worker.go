package admission

import (
	"encoding/binary"
	"io"
	"math/rand/v2"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/lockfile"
	"github.com/sluice-cni/sluice/pkg/internal/process"
)

// The queue file starts with each pool's bell. Then each slot has a note: the
// sandbox that it serves and the process group that is at work there.
const (
	notesStart = 64
	noteSize   = 48
	maxSlots   = 1 << 14
)

var order = binary.LittleEndian

// A worker is a held slot of a pool.
type worker struct {
	file lockfile.File
	pool pool
	slot int
}

func (w *worker) bell() lockfile.Bell { return lockfile.Bell{File: w.file, Offset: int64(w.pool) * 4} }

// claim takes the first free slot from first up to, but not including, end.
func (w *worker) claim(first, end int) (bool, error) {
	for w.slot = first; w.slot < end; w.slot++ {
		if ok, err := w.file.TryLock(w.pool.key(slotLock, uint64(w.slot))); ok || err != nil {
			return ok, err
		}
	}
	return false, nil
}

func (w *worker) noteIndex() int { return w.slot*2 + int(w.pool) }

// takeOver ends what killed calls left running in this slot or this sandbox.
// We hold the locks on both, so the writer of any such note is dead.
func (w *worker) takeOver(keys sandboxKeys) {
	notes, _ := io.ReadAll(io.NewSectionReader(w.file, notesStart, 2*maxSlots*noteSize))
	index := 0
	for note := range slices.Chunk(notes[:len(notes)/noteSize*noteSize], noteSize) {
		theirs := sandboxKeys{lockfile.Key(order.Uint64(note)), lockfile.Key(order.Uint64(note[8:]))}
		if index == w.noteIndex() || keys.overlaps(theirs) {
			process.Group{
				Realm: order.Uint64(note[16:]), Token: order.Uint64(note[24:]), Since: order.Uint64(note[32:]),
				ID: int32(order.Uint32(note[40:])), Session: int32(order.Uint32(note[44:])),
			}.End()
		}
		index++
	}
	w.note(keys, process.Group{})
}

// note may fail, as on a full disk. The call goes on, and its delegate still
// dies with it; only that delegate's children would be missed.
func (w *worker) note(keys sandboxKeys, g process.Group) {
	note := make([]byte, 0, noteSize)
	for _, word := range []uint64{uint64(keys.container), uint64(keys.netns), g.Realm, g.Token, g.Since} {
		note = order.AppendUint64(note, word)
	}
	note = order.AppendUint32(order.AppendUint32(note, uint32(g.ID)), uint32(g.Session))
	_, _ = w.file.WriteAt(note, int64(notesStart+w.noteIndex()*noteSize))
}

func (w *worker) release() {
	w.file.Unlock(w.pool.key(slotLock, uint64(w.slot)))
	if _, waiting := w.file.Held(w.pool.head(), w.pool.head()); waiting {
		w.bell().Ring(rand.Uint32())
	}
	w.file.Release()
}
