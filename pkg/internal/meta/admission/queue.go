package admission

import (
	"context"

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
	overflowGate // held by the one DEL or CHECK that is waiting for memory to overflow into
)

// key places a lock in the file. From the top bit down, it has the pool, the kind of lock,
// and which one of that kind: a slot's number, a lane's digest, a class or a time of arrival.
func (p pool) key(kind int, n uint64) lockfile.Key {
	return lockfile.Key(uint64(p)<<59 | uint64(kind)<<56 | n&(1<<56-1))
}

// head is the gate whose holder may look for a free worker.
func (p pool) head() lockfile.Key { return p.key(mergeGate, uint64(qos.Critical)) }

// A queue puts calls in a fair order. A call climbs from its lane to the head, and
// keeps each lock until it has what it is queueing for:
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
	path      string
	pool      pool
	class     qos.Class
	namespace string
}

func (p *Pass) queue(path string) queue {
	return queue{path: path, pool: p.pool(), class: p.req.Class, namespace: p.req.Call.Pod.Namespace}
}

// climb waits until the call is the head. Releasing the File, which is needed after an
// error too, lets the next call up.
func (q queue) climb(ctx context.Context) (lockfile.File, error) {
	gates, err := lockfile.Open(q.path)
	if err != nil {
		return gates, err
	}
	class := uint64(q.class)
	if err := gates.Lock(ctx, q.pool.key(laneLock, digest.Of(q.class.String(), q.namespace))); err != nil {
		return gates, err
	}
	if err := awaitTurn(ctx, gates, q.pool.key(turnLock, class*turnsPerClass)); err != nil {
		return gates, err
	}
	if err := gates.Lock(ctx, q.pool.key(classGate, class)); err != nil {
		return gates, err
	}
	for level := class; level <= uint64(qos.Critical); level++ {
		if err := pass(ctx, gates, q.pool.key(mergeTurnstile, level), q.pool.key(mergeGate, level)); err != nil {
			return gates, err
		}
	}
	return gates, nil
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
