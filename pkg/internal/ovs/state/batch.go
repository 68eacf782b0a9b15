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
// The reservations file has two words for this, of which only the changes mean something.
const (
	batchEnded  = 0 // the futex on which the members sleep; how far it moves tells them if the leader's check has passed
	batchJoined = 4
)

// burstOfADDs is how many others must be under way for an ADD to wait for a batch.
const burstOfADDs = 3

// InBurst reports whether so many other ADDs have a slot that it pays to call [Reservations.AwaitBatch].
func (r *Reservations) InBurst() bool {
	return r.open() == nil && len(r.file.HeldUpTo(burstOfADDs, firstSlotLock, lastSlotLock)) == burstOfADDs
}

// A Batch is what one ADD asks of the batch that it joins.
type Batch struct {
	Gap, Limit time.Duration
	// Check reports whether the node is fit for the pod. Only the leader runs it, and its
	// answer counts for the members whose Subject is the same.
	Check   func() bool
	Subject uint64
}

// AwaitBatch returns once no ADD has joined the batch for its gap, and after its limit at the latest.
// It reports whether the check has been run for this ADD, and has passed.
func (r *Reservations) AwaitBatch(ctx context.Context, b Batch) (passed bool) {
	if r.open() != nil {
		return false
	}
	limit := b.Limit
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, time.Until(deadline)/10) // waiting must not be why a call runs out of time
	}
	ended, joined := lockfile.Futex{File: r.file, Offset: batchEnded}, lockfile.Futex{File: r.file, Offset: batchJoined}
	end, batch := time.Now().Add(limit), ended.Value()
	pass := uint32(b.Subject) | 1 // what a leader adds to the futex if its check has passed
	if leads, _ := r.file.TryLock(batchLock); !leads {
		if _, err := r.file.WriteAt(binary.NativeEndian.AppendUint32(nil, rand.Uint32()), batchJoined); err != nil {
			return false // on a full disk the leader could not wake us
		}
		for ended.Value() == batch && time.Now().Before(end) {
			ended.Wait(batch, max(0, time.Until(end)))
		}
		return ended.Value() == batch+pass
	}
	for time.Now().Before(end) {
		last := joined.Value()
		if time.Sleep(min(b.Gap, time.Until(end))); joined.Value() == last {
			break
		}
	}
	if passed = b.Check(); !passed {
		pass = rand.Uint32()
	}
	// In this order, whoever found the lock held has read the futex before it changes.
	r.file.Unlock(batchLock)
	ended.Wake(ended.Value() + pass)
	return passed
}
