package state

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/sys/lockfile"
)

// The locks in the state folder. They are byte locks so that a pod needs no file
// of its own, which could not be removed safely, and so that one system call can
// ask whether any pod is leaving.
const (
	tableLock     = lockfile.Key(0)
	firstDeletion = lockfile.Key(1 << 55) // above every ID
	lastDeletion  = 2 * firstDeletion
	unflushedLock = lastDeletion + 1 // see [Store.LeaveFlush]
)

// podLock is held by the ADD or DEL that is at work on a pod.
func podLock(id model.ID) lockfile.Key { return lockfile.Key(id) }

// deletionLock is held as well from the moment that a pod may no longer be put back.
func deletionLock(id model.ID) lockfile.Key { return firstDeletion + lockfile.Key(id) }

// LockPod keeps other calls and repair from removing a pod, until the Store is closed.
func (s *Store) LockPod(ctx context.Context, id model.ID) error {
	if err := s.open(); err != nil {
		return err
	}
	s.pod = id
	return s.locks.Lock(ctx, podLock(id))
}

// TryLockPod takes a pod's lock if no call is working on the pod.
func (s *Store) TryLockPod(id model.ID) (bool, error) {
	if err := s.open(); err != nil {
		return false, err
	}
	return s.locks.TryLock(podLock(id))
}

// UnlockPod undoes [Store.TryLockPod].
func (s *Store) UnlockPod(id model.ID) {
	if s.folder != nil {
		s.locks.Unlock(podLock(id))
	}
}

// LockTable reads the table under its lock. If the state folder has been lost,
// it takes that lock, and the one of [Store.LockPod], in a new one.
func (s *Store) LockTable(ctx context.Context) (t *Table, unlock func(), err error) {
	return s.LockTableOr(ctx, 0, nil)
}

// LockTableOr is [Store.LockTable], and runs meanwhile in a goroutine once it has had to wait that long.
func (s *Store) LockTableOr(ctx context.Context, after time.Duration, meanwhile func()) (t *Table, unlock func(), err error) {
	for {
		if err := s.open(); err != nil {
			return nil, nil, err
		}
		if err := s.awaitTableLock(ctx, after, meanwhile); err != nil {
			return nil, nil, err
		}
		if s.Intact() {
			break
		}
		s.Close()
		if s.reopened++; ctx.Err() != nil {
			return nil, nil, context.Cause(ctx)
		}
		if s.pod != 0 {
			if err := s.LockPod(ctx, s.pod); err != nil {
				return nil, nil, err
			}
		}
	}
	locks := s.locks
	unlock = func() { locks.Unlock(tableLock) }
	if t, err = s.PeekTable(); err != nil {
		unlock()
		return nil, nil, err
	}
	if t.isFromEarlierBoot() {
		t = &Table{store: s}
	}
	return t, unlock, nil
}

func (s *Store) awaitTableLock(ctx context.Context, after time.Duration, meanwhile func()) error {
	if meanwhile != nil {
		if locked, err := s.locks.TryLock(tableLock); locked || err != nil {
			return err
		}
		defer time.AfterFunc(after, meanwhile).Stop()
	}
	return s.locks.Lock(ctx, tableLock)
}

// Intact reports whether this Store's locks are still in the state folder, where other calls see them.
func (s *Store) Intact() bool {
	if s.folder == nil {
		return false
	}
	ours, err := s.locks.Stat()
	if err != nil {
		return false
	}
	there, err := os.Lstat(filepath.Join(s.dir, locksFile))
	return err == nil && os.SameFile(ours, there)
}

// Reopened counts the times that [Store.LockTable] found the state folder lost.
func (s *Store) Reopened() int { return s.reopened }

// heldByOthers disturbs nobody, and makes nothing.
func (s *Store) heldByOthers(first, last lockfile.Key) bool {
	f := s.locks
	if f.File == nil {
		if s.probe.File == nil {
			s.probe, _ = lockfile.OpenToRead(filepath.Join(s.dir, locksFile)) // with no file there are no locks
		}
		if f = s.probe; f.File == nil {
			return false
		}
	}
	_, held := f.Held(first, last)
	return held
}

// TableIsLocked reports whether another Store holds the table lock.
func (s *Store) TableIsLocked() bool { return s.heldByOthers(tableLock, tableLock) }

// IsBusy reports whether another Store holds a pod's lock.
func (s *Store) IsBusy(id model.ID) bool { return s.heldByOthers(podLock(id), podLock(id)) }
