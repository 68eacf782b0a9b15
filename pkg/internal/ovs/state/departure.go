package state

import (
	"encoding/binary"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// The datapath has port numbers of its own, and gives one that is freed to the next
// pod at once. So each departure needs a flush: a revalidation of what the datapath
// has cached. A DEL does that before it frees the port. If the veth has gone already, if the switch
// does not answer, or if DELs can share a flush with no ADD under way, it leaves that to the next ADD.
//
// The facts are three words in the lock file, whose space is taken when it is made. Each is the node's uptime at a departure.
const (
	lastAt      = 0  // the last
	unflushedAt = 8  // the last that wanted a flush
	flushedAt   = 16 // the last of those that has had one

	departuresSize = 24
)

// Departures is what is known of the pods that have left.
type Departures struct {
	// Last is now if one is leaving or that cannot be told, and the zero time if none has left.
	Last time.Time
	// Flushed is true if nothing that was cached for any of them can reach another pod's port.
	Flushed bool
	// Owed is true if it is on record that the next ADD must flush.
	Owed bool

	wanted  uint64 // the word at unflushedAt
	pending bool   // a pod may be leaving with no flush
}

// Departures needs the table's lock or a pod's to be held, which opens the file.
func (s *Store) Departures() (d Departures) {
	d.pending = s.heldByOthers(unflushedLock, unflushedLock)
	var words [departuresSize]byte
	if _, err := s.locks.ReadAt(words[:], 0); err != nil {
		return Departures{Last: time.Now(), pending: true}
	}
	d.wanted = order.Uint64(words[unflushedAt:])
	d.Owed = d.wanted != order.Uint64(words[flushedAt:])
	d.Flushed = !d.pending && !d.Owed
	if last, uptime := order.Uint64(words[lastAt:]), now(); s.heldByOthers(firstDeletion, lastDeletion) {
		d.Last = time.Now()
	} else if last != 0 {
		d.Last = time.Now().Add(-time.Duration(uptime - min(last, uptime)))
	}
	return d
}

// NoteDeparture records that a pod has left now, and wants a flush.
func (s *Store) NoteDeparture() { s.note(lastAt, now(), now()) }

// NoteFlush records a revalidation that began after d was read. It covers no later departure.
func (s *Store) NoteFlush(d Departures) {
	if !d.Flushed && !d.pending {
		s.note(flushedAt, d.wanted)
	}
}

// note writes words. It can fail only where they cannot be read either.
func (s *Store) note(at int64, words ...uint64) {
	if data, _ := binary.Append(nil, order, words); s.folder != nil {
		_, _ = s.locks.WriteAt(data, at)
	}
}

// IsLeaving reports whether another Store has marked the pod.
func (s *Store) IsLeaving(id model.ID) bool {
	return s.heldByOthers(deletionLock(id), deletionLock(id))
}

// burstOfDELs is how many others must be under way for it to pay to share a flush.
const burstOfDELs = 3

// ManyAreLeaving reports whether other Stores have marked so many pods.
func (s *Store) ManyAreLeaving() bool {
	return s.folder != nil && len(s.locks.HeldUpTo(burstOfDELs, firstDeletion, lastDeletion)) == burstOfDELs
}

// MarkLeaving tells repair not to put a pod back, until unmark is called or the
// process dies. The table lock must be held, so that no repair is half done.
func (s *Store) MarkLeaving(id model.ID) (unmark func()) {
	locks := s.locks
	_ = locks.Share(deletionLock(id)) // nobody holds it exclusively
	s.note(lastAt, now())
	return func() { locks.Unlock(deletionLock(id)) }
}

// LeaveFlush is for one who frees a port with no flush. The next ADD makes up for that, and no flush counts until freed is called.
func (s *Store) LeaveFlush() (freed func()) {
	locks := s.locks
	_ = locks.Share(unflushedLock) // nobody holds it exclusively
	s.NoteDeparture()
	return func() {
		s.NoteDeparture()
		locks.Unlock(unflushedLock)
	}
}
