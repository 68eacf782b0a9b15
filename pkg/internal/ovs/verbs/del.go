package verbs

import (
	"bytes"
	"cmp"
	"errors"
	"time"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
)

// cutOffAfter is how long a DEL waits for a repair before it takes the veth down.
const cutOffAfter = time.Second

// A reach is how far a pod may have got.
type reach bool

const (
	beforeSwitch reach = false // the switch has been sent nothing, and so is not needed to remove it
	onSwitch     reach = true
)

// del needs neither the pod's namespace nor any state. It succeeds only if the pod's veth is surely gone.
func (c call) del() error {
	c.OVS.GiveUpIfHung(c.Ctx)
	if err := deleteVethOfResult(c.req, c.id); err != nil {
		return err
	}
	if !c.Store.Exists() && links.IsGone(c.id.Name()) { // there is nothing to lock, and no reason to make a folder
		return c.cutOff(nil)
	}
	if err := c.Store.LockPod(c.Ctx, c.id); err != nil && c.Ctx.Err() != nil {
		return err
	} else if err != nil {
		return c.cutOff(err)
	}
	return c.removeOwn(onSwitch)
}

// cutOff is a DEL with no usable state folder. It is all there is to do, unless the pod has a lease.
func (c call) cutOff(lockErr error) error {
	if _, err := c.detach(departure{id: c.id}, onSwitch); err != nil {
		return err
	}
	if table, err := c.Store.PeekTable(); err != nil || table.Holds(c.id) {
		return cni.Errorf(types.ErrTryAgainLater, "the pod is cut off, but another DEL must free its address: %w", cmp.Or(lockErr, err, errors.New("it has a lease")))
	}
	return c.Caller.Plugin.Call(c.Ctx, cni.Del)
}

// deleteVethOfResult cuts off a pod that was added while the config named another bridge, and so has another ID.
func deleteVethOfResult(req *cni.Request, id model.ID) error {
	if bytes.Contains(req.Config["prevResult"], []byte(id.Name())) {
		return nil // as nearly always, which saves parsing it
	}
	prev, err := prevResult(req)
	if err != nil {
		return nil // DEL must work without one
	}
	for i := 1; i < len(prev.Interfaces); i++ {
		host, pod := prev.Interfaces[i-1], prev.Interfaces[i]
		if other, ok := model.ParseName(host.Name); ok && other != id && pod.Name == req.IfName {
			return links.Delete(host.Name)
		}
	}
	return nil
}

// removeOwn removes the pod that a call is for.
func (c call) removeOwn(got reach) error {
	return c.remove(c.id, got, func(pod model.Pod) error {
		if pod.Link.InSandbox {
			if sandbox, err := links.OpenSandbox(c.req.NetNS); err == nil { // or it is gone, with all that was in it
				defer sandbox.Close()
				if err := sandbox.Tidy(c.req.IfName, pod.Addrs()); err != nil {
					return err
				}
			}
		}
		return c.Caller.Plugin.Call(c.Ctx, cni.Del)
	})
}

// remove takes away a pod whose lock is held. finish is given the pod's record,
// or the zero Pod, once it is off the bridge. The lease goes last, so that nobody
// gets the address or port number while anything of this pod remains.
func (c call) remove(id model.ID, got reach, finish func(model.Pod) error) error {
	d, err := c.markLeaving(id)
	if err != nil {
		defer c.Store.LeaveFlush()()
		return cmp.Or(links.Delete(id.Name()), err)
	}
	defer d.unmark()
	pod, err := c.detach(d, got)
	c.stopwatch.begin(stepAddress)
	if err == nil {
		err = finish(pod)
	}
	if err = c.release(d, pod, err); errors.Is(err, errStateLost) {
		return c.remove(id, got, finish) // a repair in the new state folder may have put the pod back
	}
	return err
}

// A departure is a pod that repair will not put back.
type departure struct {
	id     model.ID
	leased bool
	marked bool // it may have had a port
	folder int  // see state.Store.Reopened
	unmark func()
}

