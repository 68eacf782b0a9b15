package admission

import (
	"encoding/binary"
	"iter"
	"math/rand/v2"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/cni/process"
	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
	"github.com/sluice-cni/sluice/pkg/internal/sys/lockfile"
)

// The queue file starts with each pool's futex. Then each slot has a note: the
// sandbox that it serves and the process group that is at work there.
const (
	notesStart = 64
	noteSize   = 64
	maxSlots   = 1 << 14
)

var order = binary.LittleEndian

// A worker is a held slot of a pool.
type worker struct {
	file lockfile.File
	pool pool
	slot int
}

func (w *worker) futex() lockfile.Futex {
	return lockfile.Futex{File: w.file, Offset: int64(w.pool) * 4}
}

// claim takes the first free slot from first up to, but not including, end.
func (w *worker) claim(first, end int) (bool, error) {
	for w.slot = first; w.slot < end; w.slot++ {
		if ok, err := w.file.TryLock(w.pool.key(slotLock, uint64(w.slot))); ok || err != nil {
			return ok, err
		}
	}
	return false, nil
}

// claimGrown is claim for a range in which hundreds of slots may be taken. The kernel walks
// all of the file's locks for each try, so the slots whose notes show a delegate are tried last.
func (w *worker) claimGrown(first, end int) (bool, error) {
	if first >= end {
		return false, nil
	}
	unused := first
	for index, note := range w.notes() {
		if index == w.indexOf(unused) && !isEmpty(note) {
			unused++
		}
	}
	if ok, err := w.claim(unused, end); ok || err != nil {
		return ok, err
	}
	return w.claim(first, min(unused, end))
}

func (w *worker) indexOf(slot int) int { return slot*2 + int(w.pool) }
func (w *worker) noteIndex() int       { return w.indexOf(w.slot) }

// notes yields the notes of both pools with their indexes. Each is valid until the next.
func (w *worker) notes() iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		page := make([]byte, 64*noteSize)
		for index, size := 0, len(page); size == len(page) && index < 2*maxSlots; {
			size, _ = w.file.ReadAt(page, int64(notesStart+index*noteSize))
			for note := range slices.Chunk(page[:size/noteSize*noteSize], noteSize) {
				if !yield(index, note) {
					return
				}
				index++
			}
		}
	}
}

// killOrphans ends what killed calls left running in this slot or this sandbox.
// We hold the locks on both, so the writer of any such note is dead.
func (w *worker) killOrphans(keys sandboxKeys) {
	for index, note := range w.notes() {
		theirs, group, ok := decodeNote(note)
		if ok && (index == w.noteIndex() || keys.overlaps(theirs)) {
			group.End()
			if index == w.noteIndex() {
				w.note(keys, process.Group{})
			}
		}
	}
}

// note may fail, as on a full disk. The call goes on, and its delegate still
// dies with it; only that delegate's children would be missed.
func (w *worker) note(keys sandboxKeys, g process.Group) {
	_, _ = w.file.WriteAt(encodeNote(keys, g), int64(notesStart+w.noteIndex()*noteSize))
}

// A note ends in a checksum. Other slots' notes change as we read them, and an
// old note's sandbox with a new one's group would have us kill a live delegate.
func encodeNote(keys sandboxKeys, g process.Group) []byte {
	note := make([]byte, 0, noteSize)
	if g == (process.Group{}) {
		return note[:noteSize]
	}
	for _, word := range []uint64{uint64(keys.container), uint64(keys.netns), g.PIDSpace, g.Token, g.Since, g.Until} {
		note = order.AppendUint64(note, word)
	}
	note = order.AppendUint32(order.AppendUint32(note, uint32(g.ID)), uint32(g.Session))
	return order.AppendUint64(note, digest.Of(string(note)))
}

func isEmpty(note []byte) bool { return order.Uint64(note[56:]) == 0 }

func decodeNote(note []byte) (sandboxKeys, process.Group, bool) {
	word := func(i int) uint64 { return order.Uint64(note[8*i:]) }
	group := process.Group{
		PIDSpace: word(2), Token: word(3), Since: word(4), Until: word(5),
		ID: int32(order.Uint32(note[48:])), Session: int32(order.Uint32(note[52:])),
	}
	return sandboxKeys{lockfile.Key(word(0)), lockfile.Key(word(1))}, group, !isEmpty(note) && word(7) == digest.Of(string(note[:56]))
}

func (w *worker) release() {
	w.file.Unlock(w.pool.key(slotLock, uint64(w.slot)))
	if w.isHeld(w.pool.head()) || (w.pool == deletePool && w.isHeld(w.pool.key(overflowGate, 0))) {
		w.futex().Wake(rand.Uint32())
	}
	w.file.Release()
}

func (w *worker) isHeld(k lockfile.Key) bool {
	_, held := w.file.Held(k, k)
	return held
}
