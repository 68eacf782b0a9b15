package state

import (
	"encoding/binary"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// The datapath has port numbers of its own, and gives one that is freed to the next
// pod at once. So each departure needs a flush: a revalidation of what the datapath
// has cached. A DEL does that before it frees the port. One that is part of a burst, or
// that the switch keeps waiting, leaves it to the next ADD.
//
// The facts are three words in the lock file, whose space is taken when it is made. Each is the node's uptime at a departure.
const (
	lastAt      = 0  // the last
	unflushedAt = 8  // the last that wanted a flush
	flushedAt   = 16 // the last of those that has had one

	departuresSize = 24
)

// burstOfDELs at once gain more from one flush for all of them.
const burstOfDELs = 6

// Departures is what is known of the pods that have left.
type Departures struct {
	// Last is now if one is leaving or that cannot be told, and the zero time if none has left.
	Last time.Time
	// Flushed is true if nothing that was cached for any of them can reach another pod's port.
	Flushed bool

	wanted  uint64 // the word at unflushedAt
	pending bool   // a DEL that does not flush may be under way
}

// Departures needs the table's lock or a pod's to be held, which opens the file.
func (s *Store) Departures() (d Departures) {
	leaving := s.locks.HeldUpTo(burstOfDELs, firstDeletion, lastDeletion)
	d.pending = len(leaving) == burstOfDELs
	for _, key := range leaving {
		flush := flushLock(model.ID(key - firstDeletion))
		d.pending = d.pending || !s.heldByOthers(flush, flush)
	}
	var words [departuresSize]byte
	if _, err := s.locks.ReadAt(words[:], 0); err != nil {
		return Departures{Last: time.Now(), pending: true}
	}
	d.wanted = order.Uint64(words[unflushedAt:])
	d.Flushed = !d.pending && d.wanted == order.Uint64(words[flushedAt:])
	if last, uptime := order.Uint64(words[lastAt:]), now(); len(leaving) > 0 {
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

// MarkLeaving tells repair not to put a pod back, until unmark is called or the
// process dies. The table lock must be held, so that no repair is half done.
//
// A caller that offers to flush is told whether it is to. It must then either do so
// before the pod's port or veth goes, or call [Store.LeaveFlush].
func (s *Store) MarkLeaving(id model.ID, offersFlush bool) (flushes bool, unmark func()) {
	locks, before := s.locks, s.Departures()
	if s.flushing = offersFlush && !before.pending; s.flushing {
		_ = locks.Share(flushLock(id)) // nobody holds either exclusively
	}
	_ = locks.Share(deletionLock(id))
	if s.flushing {
		s.note(lastAt, now())
	} else {
		s.NoteDeparture()
	}
	return s.flushing, func() {
		if !s.flushing {
			s.NoteDeparture()
		}
		locks.Unlock(deletionLock(id))
		locks.Unlock(flushLock(id))
	}
}

// LeaveFlush passes the flush of a pod that is leaving on to the next ADD.
func (s *Store) LeaveFlush(id model.ID) {
	s.flushing = false
	s.locks.Unlock(flushLock(id))
	s.NoteDeparture()
}
