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
// would wait out its place in the queue. Instead it shares a lock that says what
// it wants, and rings the ADD's bell to make it look. Since the bell only wakes,
// a stale ring means nothing and a full disk costs only some polling.
//
// Asked for its container or namespace, the ADD steps aside and queues again. It
// keeps a third lock throughout, on its attachment: only the DEL that undoes this
// very ADD asks for that one, and then the ADD must never run.

// wanted is shared by the calls that wait for k.
func wanted(k lockfile.Key) lockfile.Key { return k + 1 }

// heedAfter spares an ADD that is only passing through the queue.
const heedAfter = 100 * time.Millisecond

var (
	errStepAside = errors.New("another call needs the sandbox first")
	errWithdrawn = cni.Errorf(types.ErrTryAgainLater, "the pod was deleted while its ADD waited, so the ADD did not run")
)

// lock takes one of the sandbox's locks in f. While an ADD waits it heeds demands
// for those that it holds; any other call makes a demand.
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
		ctx, stop = p.heed(ctx, held...)
		defer stop()
	}
	return f.Lock(ctx, k)
}

// heed returns a context that ends, with the reason as its cause, when another
// call demands one of the held locks. The attachment's must come first.
func (p *Pass) heed(ctx context.Context, held ...lockfile.Key) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	f, watch := p.attachment, p.ticket.watcher()
	isWanted := func(k lockfile.Key) bool {
		_, ok := f.Held(wanted(k), wanted(k))
		return ok
	}
	timer := time.AfterFunc(heedAfter, func() {
		for ctx.Err() == nil {
			switch sleep := watch(); slices.IndexFunc(held, isWanted) {
			case -1:
				sleep()
			case 0:
				cancel(errWithdrawn)
			default:
				cancel(errStepAside)
			}
		}
	})
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}

func (t *ticket) bellOf(index int) lockfile.Bell {
	return lockfile.Bell{File: t.file, Offset: int64(index) * entrySize}
}

func (t *ticket) wakeAdds() {
	if t == nil {
		return
	}
	adds, _ := entries(t.file, func(e entry) bool { return e.Command == cni.Add && t.keys.overlaps(e.keys) })
	for _, add := range adds {
		t.bellOf(add.index).Ring(rand.Uint32() | 1) // a new entry's is 0
	}
}

// A watcher returns a function that sleeps until the bell has been rung since.
type watcher func() (sleep func())

func (t *ticket) watcher() watcher {
	if t == nil || !t.written {
		return func() func() { return func() { time.Sleep(5 * heedAfter) } } // nobody can find our bell
	}
	bell := t.bellOf(t.index)
	return func() func() {
		seen := bell.Value()
		return func() { bell.Wait(seen, time.Minute) }
	}
}
