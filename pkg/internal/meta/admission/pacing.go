package admission

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/meta/pace"
	"github.com/sluice-cni/sluice/pkg/internal/meta/qos"
)

// firstInterface is what every Kubernetes runtime names a pod's first interface. Holding
// any other would only delay a pod that has been admitted, or that will be held anyway.
const firstInterface = "eth0"

// pace holds an ADD while too many pods are starting, and then has its pod count as one.
//
// Held ADDs wait in a fair queue of their own, ahead of the one for workers, and have only
// their attachment's lock. So no call that is exempt from pacing ever waits behind them.
func (p *Pass) pace(ctx context.Context) error {
	call := p.req.Call
	if p.req.Cgroup == "" || call.IfName != firstInterface || call.Command == cni.Check {
		return nil
	}
	var err error
	if p.starting, err = pace.Open(p.req.RunDir, pace.Pod{Attachment: uint64(p.attachmentKey), Cgroup: p.req.Cgroup}); err != nil {
		return nil // pacing never fails a pod
	}
	switch {
	case call.Command == cni.Del:
		p.starting.Deleted()
	case p.req.Class == qos.Critical:
		p.starting.Admit()
	default:
		return p.hold(ctx)
	}
	return nil
}

// hold returns an error only if a DEL has withdrawn the ADD.
func (p *Pass) hold(ctx context.Context) error {
	arrived, arrivedAt := time.Now(), pace.Now()
	p.ticket.set(Pacing)
	ctx, stop := p.preemptible(ctx, p.attachmentKey)
	defer stop()
	// This limit needs no other process, so it works even behind a head that is frozen.
	maxHold := pace.MaxHold(p.req.Limit)
	ctx, cancel := context.WithTimeout(ctx, maxHold)
	defer cancel()

	gates, err := p.queue(filepath.Join(p.req.RunDir, paceFile)).climb(ctx)
	defer gates.Release() // only after Admit, so that the next head counts this pod
	if err == nil {
		maxStarting := p.req.MaxStarting
		if maxStarting == 0 {
			maxStarting = pace.DefaultMaxStarting()
		}
		p.starting.Wait(ctx, maxStarting, func() time.Time {
			return pace.GiveWay(time.Now(), append(p.ticket.othersPacingSince(), arrived), maxHold)
		})
	}
	waited := time.Since(arrived)
	p.Waits.Queue += waited
	if ctx.Err() != nil || p.starting.HeldSince(arrivedAt) { // otherwise it only passed through
		p.Waits.Pace = waited
	}
	if err := context.Cause(ctx); errors.Is(err, errWithdrawn) {
		return err
	}
	p.starting.Admit()
	return nil
}

// othersPacingSince returns when each of the other held ADDs arrived.
func (t *ticket) othersPacingSince() (arrivals []time.Time) {
	for _, e := range t.others(func(e entry) bool { return e.State == Pacing }) {
		arrivals = append(arrivals, e.Since)
	}
	return arrivals
}
