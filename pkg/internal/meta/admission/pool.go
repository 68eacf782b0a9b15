package admission

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/meta/pace"
	"github.com/sluice-cni/sluice/pkg/internal/meta/sizing"
	"github.com/sluice-cni/sluice/pkg/internal/sys/lockfile"
)

// A DEL that the runtime gives up on is a leak, and containerd may do so after a minute. So
// a DEL or CHECK runs without a worker this long after it began.
const (
	overflowAfter       = 15 * time.Second
	overflowAnywayAfter = 45 * time.Second // even if a pool that sizes itself has no memory for it
)

// recheckEvery is how often the head looks for what wakes nobody: a worker that was freed
// by a kill, or memory. It looks for an idle CPU sooner at first, and backs off to this.
const recheckEvery = 50 * time.Millisecond

func (p *Pass) pool() pool {
	if p.req.Call.Command == cni.Del || p.req.Call.Command == cni.Check {
		return deletePool
	}
	return addPool
}

func (p *Pass) awaitWorker(ctx context.Context) error {
	start := time.Now()
	p.ticket.set(Queued)
	var err error
	if p.pool() == addPool {
		err = p.takeAddWorker(ctx)
	} else {
		err = p.takeDeleteWorker(context.WithoutCancel(ctx))
	}
	if err == nil {
		p.worker.killOrphans(p.keys)
	}
	p.Waits.Queue += time.Since(start)
	switch {
	case !errors.Is(err, context.DeadlineExceeded):
		return err
	case p.req.Sizer == nil:
		return cni.Timeoutf("none of the %d workers came free within queueTimeout (%v): see sluicectl status for what holds them, or raise workers", p.req.Workers, p.req.Limit)
	case p.req.Sizer.MemoryLimit() < p.req.Workers:
		return cni.Timeoutf("no worker came free within queueTimeout (%v), and there is memory for only %d: see sluicectl status for what holds them, or free memory on the node or in the runtime's cgroup", p.req.Limit, p.req.Sizer.MemoryLimit())
	default:
		return cni.Timeoutf("no worker came free within queueTimeout (%v): see sluicectl status for what holds them", p.req.Limit)
	}
}

func (p *Pass) takeAddWorker(ctx context.Context) error {
	ctx, stop := p.preemptible(ctx, p.attachmentKey, p.keys.container, p.keys.netns)
	defer stop()
	return p.queueForWorker(ctx)
}

func (p *Pass) takeDeleteWorker(ctx context.Context) error {
	queueing, cancel := context.WithDeadline(ctx, p.start.Add(overflowAfter))
	defer cancel()
	err := p.queueForWorker(queueing)
	if errors.Is(err, context.DeadlineExceeded) && p.req.Sizer != nil {
		// Were a burst of DELs all to overflow at once, the kernel would kill something.
		queueing, cancel := context.WithDeadline(ctx, p.start.Add(overflowAnywayAfter))
		defer cancel()
		err = p.overflowWithinMemory(queueing)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		// It still takes a slot, beyond the pool, for the sake of the slot's note.
		return p.claimWorker(ctx, func(w *worker) (bool, error) { return w.claim(p.req.Workers, maxSlots) })
	}
	return err
}

func (p *Pass) queuePath() string { return filepath.Join(p.req.RunDir, queueFile) }

func (p *Pass) queueForWorker(ctx context.Context) error {
	gates, err := p.queue(p.queuePath()).climb(ctx)
	defer gates.Release()
	if err != nil {
		return err
	}
	return p.claimWorker(ctx, p.claimWithinPool)
}

func (p *Pass) overflowWithinMemory(ctx context.Context) error {
	gate, err := lockfile.Open(p.queuePath())
	if err != nil {
		return err
	}
	defer gate.Release()
	if err := gate.Lock(ctx, p.pool().key(overflowGate, 0)); err != nil {
		return err
	}
	// Those that the memory has no room for in time go at even intervals, and not all at their limit.
	others := p.ticket.others(func(e entry) bool { return e.State == Queued && e.Command != cni.Add })
	arrivals := []time.Time{p.start}
	for _, e := range others {
		arrivals = append(arrivals, e.Started)
	}
	ctx, cancel := context.WithDeadline(ctx, pace.GiveWay(time.Now(), arrivals, overflowAnywayAfter))
	defer cancel()
	return p.claimWorker(ctx, func(w *worker) (bool, error) {
		return w.claim(0, min(p.req.Sizer.MemoryLimit(), maxSlots))
	})
}

// claimWorker calls claim until it succeeds, again whenever a worker is released.
func (p *Pass) claimWorker(ctx context.Context, claim func(*worker) (bool, error)) error {
	f, err := lockfile.Open(p.queuePath())
	if err != nil {
		return err
	}
	w := &worker{file: f, pool: p.pool()}
	sleep := recheckEvery
	if p.req.Sizer != nil {
		sleep = time.Millisecond
	}
	for ; ; sleep = min(2*sleep, recheckEvery) {
		seen := w.futex().Value()
		ok, err := claim(w)
		if ok {
			p.worker = w
			return nil
		}
		if err == nil {
			w.futex().Wait(seen, sleep)
			err = context.Cause(ctx)
		}
		if err != nil {
			f.Release()
			return err
		}
	}
}

// claimWithinPool takes a free slot below the pool's present size. When the pool shrinks,
// the calls in the slots above that finish, and are not replaced.
func (p *Pass) claimWithinPool(w *worker) (bool, error) {
	size, limit := p.req.Workers, maxSlots
	if p.req.Sizer != nil {
		size, limit = p.req.Sizer.Size(size), p.req.Sizer.MemoryLimit()
	}
	p.Workers = size
	p.ticket.setWorkers(size)
	usual := min(size, p.req.Workers)
	if ok, err := w.claim(0, usual); ok || err != nil {
		return ok, err
	}
	size = max(size, p.ticket.largestPool())
	if p.req.Sizer != nil && (p.req.InProcess || sizing.CPUIsSpare()) {
		size = max(size, sizing.Ceiling)
	}
	ok, err := w.claimGrown(usual, min(size, limit))
	if ok {
		p.Workers = max(p.Workers, w.slot+1)
	}
	return ok, err
}
