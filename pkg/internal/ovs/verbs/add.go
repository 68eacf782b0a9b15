package verbs

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
)

// An addition is an ADD by one config.
type addition struct {
	call
	asked   request
	sandbox *links.Sandbox
	repairs *uint64 // the table's count of them when this ADD last looked
}

func (c call) add(chained func(string) bool) ([]byte, error) {
	result, err := prevResult(c.req)
	if err = cmp.Or(checkIfName(c.req.IfName), err); err != nil {
		return nil, err
	}
	asked, err := readRequest(c.req, chained)
	if err != nil {
		return nil, err
	}
	sandbox, err := c.openSandbox()
	if err != nil {
		return nil, err
	}
	defer sandbox.Close()
	if err := c.OVS.DialDB(); err != nil {
		return nil, err
	}
	if err := c.Store.LockPod(c.Ctx, c.id); err != nil {
		return nil, err
	}
	added, err := addition{c, asked, sandbox, new(uint64)}.byConfigInForce(addition.steps)
	if err != nil {
		return nil, err
	}
	return added.result(result, c.req)
}

// steps connects the pod, or leaves nothing of it. A step that a repair could help wraps
// itself in orRepair, and must be safe to run again. One that fails before attach is undone without the switch.
func (a addition) steps() (added, error) {
	inBurst := a.Reservations.InBurst()
	if err := a.clearLeftovers(inBurst); err != nil {
		return added{}, err
	}
	l, err := a.claim()
	if err != nil {
		return added{}, err
	}
	if l.pod, err = l.fitToNode(); err != nil {
		return added{}, a.undo(err, beforeSwitch)
	}
	if checked := l.joinBatch(inBurst); !checked {
		if l.pod, err = l.ensureKernel(); err != nil {
			return added{}, a.undo(err, beforeSwitch)
		}
	}
	if err := l.forgetLastOwner(); err != nil {
		return added{}, a.undo(err, beforeSwitch)
	}
	iface, err := l.attach()
	if err != nil {
		return added{}, a.undo(err, onSwitch)
	}
	return added{iface, []types.DNS{l.given.DNS, a.asked.dns}}, nil
}

// clearLeftovers removes what an earlier ADD of this attachment left, if no DEL followed that.
// It connects to the switch first, so that its greeting overlaps the work to come.
// In a burst that would cost the switch a pass, and is left until the batch goes.
func (a addition) clearLeftovers(inBurst bool) error {
	return a.orRepair(func() error {
		a.stopwatch.begin(stepPrepare)
		table, err := a.Store.PeekTable()
		if *a.repairs = table.Repairs(); err == nil && !table.RepairedFor(a.Fingerprint) {
			err = a.withTable(func(settled *state.Table) error { table = settled; return nil }) // which waits for a repair under way
		}
		if err != nil {
			return err
		}
		if !inBurst {
			err = a.OVS.DialFlows()
		}
		if err != nil || !table.Holds(a.id) {
			return asFault(err)
		}
		if err := a.sandbox.CheckVacant(a.req.IfName); err != nil {
			return err
		}
		return a.removeOwn(onSwitch)
	})
}

// undoLimit is for the undoing of a failed ADD, whose own time may be up.
const undoLimit = 10 * time.Second

// undo removes what a failed ADD made, and returns its error.
func (a addition) undo(cause error, got reach) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(a.Ctx), undoLimit)
	defer cancel()
	a.stopwatch.begin(stepUndo)
	a.Reservations.Close() // its lease keeps the slot for as long as that is needed
	undoing := call{a.Within(ctx), a.req, a.id, &stopwatch{}}
	if err := undoing.removeOwn(got); err != nil {
		return fmt.Errorf("%w; a DEL must remove the rest", cause)
	}
	return cause
}
