package state

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sluice-cni/sluice/pkg/internal/sys/lockfile"
)

// Reservations are the locks that must hold even if the state folder is removed
// under their holder. So they are in a file beside Open vSwitch's sockets. The
// type is not safe for concurrent use, and closing it lets go of its locks.
type Reservations struct {
	path string
	file lockfile.File
}

const (
	repairLock    = lockfile.Key(0)
	batchLock     = lockfile.Key(2)
	agentLock     = lockfile.Key(3) // an agent that holds 1 is of revision 2, and repairs nothing
	repairerLock  = lockfile.Key(4)
	firstSlotLock = lockfile.Key(1 << 16)
	lastSlotLock  = 2*firstSlotLock - 1
)

// OpenReservations returns a handle. It makes nothing until a lock is taken.
func OpenReservations(ovsRunDir, bridge string) *Reservations {
	return &Reservations{path: reservationsPath(ovsRunDir, bridge)}
}

func reservationsPath(ovsRunDir, bridge string) string {
	return filepath.Join(ovsRunDir, bridge+".sluice-locks.v1")
}

// Close lets go of every lock.
func (r *Reservations) Close() {
	r.file.Release()
	r.file = lockfile.File{}
}

// Remove removes the file, once the bridge has gone.
func (r *Reservations) Remove() error { return os.RemoveAll(r.path) }

func (r *Reservations) open() (err error) {
	if r.file.File == nil {
		if r.file, err = lockfile.Open(r.path); err != nil {
			return fmt.Errorf("%w; make ovsRunDir writable", err)
		}
	}
	return nil
}

// TrySlot keeps other ADDs from a slot, unless one has it already. An ADD needs
// that until its port is in OVSDB, from which a lost table is rebuilt.
func (r *Reservations) TrySlot(slot int) (bool, error) {
	if err := r.open(); err != nil {
		return false, err
	}
	return r.file.TryLock(firstSlotLock + lockfile.Key(slot))
}

// AnyADDOrRepair reports whether another handle has a slot or the lock of [Reservations.LockRepair], or that cannot be told.
func (r *Reservations) AnyADDOrRepair() bool {
	if r.open() != nil {
		return true
	}
	_, add := r.file.Held(firstSlotLock, lastSlotLock)
	_, repair := r.file.Held(repairLock, repairLock)
	return add || repair
}

// LockRepair waits for a change of peers or policies, and for a repair that holds the table lock of a lost state folder.
func (r *Reservations) LockRepair(ctx context.Context) error {
	if err := r.open(); err != nil {
		return err
	}
	return r.file.Lock(ctx, repairLock)
}

// AnnounceAgent tells ADDs that an agent is keeping the bridge to its config file.
func (r *Reservations) AnnounceAgent() error {
	if err := r.open(); err != nil {
		return err
	}
	return r.file.Share(agentLock)
}

// YieldsToRepairer reports whether another agent that only repairs has asked this first, and still runs.
func (r *Reservations) YieldsToRepairer() bool {
	if r.open() != nil {
		return false
	}
	locked, err := r.file.TryLock(repairerLock)
	return !locked && err == nil
}

// AgentRuns reports whether another handle has announced an agent.
func (r *Reservations) AgentRuns() bool { return r.heldByOthers(agentLock) }

// RepairIsLocked reports whether another handle holds the lock of [Reservations.LockRepair].
func (r *Reservations) RepairIsLocked() bool { return r.heldByOthers(repairLock) }

func (r *Reservations) heldByOthers(key lockfile.Key) bool {
	f, err := lockfile.OpenToRead(r.path)
	if err != nil {
		return false
	}
	defer f.Release()
	_, held := f.Held(key, key)
	return held
}
