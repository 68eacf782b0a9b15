package admission

import (
	"context"
	"errors"
	"time"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/lockfile"
)

// A queued ADD holds its sandbox's locks, so a DEL or CHECK for that sandbox
// would wait out its place in the queue. Instead it rings the ADD's bell, with
// the ADD's serial number and one of these.
const (
	withdraw  = 1 // the DEL is for this very attachment, so the ADD must never run
	stepAside = 2 // let go of the locks and queue again
)

const nudgeEvery = 100 * time.Millisecond

var errStepAside = errors.New("another call needs the sandbox first")

func (t *ticket) bellOf(index int) lockfile.Bell {
	return lockfile.Bell{File: t.file, Offset: int64(index) * entrySize}
}

// nudgeQueuedAdds keeps nudging the sandbox's queued ADDs until it is stopped.
// The first nudge is late, to spare an ADD that is only passing through the queue.
func (t *ticket) nudgeQueuedAdds() (stop func()) {
	if t == nil {
		return func() {}
	}
	self := t.entry
	return afterDelay(func(stopped <-chan struct{}) {
		for {
			adds, _ := entries(t.file, func(e entry) bool {
				return e.Command == cni.Add && e.State == Queued && self.keys.overlaps(e.keys)
			})
			for _, add := range adds {
				nudge := uint32(stepAside)
				if self.Command == cni.Del && self.attachment == add.attachment {
					nudge = withdraw
				}
				t.bellOf(add.index).Ring(add.serial | nudge)
			}
			select {
			case <-stopped:
				return
			case <-time.After(nudgeEvery):
			}
		}
	})
}

// heedNudges returns a context that a nudge ends, with the reason as its cause.
func (t *ticket) heedNudges(ctx context.Context) (_ context.Context, stop func()) {
	if t == nil {
		return ctx, func() {}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	bell, serial := t.bellOf(t.index), t.serial
	stopListening := afterDelay(func(<-chan struct{}) {
		for ctx.Err() == nil {
			switch value := bell.Value(); value {
			case serial | withdraw:
				cancel(cni.Errorf(types.ErrTryAgainLater, "the pod was deleted while its ADD waited for a worker, so the ADD did not run"))
			case serial | stepAside:
				cancel(errStepAside)
			default:
				bell.Wait(value, time.Minute)
			}
		}
	})
	return ctx, func() {
		cancel(nil)
		stopListening()
	}
}

// afterDelay runs f in the background unless it is stopped within nudgeEvery,
// so that a call which hardly waits starts no thread.
func afterDelay(f func(stopped <-chan struct{})) (stop func()) {
	stopped := make(chan struct{})
	timer := time.AfterFunc(nudgeEvery, func() { f(stopped) })
	return func() {
		timer.Stop()
		close(stopped)
	}
}
