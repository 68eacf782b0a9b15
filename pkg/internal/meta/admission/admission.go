// Package admission decides when a CNI call may run: one at a time in each
// sandbox, and a bounded number on the node, in a fair order.
//
// The kernel is the queue. All that matters is held as locks on three files in
// the run folder, so there is no daemon and a killed process leaves nothing to
// clean up. What the files contain is advice, checked before it is believed.
package admission

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/cni/process"
	"github.com/sluice-cni/sluice/pkg/internal/meta/qos"
	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
	"github.com/sluice-cni/sluice/pkg/internal/sys/lockfile"
)

// The names carry the version of the files' layout. They are apart because the
// kernel walks all of a file's locks on each operation.
const (
	sandboxFile = "sandboxes.v1"
	queueFile   = "queue.v1"
	ticketFile  = "calls.v1"
)

// overflowAfter is how long after its start a DEL or CHECK runs without a worker. A
// DEL that the runtime gives up on is a leak.
const overflowAfter = 15 * time.Second

// A Request asks to run an ADD, DEL or CHECK.
type Request struct {
	Call    *cni.Request
	NetNS   string // the namespace's identity, if it has one
	Class   qos.Class
	RunDir  string
	Workers int
	Limit   time.Duration // for the whole wait
}

// A Pass is the right to run. It is not safe for concurrent use.
type Pass struct {
	LockWait, QueueWait time.Duration

	req           Request
	start         time.Time
	keys          sandboxKeys
	attachmentKey lockfile.Key
	ticket        *ticket
	sandbox       lockfile.File
	attachment    lockfile.File // apart, since it is kept when the others are let go
	worker        *worker
}

type sandboxKeys struct{ container, netns lockfile.Key }

func (k sandboxKeys) overlaps(other sandboxKeys) bool {
	return k.container == other.container || (k.netns != 0 && k.netns == other.netns)
}

// Enter waits for the sandbox's locks and then for a worker. The Pass is never
// nil, so that the waits can be recorded and Leave deferred in any case.
func Enter(ctx context.Context, r Request) (*Pass, error) {
	p := &Pass{
		req: r, start: time.Now(), keys: sandboxKeys{container: lockfile.Key(digest.Of("container", r.Call.ContainerID))},
		attachmentKey: lockfile.Key(digest.Of("attachment", r.Call.Network, r.Call.ContainerID, r.Call.IfName)),
	}
	if r.NetNS != "" {
		p.keys.netns = lockfile.Key(digest.Of("netns", r.NetNS))
	}
	ctx, cancel := context.WithTimeout(ctx, r.Limit)
	defer cancel()

	p.ticket = takeTicket(r, p.keys)
	err := p.attempt(ctx)
	for errors.Is(err, errPreempted) {
		p.sandbox.Release()
		time.Sleep(preemptAfter) // or we might take the lock straight back
		p.QueueWait += preemptAfter
		err = p.attempt(ctx)
	}
	if _, coded := errors.AsType[*cni.Error](err); err != nil && !coded {
		if r.Call.Command != cni.Del {
			return p, cni.Errorf(types.ErrIOFailure, "the run folder is unusable: %w; make it writable, or set runDir", err)
		}
		// No ADD can be running either, and a pod must be deletable from a full disk.
		err = nil
	}
	if err == nil {
		p.ticket.set(Running)
	}
	return p, err
}

func (p *Pass) attempt(ctx context.Context) error {
	start := time.Now()
	p.ticket.set(Locking)
	err := p.lockSandbox(ctx)
	p.LockWait += time.Since(start)
	if errors.Is(err, context.DeadlineExceeded) {
		return cni.Timeoutf("another call for this sandbox was still running after %v: see sluicectl status, and try again", p.req.Limit)
	}
	if err != nil {
		return err
	}

	start = time.Now()
	err = p.takeWorker(ctx)
	p.QueueWait += time.Since(start)
	if errors.Is(err, context.DeadlineExceeded) {
		return cni.Timeoutf("none of the %d workers came free within queueTimeout (%v): see sluicectl status for what holds them, or raise workers", p.req.Workers, p.req.Limit)
	}
	return err
}

func (p *Pass) lockSandbox(ctx context.Context) (err error) {
	path := filepath.Join(p.req.RunDir, sandboxFile)
	if p.attachment.File == nil && p.req.Call.Command != cni.Check {
		if p.attachment, err = lockfile.Open(path); err != nil {
			return err
		}
		if err := p.lock(ctx, p.attachment, p.attachmentKey); err != nil {
			return err
		}
	}
	if p.sandbox, err = lockfile.Open(path); err != nil {
		return err
	}
	if err := p.lock(ctx, p.sandbox, p.keys.container, p.attachmentKey); err != nil || p.keys.netns == 0 {
		return err
	}
	return p.lock(ctx, p.sandbox, p.keys.netns, p.attachmentKey, p.keys.container)
}

func (p *Pass) takeWorker(ctx context.Context) (err error) {
	q := queue{path: filepath.Join(p.req.RunDir, queueFile), request: p.req, ticket: p.ticket}
	p.ticket.set(Queued)
	if p.req.Call.Command == cni.Add {
		ctx, stop := p.preemptible(ctx, p.attachmentKey, p.keys.container, p.keys.netns)
		defer stop()
		p.worker, err = q.wait(ctx)
	} else {
		q.pool = deletePool
		ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), p.start.Add(overflowAfter))
		defer cancel()
		if p.worker, err = q.wait(ctx); errors.Is(err, context.DeadlineExceeded) {
			p.worker, err = q.overflow()
		}
	}
	if err == nil {
		p.worker.killOrphans(p.keys)
	}
	return err
}

// Track notes the running delegate's process group, for whoever next gets this
// sandbox or this worker to end if we are killed.
func (p *Pass) Track(g process.Group) {
	if p.worker != nil {
		p.worker.note(p.keys, g)
	}
}

// Leave gives up the worker and the locks.
func (p *Pass) Leave() {
	p.ticket.release()
	if p.worker != nil {
		p.worker.release()
	}
	p.sandbox.Release()
	p.attachment.Release()
}
