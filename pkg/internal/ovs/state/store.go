// Package state is what the OVS delegate remembers of one bridge until the next
// boot: which pod has which slot, each pod's record, and the peers.
//
// A slot is a port number and, with the built-in allocator, an address in each
// subnet. Nothing here is synced to disk, and all of the pods' state can be
// rebuilt from OVSDB.
package state

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/sys/lockfile"
)

// The names carry the version of the layout.
const (
	locksFile = "locks.v1"
	tableFile = "slots.v1"
	podsDir   = "pods.v1"
	peersDir  = "peers.v1"
)

// The locks. A pod's comes before the table's; the holder of the table's lock
// only ever tries a pod's.
const (
	tableLock = lockfile.Key(0)
	leaving   = lockfile.Key(1 << 55) // plus an ID
)

var errNotDir = unix.ENOTDIR

// A Store is one user's handle on a bridge's state. It is not safe for
// concurrent use. Closing it lets go of its locks.
type Store struct {
	dir   string
	locks lockfile.File
}

// Open returns a handle. It touches nothing until a lock is taken.
func Open(stateDir, bridge string) *Store { return &Store{dir: filepath.Join(stateDir, bridge)} }

// Close lets go of every lock.
func (s *Store) Close() { s.locks.Release() }

func (s *Store) open() (err error) {
	if s.locks.File == nil {
		if s.locks, err = lockfile.Open(filepath.Join(s.dir, locksFile)); err != nil {
			return fmt.Errorf("the state folder is unusable: %w; make it writable, or set stateDir", err)
		}
	}
	return nil
}

func (s *Store) lock(ctx context.Context, k lockfile.Key) error {
	if err := s.open(); err != nil {
		return err
	}
	return s.locks.Lock(ctx, k)
}

// LockPod keeps other calls and repair from removing a pod.
func (s *Store) LockPod(ctx context.Context, id model.ID) error { return s.lock(ctx, lockfile.Key(id)) }

// TryLockPod is [Store.LockPod] if no call is working on the pod.
func (s *Store) TryLockPod(id model.ID) bool {
	if s.open() != nil {
		return false
	}
	ok, _ := s.locks.TryLock(lockfile.Key(id))
	return ok
}

// UnlockPod undoes LockPod.
func (s *Store) UnlockPod(id model.ID) { s.locks.Unlock(lockfile.Key(id)) }

// MarkLeaving tells repair not to put a pod back, until unmark is called or the
// process dies. The table's lock must be held, so that no repair is half done.
func (s *Store) MarkLeaving(id model.ID) (unmark func()) {
	_ = s.locks.Share(leaving + lockfile.Key(id)) // nobody holds it exclusively
	s.NoteDeparture()
	return func() {
		s.NoteDeparture()
		s.locks.Unlock(leaving + lockfile.Key(id))
	}
}

// NoteDeparture keeps the time of the last departure as the lock file's own, which
// needs no free space. Until then that file is empty, and so tells of none.
func (s *Store) NoteDeparture() { _ = s.locks.Truncate(1) }

// AnyLeftWithin reports whether any pod is leaving, or has left that lately.
func (s *Store) AnyLeftWithin(d time.Duration) bool {
	if _, held := s.locks.Held(leaving, 2*leaving); held {
		return true
	}
	info, err := s.locks.Stat()
	return err != nil || (info.Size() > 0 && time.Since(info.ModTime()).Abs() < d)
}

// IsLeaving reports whether another Store has marked the pod.
func (s *Store) IsLeaving(id model.ID) bool {
	_, held := s.locks.Held(leaving+lockfile.Key(id), leaving+lockfile.Key(id))
	return held
}

// readPlain reads a file, but no pipe or device that has taken its place.
func readPlain(path string) ([]byte, error) {
	f, err := lockfile.OpenToRead(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	data := make([]byte, min(info.Size(), 1<<20))
	_, err = io.ReadFull(f, data)
	return data, err
}

// writePlain makes a new file, in place of any junk at its path or its folder's.
func writePlain(path string, data []byte) error {
	const flags = unix.O_WRONLY | unix.O_CREAT | unix.O_EXCL | unix.O_CLOEXEC
	fd, err := unix.Open(path, flags, 0o600)
	if err != nil {
		_ = unix.Unlink(filepath.Dir(path)) // fails for the folder that it should be
		_ = os.Mkdir(filepath.Dir(path), 0o700)
		_ = os.RemoveAll(path)
		fd, err = unix.Open(path, flags, 0o600)
	}
	if err == nil {
		f := os.NewFile(uintptr(fd), path)
		_, err = f.Write(data)
		_ = f.Close()
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w; free some space there, or set stateDir", path, err)
	}
	return nil
}
