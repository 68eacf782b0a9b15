package network

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/firewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
)

// undoLimit bounds the undoing of a failed ADD, whose own time may be up.
const undoLimit = 10 * time.Second

// An addition is an ADD under way.
type addition struct {
	*session
	req     *cni.Request
	id      model.ID
	sandbox *links.Sandbox
	egress  links.Limit
	dns     types.DNS

	repairs   uint64 // as counted when we last looked
	begun     bool   // there may be something to undo
	given     allocation
	pod       model.Pod
	returning bool
	gateway   links.Gateway
	veth      links.Veth // once it has been made
}

func (s *session) add(req *cni.Request) ([]byte, error) {
	a := &addition{session: s, req: req, id: s.idOf(req)}
	result, err := a.readRequest()
	if err != nil {
		return nil, err
	}
	if a.sandbox, err = openSandbox(req); err != nil {
		return nil, err
	}
	defer a.sandbox.Close()
	if err := s.dialDB(); err != nil {
		return nil, err
	}
	if err := s.store.LockPod(s.ctx, a.id); err != nil {
		return nil, err
	}

	if err = a.mending(a.claim); err == nil {
		err = a.mending(a.attach)
	}
	if err != nil {
		return nil, a.undo(err)
	}
	return a.describe(result)
}

// A fault is an error that repairing the bridge may put right.
type fault struct{ error }

func (f fault) Unwrap() error { return f.error }

// mending runs a step, and again after a repair each time that it finds a fault.
func (a *addition) mending(step func() error) error {
	for tries := 1; ; tries++ {
		err := step()
		if _, ok := errors.AsType[fault](err); !ok || tries == 4 || a.ctx.Err() != nil {
			return err
		}
		a.hangUp()
		a.gateway = links.Gateway{} // the repair may make it anew
		if a.repairs, err = a.repairAfter(a.ctx, a.repairs, a.pod.Addresses); err != nil {
			return err
		}
	}
}

// claim gives the pod its slot and addresses.
func (a *addition) claim() error {
	if err := a.lookOver(); err != nil {
		a.repairs = a.store.PeekTable().Repairs()
		return fault{err}
	}
	if a.config.IPAM != "" && a.given.addresses == nil {
		// The table is vetted first, since clearing leftovers would free the new address.
		if err := a.withTable(func(*state.Table) error { return nil }); err != nil {
			return err
		}
		var err error
		a.begun = true
		if a.given, err = a.ipam.allocate(a.ctx, a.req.Version); err != nil {
			return a.orReclaim(err)
		}
	}
	if err := a.withTable(a.takeSlot); !errors.Is(err, errFull) {
		return err
	}
	return a.orReclaim(cni.Errorf(types.ErrTryAgainLater, "%s", a.fullText()))
}

func (n *Network) fullText() string {
	for _, subnet := range n.config.Subnets {
		if size := capacity(subnet); size == n.slots() && size < state.MaxSlots {
			return fmt.Sprintf("the subnet %s is full with %d pods: delete some, or give the node a larger one in \"subnets\"", subnet, size)
		}
	}
	return fmt.Sprintf("the bridge %s is full with %d pods: delete some", n.config.Bridge, state.MaxSlots)
}

// lookOver checks the node's side of the bridge. It connects to the switch
// first, so that the greeting overlaps the work to come.
func (a *addition) lookOver() (err error) {
	if err = a.dialFlows(); err == nil {
		a.gateway, err = links.FindGateway(a.config.Bridge)
	}
	if err != nil {
		return err
	}
	return firewall.Check(a.config.Bridge)
}

var (
	errNotSetUp = errors.New("the bridge is not set up for this config: see whether another config names the same one")
	errFull     = errors.New("no slot is free")
)

// withTable runs f under the table's lock. First it removes what an earlier ADD
// of this attachment left, if no DEL followed it.
func (a *addition) withTable(f func(*state.Table) error) error {
	for {
		table, unlock, err := a.store.LockTable(a.ctx)
		if err != nil {
			return err
		}
		a.repairs = table.Repairs()
		if !table.RepairedFor(a.fingerprint) {
			unlock()
			return fault{errNotSetUp}
		}
		if _, held := table.SlotOf(a.id); !held {
			defer unlock()
			return f(table)
		}
		unlock()
		if err := a.sandbox.CheckVacant(a.req.IfName); err != nil {
			return err
		}
		if err := a.remove(a.id, func() error { return a.ipam.call(a.ctx, cni.Del) }); err != nil {
			return err
		}
	}
}

func (a *addition) takeSlot(table *state.Table) error {
	claim, ok, err := table.Claim(a.id, a.slots())
	if !ok || err != nil {
		return cmp.Or(err, errFull)
	}
	a.begun, a.returning = true, claim.Returning
	if a.config.IPAM == "" {
		a.given.addresses = a.addressesOf(claim.Slot)
	}
	a.pod = model.Pod{
		ContainerID: a.req.ContainerID, IfName: a.req.IfName, Namespace: strings.ToValidUTF8(a.req.Pod.Namespace, "?"),
		Slot: claim.Slot, Addresses: a.given.addresses,
	}
	return a.store.WritePod(a.id, a.pod)
}

// orReclaim makes a lack of addresses a fault if pods that vanished hold some.
func (a *addition) orReclaim(err error) error {
	if table := a.store.PeekTable(); table.Repairs() != a.repairs || table.WantsRepair() || a.anyVanished(a.ctx) {
		return fault{err}
	}
	return err
}

// undo removes what a failed ADD made, and returns its error.
func (a *addition) undo(cause error) error {
	if !a.begun {
		return cause
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(a.ctx), undoLimit)
	defer cancel()
	a.hangUp()
	a.ctx = ctx
	if err := a.remove(a.id, func() error { return a.ipam.call(ctx, cni.Del) }); err != nil {
		return fmt.Errorf("%w; a DEL must remove the rest", cause)
	}
	return cause
}
