package network

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/firewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/ipam"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

const (
	undoLimit   = 10 * time.Second // for the undoing of a failed ADD, whose own time may be up
	maxAttempts = 5
)

// An addition is an ADD under way.
type addition struct {
	*session
	req     *cni.Request
	asked   request
	id      model.ID
	sandbox *links.Sandbox
	before  links.Routing // what the pod has from other networks

	repairs   uint64 // the table's count of them when this ADD last looked
	inBurst   bool   // and has yet to wait for a batch
	leases    int    // the node had, if inBurst
	attaching bool   // the switch may have something of the pod
	begun     bool   // there may be something to undo
	gateway   links.Gateway
	rules     int // in the nftables table

	given ipam.Allocation // by an IPAM plugin
	pod   model.Pod       // which has addresses once it has a slot
	// returning is true if the same attachment had a port before, and reused if its addresses had an owner.
	returning, reused bool
	mayFollowAnother  bool            // a pod that has just left may have had its addresses or its MAC
	cachedDrops       bool            // may be there, of packets that were sent to its addresses before it came
	iface             links.Interface // once the veth has been made
}

func (s *session) add(req *cni.Request, chained func(string) bool) ([]byte, error) {
	a := &addition{session: s, req: req, id: s.idOf(req)}
	result, err := prevResult(req)
	if err = cmp.Or(checkIfName(req.IfName), err); err != nil {
		return nil, err
	}
	if a.asked, err = readRequest(req, chained); err != nil {
		return nil, err
	}
	if a.sandbox, err = openSandbox(req); err != nil {
		return nil, err
	}
	defer a.sandbox.Close()
	if err := s.ovs.DialDB(); err != nil {
		return nil, err
	}
	if err := s.store.LockPod(s.ctx, a.id); err != nil {
		return nil, err
	}
	a.inBurst = s.reservations.InBurst()
	if err := a.retryAfterRepair(); err != nil {
		return nil, a.undo(err)
	}
	return a.result(result)
}

// attempt is the whole of an ADD. It may be run again, and then keeps what it has done.
func (a *addition) attempt() error {
	for _, step := range []func() error{a.findBridge, a.claim, a.checkNode, a.joinBatch, a.forgetLastOwner, a.attach, a.confirmLease} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// A fault is an error that repairing the bridge may put right.
type fault struct{ error }

func (f fault) Unwrap() error { return f.error }

// asFault marks an error as one. It leaves nil as it is.
func asFault(err error) error {
	if err == nil {
		return nil
	}
	return fault{err}
}

func (a *addition) retryAfterRepair() error {
	for attempts := 1; ; attempts++ {
		err := a.attempt()
		if _, ok := errors.AsType[fault](err); !ok || attempts == maxAttempts || a.ctx.Err() != nil {
			return err
		}
		a.stopwatch.begin(stepRepair)
		a.ovs.Close()
		done, err := a.caller.repairUnlessDone(a.ctx, a.repairs)
		if err != nil {
			return err
		}
		a.Network, a.repairs = done.inForce, done.repairs
	}
}

// findBridge connects to the switch first, so that its greeting overlaps the work to come.
// In a burst that would cost the switch a pass, and is left until the batch goes.
func (a *addition) findBridge() (err error) {
	a.stopwatch.begin(stepPrepare)
	if err = a.ovs.DialDB(); err == nil && !a.inBurst {
		err = a.ovs.DialFlows()
	}
	if err == nil {
		a.gateway, err = links.FindGateway(a.Config.Bridge)
	}
	if err == nil {
		a.rules, err = firewall.CountRules(a.Config.Bridge)
	}
	if err != nil {
		table, _ := a.store.PeekTable() // the repair reports a table that cannot be read
		a.repairs = table.Repairs()
	}
	return asFault(err)
}

// undo removes what a failed ADD made, and returns its error.
func (a *addition) undo(cause error) error {
	if !a.begun {
		return cause
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(a.ctx), undoLimit)
	defer cancel()
	a.ctx = ctx
	a.stopwatch.begin(stepUndo)
	a.stopwatch.held = true
	a.giveUpIfHung()
	a.reservations.Close() // its lease keeps the slot for as long as that is needed
	a.unattached = a.hasSlot() && !a.attaching
	if err := a.removeOwn(a.req); err != nil {
		return fmt.Errorf("%w; a DEL must remove the rest", cause)
	}
	return cause
}
