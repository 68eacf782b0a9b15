package state

import (
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// The datapath has port numbers of its own, and gives one that is freed to the next
// pod at once. So each departure needs a flush: a revalidation of what the datapath
// has cached. A DEL does that before it frees the port. One that is part of a burst, or
// that the switch keeps waiting, leaves it to the next ADD.
//
// The facts are kept in the lock file's attributes, since setting those is atomic and
// needs no free space. Its size is 1 once a pod has left, and its modification time is
// when the last did. Its access time is flushedMark later if all of them are flushed,
// so a departure that the first release notes takes that mark away too.
const flushedMark = time.Nanosecond

// closeEnough is how far the time of a flushed departure may be off. An ADD
// minds it for 30 s, and the datapath keeps an idle verdict for only 10.
const closeEnough = 2 * time.Second

// burstOfDELs at once gain more from one flush for all of them.
const burstOfDELs = 6

// Departures is what is known of the pods that have left.
type Departures struct {
	// Last is now if one is leaving or that cannot be told, and the zero time if none has left.
	Last time.Time
	// Flushed is true if nothing that was cached for any of them can reach another pod's port.
	Flushed bool

	noted   time.Time
	pending bool // a DEL that does not flush may be under way
}

// Departures needs the table's lock or a pod's to be held, which opens the file.
func (s *Store) Departures() (d Departures) {
	leaving := s.locks.HeldUpTo(burstOfDELs, firstDeletion, lastDeletion)
	d.pending = len(leaving) == burstOfDELs
	for _, key := range leaving {
		flush := flushLock(model.ID(key - firstDeletion))
		d.pending = d.pending || !s.heldByOthers(flush, flush)
	}
	info, err := s.locks.Stat()
	if err != nil {
		return Departures{Last: time.Now(), pending: true}
	}
	if info.Size() > 0 {
		d.noted = info.ModTime()
	}
	accessed := time.Unix(info.Sys().(*syscall.Stat_t).Atim.Unix())
	d.Last, d.Flushed = d.noted, !d.pending && (d.noted.IsZero() || accessed.Equal(d.noted.Add(flushedMark)))
	if len(leaving) > 0 {
		d.Last = time.Now()
	}
	return d
}

// NoteDeparture records that a pod has left now, and wants a flush.
func (s *Store) NoteDeparture() {
	if s.folder != nil {
		_ = s.locks.Truncate(1)
	}
}

// NoteFlush records a revalidation that began after d was read. It covers no later departure.
func (s *Store) NoteFlush(d Departures) {
	if !d.Flushed && !d.pending && s.Departures().noted.Equal(d.noted) {
		s.setTimes(d.noted.Add(flushedMark), time.Time{})
	}
}

// setTimes leaves a zero time as it is. If it fails, an ADD flushes once more than it need have.
func (s *Store) setTimes(accessed, modified time.Time) {
	if s.Intact() {
		_ = os.Chtimes(filepath.Join(s.dir, locksFile), accessed, modified)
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
	switch now := time.Now(); {
	case s.flushing && now.Sub(before.noted).Abs() < closeEnough: // a new time would undo the flushes under way
	case s.flushing && before.Flushed:
		s.NoteDeparture()
		s.setTimes(now.Add(flushedMark), now)
	default:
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
