package admission

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/meta/pace"
	"github.com/sluice-cni/sluice/pkg/internal/meta/podfacts"
	"github.com/sluice-cni/sluice/pkg/internal/meta/startup"
)

var (
	errOvertook = errors.New("it has had its turn ahead of the line")
	errLongLine = cni.Deferf(startup.NothingWrong + "the pods ahead of it keep the CPU busy, and the kubelet will try again")
)

// HoldContainer waits for a container's turn, and returns how long it was held. The only error is
// that its pod has been deleted. A hook that ran out of time would fail its container, so in a line
// that is too long for that, containers go at even intervals however busy the node is.
func HoldContainer(ctx context.Context, r Request) (time.Duration, error) {
	p := &Pass{req: r, start: time.Now(), ticket: takeTicket(r, sandboxKeys{})}
	defer p.ticket.release()
	defer r.Pacing.Table.Ask(r.Pacing.Pod.UID).Release()
	maxHold := startup.MaxHold(r.Limit)
	ctx, cancel := context.WithTimeout(ctx, maxHold)
	defer cancel()
	err := p.awaitTurn(ctx, p.whyLeave, func(ctx context.Context) bool {
		became := time.Now()
		return r.Pacing.Table.Wait(ctx, r.Pacing.Pod, func() bool {
			// More may join the line while this one is its head.
			return time.Now().After(pace.GiveWay(became, append(p.ticket.othersHeldSince(), p.start), maxHold))
		})
	})
	if errors.Is(err, errDeleted) {
		r.Pacing.Table.End(r.Pacing.Pod.UID)
		return p.Waits.Pace, err
	}
	if err != nil {
		r.Pacing.Table.Admit(r.Pacing.Pod)
	}
	return p.Waits.Pace, nil
}

// awaitTurnInADD is for a runtime whose containers cannot wait for their turns. Unlike a hook, an
// ADD can be sent back with no restart counted, so it never goes out of turn.
func (p *Pass) awaitTurnInADD(ctx context.Context) error {
	pacing := p.req.Pacing
	// A pod with no probe counts so briefly that the line for sandboxes is enough.
	needless := func() bool { return startup.HooksWait(p.req.RunDir) || podfacts.Node.Read(pacing.Pod.UID).Unprobed() }
	if needless() {
		return nil
	}
	if p.turn = pacing.Table.Ask(pacing.Pod.UID); pacing.Exempt {
		pacing.Table.Admit(pacing.Pod)
		return nil
	}
	// Were a burst's ADDs all sent back at once, the CPUs would idle until the kubelet returned with them.
	maxHold := startup.MaxHold(p.req.Limit)
	ctx, cancel := context.WithTimeoutCause(ctx, maxHold-rand.N(maxHold/4+1), errLongLine)
	defer cancel()
	err := p.awaitTurn(ctx, func() error {
		if needless() {
			return errExempt
		}
		return p.whyLeave()
	}, func(ctx context.Context) bool {
		return pacing.Table.Wait(ctx, pacing.Pod, func() bool { return false })
	})
	if errors.Is(err, errExempt) {
		return nil
	}
	return err
}

// awaitTurn returns nil if the pod has its turn, and otherwise why it has left the line.
func (p *Pass) awaitTurn(ctx context.Context, whyLeave func() error, atHead func(context.Context) bool) error {
	table, pod := p.req.Pacing.Table, p.req.Pacing.Pod
	arrived, arrivedAt := time.Now(), pace.Now()
	if table.Overtake(pod) {
		return nil
	}
	p.ticket.setHeld(true)
	err := p.standInLine(ctx, turnsFile, func() error {
		if reason := whyLeave(); reason != nil || !table.Overtake(pod) {
			return reason
		}
		return errOvertook
	}, atHead)
	if p.noteWait(arrived, err != nil || table.HeldSince(arrivedAt)); errors.Is(err, errOvertook) {
		return nil
	}
	return err
}
