package admission

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/meta/config"
	"github.com/sluice-cni/sluice/pkg/internal/meta/pace"
	"github.com/sluice-cni/sluice/pkg/internal/meta/podfacts"
	"github.com/sluice-cni/sluice/pkg/internal/meta/qos"
	"github.com/sluice-cni/sluice/pkg/internal/meta/reload"
	"github.com/sluice-cni/sluice/pkg/internal/meta/startup"
	"github.com/sluice-cni/sluice/pkg/internal/sys/usage"
)

// A Part is a call's part in pacing.
type Part struct {
	Pod     startup.Pod
	Table   startup.Table
	Exempt  bool // it counts as starting, but is not held
	Limited bool // by maxClass, so nothing that the pod asks for exempts it
	Folders reload.Folders
}

// NewPart returns a pod's part under a config. paceOff is what its annotation asks for.
func NewPart(c *config.Config, pod startup.Pod, class qos.Class, paceOff bool) *Part {
	limited := c.Limits(pod.Namespace)
	return &Part{Pod: pod, Table: TableOf(c), Exempt: class == qos.Critical || paceOff && !limited, Limited: limited}
}

// TableOf returns the pods that are starting under a config.
func TableOf(c *config.Config) startup.Table {
	return startup.Table{RunDir: c.RunDir, MaxStarting: c.MaxStarting, Timeout: c.StartTimeout}
}

// firstInterface is what every Kubernetes runtime names a pod's first interface. Holding
// any other would only delay a pod that has been admitted, or that will be held anyway.
const firstInterface = "eth0"

// How often a held call looks for a reason to leave its line. When the head leaves, the next
// looks at once, so a reason that they share empties the line in moments.
const (
	lookInLine = time.Second
	lookAtHead = 100 * time.Millisecond
)

// The reasons to leave a line, other than its time limit and a DEL.
var (
	errExempt  = errors.New("it need not wait")
	errReload  = cni.Deferf(startup.NothingWrong + "it has stepped aside so that the runtime can reload its CNI config, and the kubelet will try again")
	errDeleted = cni.Deferf("the pod was deleted while it waited for its turn to start")
)

// pace holds an ADD while too many pods are starting, and then has its pod count as one.
//
// Held ADDs wait in fair queues of their own, ahead of the one for workers, and have only
// their attachment's lock. So no call that is exempt from pacing ever waits behind them.
func (p *Pass) pace(ctx context.Context) error {
	call, pacing := p.req.Call, p.req.Pacing
	if pacing == nil || call.IfName != firstInterface || call.Command == cni.Check {
		return nil
	}
	var err error
	if p.starting, err = pace.Open(p.req.RunDir, pace.Pod{Attachment: uint64(p.attachmentKey), Cgroup: pacing.Pod.Cgroup}); err != nil {
		return nil // pacing never fails a pod
	}
	if call.Command == cni.Del {
		p.starting.Deleted()
		pacing.Table.Deleted(pacing.Pod.UID)
		return nil
	}
	startup.NoteShell(p.req.RunDir)
	ctx, stop := p.preemptible(ctx, p.attachmentKey)
	defer stop()
	if err := p.awaitTurnInADD(ctx); err != nil {
		return err
	}
	if pacing.Exempt {
		p.starting.Admit()
		return nil
	}
	return p.awaitSandbox(ctx)
}

// awaitSandbox returns an error only if the pod has been deleted.
func (p *Pass) awaitSandbox(ctx context.Context) error {
	arrived, arrivedAt := time.Now(), pace.Now()
	p.ticket.setHeld(false)
	// This limit needs no other process, so it works even behind a head that is frozen.
	maxHold := pace.MaxHold(p.req.Limit)
	ctx, cancel := context.WithTimeout(ctx, maxHold)
	defer cancel()
	admitted := false
	err := p.standInLine(ctx, paceFile, p.whyLeave, func(ctx context.Context) bool {
		pod := p.req.Pacing.Pod
		cpus := usage.AllowanceOf(pod.Cgroup, pod.CPUs)
		p.starting.Wait(ctx, p.req.Pacing.Table.MaxStarting, cpus, func() time.Time {
			return pace.GiveWay(time.Now(), append(p.ticket.othersHeldSince(), arrived), maxHold)
		})
		if admitted = ctx.Err() == nil; admitted {
			p.starting.Admit() // while it is still the head, so that the next one counts this pod
		}
		return admitted
	})
	p.noteWait(arrived, err != nil || p.starting.HeldSince(arrivedAt))
	if isDeleted(err) {
		return err
	}
	if !admitted {
		p.starting.Admit()
	}
	return nil
}

func isDeleted(err error) bool { return errors.Is(err, errWithdrawn) || errors.Is(err, errDeleted) }

// noteWait adds a wait in line to the call's. One that was not held only passed through.
func (p *Pass) noteWait(since time.Time, held bool) {
	waited := time.Since(since)
	if p.Waits.Queue += waited; held {
		p.Waits.Pace += waited
	}
	if p.ticket != nil {
		p.ticket.Held = p.Waits.Pace
	}
}

// whyLeave returns a reason for any held call to leave its line, or nil. The agent may be slower
// than the kubelet to hear of a pod, so the facts are read again each time.
func (p *Pass) whyLeave() error {
	switch facts := podfacts.Node.Read(p.req.Pacing.Pod.UID); {
	case facts.Deleted: // the kubelet does not call off what it has asked of the runtime
		return errDeleted
	case facts.Exempt() && !p.req.Pacing.Limited:
		return errExempt
	case p.req.Call.Command == cni.Add && p.req.Pacing.Folders.ChangedSince(p.start):
		return errReload
	}
	return nil
}

// standInLine waits until the call is the head of a fair queue, and then in atHead, which reports
// whether it was let in. If not, it returns what ended ctx, or the first reason that whyLeave gave.
// Without a queue there is no wait.
func (p *Pass) standInLine(ctx context.Context, file string, whyLeave func() error, atHead func(context.Context) bool) error {
	ctx, leave := context.WithCancelCause(ctx)
	var looking sync.WaitGroup
	defer looking.Wait()
	defer leave(nil)
	arrived, look := time.Now(), time.NewTicker(lookInLine)
	defer look.Stop()
	looking.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-look.C:
			}
			if reason := whyLeave(); reason != nil {
				leave(reason)
			}
		}
	})

	gates, err := p.queue(filepath.Join(p.req.RunDir, file)).climb(ctx)
	defer gates.Release()
	if err != nil {
		return context.Cause(ctx)
	}
	if look.Reset(lookAtHead); time.Since(arrived) > lookAtHead {
		if reason := whyLeave(); reason != nil {
			return reason
		}
	}
	if atHead(ctx) {
		return nil
	}
	return context.Cause(ctx)
}
