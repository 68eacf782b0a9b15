package admission

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/sys/lockfile"
)

// A waiting ADD holds its sandbox's locks, so a DEL or CHECK for that sandbox
// would have to wait until the ADD had been through the queue. Instead it
// preempts the ADD: it takes a shared lock that says which lock it wants, and
// wakes the ADD through its futex. The request is the shared lock and not the
// wake-up, so a spurious wake-up does no harm, and on a full disk, where the
// futex cannot be written, the ADD only has to poll.
//
// If its container's or namespace's lock is wanted, the ADD lets go of both and
// queues again. It keeps a third lock throughout, on its attachment. Only the DEL
// that undoes this very ADD wants that one, and then the ADD ends without running.

// wanted returns the lock next to k, which the calls that wait for k share to ask for it.
func wanted(k lockfile.Key) lockfile.Key { return k + 1 }

// preemptAfter is how long an ADD waits before it can be preempted. Most have a
// worker sooner, and so never pay for watching.
const preemptAfter = 100 * time.Millisecond

var (
	errPreempted = errors.New("another call needs the sandbox first")
	errWithdrawn = cni.Errorf(types.ErrTryAgainLater, "the pod was deleted while its ADD waited, so the ADD did not run")
)

// lock takes one of the sandbox's locks in f. A DEL or CHECK preempts the ADD that
// holds it. An ADD can itself be preempted from the locks in held while it waits.
func (p *Pass) lock(ctx context.Context, f lockfile.File, k lockfile.Key, held ...lockfile.Key) error {
	if ok, err := f.TryLock(k); ok || err != nil {
		return err
	}
	switch {
	case p.req.Call.Command != cni.Add:
		_ = f.Share(wanted(k)) // nobody holds it exclusively
		defer f.Unlock(wanted(k))
		p.ticket.wakeAdds()
	case len(held) > 0:
		var stop func()
		ctx, stop = p.preemptible(ctx, held...)
		defer stop()
	}
	return f.Lock(ctx, k)
}

// preemptible returns a context that ends, with the reason as its cause, when another
// call wants one of the held locks. The attachment's must come first.
func (p *Pass) preemptible(ctx context.Context, held ...lockfile.Key) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	f, watch := p.attachment, p.ticket.watcher()
	isWanted := func(k lockfile.Key) bool {
		_, ok := f.Held(wanted(k), wanted(k))
		return ok
	}
	timer := time.AfterFunc(preemptAfter, func() {
		for ctx.Err() == nil {
			switch sleep := watch(); slices.IndexFunc(held, isWanted) {
			case -1:
				sleep()
			case 0:
				cancel(errWithdrawn)
			default:
				cancel(errPreempted)
			}
		}
	})
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}

func (t *ticket) futexOf(index int) lockfile.Futex {
	return lockfile.Futex{File: t.file, Offset: int64(index) * entrySize}
}

func (t *ticket) wakeAdds() {
	if t == nil {
		return
	}
	adds, _ := entries(t.file, func(e entry) bool { return e.Command == cni.Add && t.keys.overlaps(e.keys) })
	for _, add := range adds {
		t.futexOf(add.index).Wake(rand.Uint32() | 1) // a new entry's is 0
	}
}

// A watcher returns a function that sleeps until the next wake-up, or not at all if
// one has come in between.
type watcher func() (sleep func())

func (t *ticket) watcher() watcher {
	if t == nil || !t.written {
		return func() func() { return func() { time.Sleep(5 * preemptAfter) } } // nobody can find our futex
	}
	futex := t.futexOf(t.index)
	return func() func() {
		seen := futex.Value()
		return func() { futex.Wait(seen, time.Minute) }
	}
}
