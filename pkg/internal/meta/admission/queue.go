package admission

import (
	"context"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/meta/qos"
	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
	"github.com/sluice-cni/sluice/pkg/internal/sys/lockfile"
)

// A pool is one of the two sets of workers.
type pool uint64

const (
	addPool    pool = iota
	deletePool      // DEL and CHECK, so that they never queue behind ADDs
)

// The kinds of lock in the queue file.
const (
	slotLock = iota
	laneLock
	classGate
	mergeGate
	turnLock
	mergeTurnstile
)

func (p pool) key(kind int, n uint64) lockfile.Key {
	return lockfile.Key(uint64(p)<<59 | uint64(kind)<<56 | n&(1<<56-1))
}

// head is the gate whose holder may look for a free worker.
func (p pool) head() lockfile.Key { return p.key(mergeGate, uint64(qos.Critical)) }

// recheckEvery is how often the head looks for a worker that was freed by a
// kill, which wakes nobody.
const recheckEvery = 50 * time.Millisecond

// A queue leads to one pool. A call climbs from its lane to the head, keeping
// each lock until it has a worker:
//
//	lanes ─ class gate, critical ──────────────────────────────┐
//	lanes ─ class gate, guaranteed ──────────────────┐         ├─ head
//	lanes ─ class gate, burstable ─────────┐         ├─ merge ─┘
//	lanes ─ class gate, besteffort ─ merge ┴─ merge ─┘
//
// A lane is a class and Kubernetes namespace, in arrival order. Only a lane's
// first call lines up at its class gate, so namespaces take turns. At most two
// calls meet at a merge gate, so a class gets half of what those above leave.
type queue struct {
	path    string
	pool    pool
	request Request
	ticket  *ticket
}

func (q queue) wait(ctx context.Context) (*worker, error) {
	// The gates have a File of their own, to be let go in one step.
	gates, err := lockfile.Open(q.path)
	if err != nil {
		return nil, err
	}
	defer gates.Release()

	class := uint64(q.request.Class)
	if err := gates.Lock(ctx, q.pool.key(laneLock, digest.Of(q.request.Class.String(), q.request.Call.Pod.Namespace))); err != nil {
		return nil, err
	}
	if err := awaitTurn(ctx, gates, q.pool.key(turnLock, class*turnsPerClass)); err != nil {
		return nil, err
	}
	if err := gates.Lock(ctx, q.pool.key(classGate, class)); err != nil {
		return nil, err
	}
	for level := class; level <= uint64(qos.Critical); level++ {
		if err := pass(ctx, gates, q.pool.key(mergeTurnstile, level), q.pool.key(mergeGate, level)); err != nil {
			return nil, err
		}
	}
	return q.waitAtHead(ctx)
}

// pass takes a merge gate by way of its turnstile. The kernel only wakes a waiter and does
// not hand it the lock, so on a busy node a later call could slip in first, again
// and again. The waiter holds the turnstile against that.
func pass(ctx context.Context, f lockfile.File, turnstile, gate lockfile.Key) error {
	if err := f.Lock(ctx, turnstile); err != nil {
		return err
	}
	defer f.Unlock(turnstile)
	return f.Lock(ctx, gate)
}

func (q queue) waitAtHead(ctx context.Context) (*worker, error) {
	f, err := lockfile.Open(q.path)
	if err != nil {
		return nil, err
	}
	w := &worker{file: f, pool: q.pool}
	for {
		seen := w.futex().Value()
		ok, err := w.claim(0, q.request.Workers)
		if !ok && err == nil {
			ok, err = w.claim(q.request.Workers, q.ticket.largestPool())
		}
		if ok {
			return w, nil
		}
		if err == nil {
			w.futex().Wait(seen, recheckEvery)
			err = context.Cause(ctx)
		}
		if err != nil {
			f.Release()
			return nil, err
		}
	}
}

// overflow takes a slot beyond the pool, for the sake of its note.
func (q queue) overflow() (*worker, error) {
	f, err := lockfile.Open(q.path)
	if err != nil {
		return nil, err
	}
	w := &worker{file: f, pool: q.pool}
	if _, err := w.claim(q.request.Workers, maxSlots); err != nil {
		f.Release()
		return nil, err
	}
	return w, nil
}
