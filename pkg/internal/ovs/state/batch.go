package state

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/sys/lockfile"
)

// The ADDs of a burst go to the switch in batches. The first to come leads one: it holds
// batchLock while others join, and then wakes them all. A batch only saves time, so whatever
// goes wrong with it, a call goes on by its own limit.
//
// The reservations file has two words for this, which mean something only when they change.
const (
	batchEnded  = 0 // the futex on which the members sleep
	batchJoined = 4
)

// burstOfADDs is how many others must be under way for an ADD to wait for a batch.
const burstOfADDs = 3

// InBurst reports whether so many other ADDs have a slot that it pays to call [Reservations.AwaitBatch].
func (r *Reservations) InBurst() bool {
	return r.open() == nil && len(r.file.HeldUpTo(burstOfADDs, firstSlotLock, lastSlotLock)) == burstOfADDs
}

// AwaitBatch returns once no ADD has joined the batch for gap, and after limit at the latest.
func (r *Reservations) AwaitBatch(ctx context.Context, gap, limit time.Duration) {
	if r.open() != nil {
		return
	}
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, time.Until(deadline)/10) // waiting must not be why a call runs out of time
	}
	ended, joined := lockfile.Futex{File: r.file, Offset: batchEnded}, lockfile.Futex{File: r.file, Offset: batchJoined}
	end, batch := time.Now().Add(limit), ended.Value()
	if leads, _ := r.file.TryLock(batchLock); !leads {
		if _, err := r.file.WriteAt(binary.NativeEndian.AppendUint32(nil, rand.Uint32()), batchJoined); err != nil {
			return // on a full disk the leader could not wake us
		}
		for ended.Value() == batch && time.Now().Before(end) {
			ended.Wait(batch, max(0, time.Until(end)))
		}
		return
	}
	for time.Now().Before(end) {
		last := joined.Value()
		if time.Sleep(min(gap, time.Until(end))); joined.Value() == last {
			break
		}
	}
	// In this order, whoever found the lock held has read the futex before it changes.
	r.file.Unlock(batchLock)
	ended.Wake(rand.Uint32())
}