func (c call) markLeaving(id model.ID) (departure, error) {
	c.stopwatch.begin(stepAddress)
	table, unlock, err := c.Store.LockTableOr(c.Ctx, cutOffAfter, func() { _ = links.SetDown(id.Name()) }) // detach deletes it, and reports a failure
	if err != nil {
		return departure{}, err
	}
	defer unlock()
	d := departure{id: id, leased: table.Holds(id), folder: c.Store.Reopened(), unmark: func() {}}
	if d.leased || !table.Sound() || !links.IsGone(id.Name()) {
		d.marked, d.unmark = true, c.Store.MarkLeaving(id)
	}
	return d, nil
}

var errStateLost = errors.New("the state folder was lost during a DEL")

// release frees the pod's slot and removes its record, unless an earlier step has failed.
func (c call) release(d departure, pod model.Pod, failure error) error {
	table, unlock, err := c.Store.LockTable(c.Ctx)
	if err != nil {
		return cmp.Or(failure, err)
	}
	defer unlock()
	switch {
	case failure != nil:
		_ = table.AskForRepair() // some runtimes never retry a DEL
		return failure
	case c.Store.Reopened() != d.folder:
		return errStateLost
	case d.leased && (pod.Link.Requested || pod.Addresses == nil):
		// Another pod may have asked for the same slot's address in the other family. Repair hands it the lease.
		if err := table.AskForRepair(); err != nil {
			return err
		}
	}
	return cmp.Or(c.Store.RemovePod(d.id), table.Release(d.id))
}

// unplug takes a pod off the switch, as far as that answers, and deletes its veth. It returns the record that was on its port.
func (c call) unplug(d departure) (record string, switchErr, vethErr error) {
	freed, switchErr := c.flush(d)
	defer freed()
	// The userspace switch closes each port's socket in its one thread, which takes far less once the veth is gone.
	vethFirst := c.Config.Datapath == ovsconfig.Userspace
	if vethFirst {
		vethErr = c.deleteVeth(d.id)
	}
	c.stopwatch.begin(stepSwitch)
	record, hasBridge, err := c.OVS.RemovePort(d.id.Name())
	if !vethFirst {
		// A switch that still has the port asks about the veth, and for one that is gone the kernel runs modprobe.
		if err == nil && switchErr == nil && !links.IsGone(d.id.Name()) {
			err = c.OVS.Sync()
		}
		vethErr = c.deleteVeth(d.id)
	}
	if err == nil && !hasBridge && errors.Is(switchErr, bridge.ErrDown) {
		switchErr = nil // no bridge, no flows
	}
	return record, cmp.Or(err, switchErr), vethErr
}

func (c call) deleteVeth(id model.ID) error {
	c.stopwatch.begin(stepVeth)
	return links.Delete(id.Name())
}

// detach removes the pod's flows, port and veth, and as many as it can. It returns the pod's record.
func (c call) detach(d departure, got reach) (model.Pod, error) {
	id, leased := d.id, d.leased && got == onSwitch
	inOVSDB, err, vethErr := c.unplug(d)
	inFolder, readErr := c.Store.PodText(id)
	if vethErr != nil {
		return model.Pod{}, cni.Errorf(types.ErrTryAgainLater, "the pod may still have its network: %w", vethErr)
	}
	// Without a lease the switch has nothing of the pod, or else the table is
	// unsound and a repair is due, which will remove it.
	if err = c.OVS.Explain(err); !leased && (errors.Is(err, bridge.ErrDown) || errors.Is(err, bridge.ErrHung)) {
		err = nil
	}
	pod, _ := state.DecodeEither(id, inFolder, inOVSDB)
	if proxyErr := c.eachProxy(description.ProxiesOf(id, pod), links.Gateway.DeleteNeighbour); proxyErr != nil && !links.IsGone(c.Config.Bridge) {
		err = cmp.Or(err, proxyErr)
	}
	if err = cmp.Or(err, readErr, links.DeleteHostRoutes(pod.Addrs())); err != nil {
		return pod, cni.Errorf(types.ErrTryAgainLater, "the pod is cut off, but another DEL or the next ADD must clear its port and flows: %w", err)
	}
	return pod, nil
}
