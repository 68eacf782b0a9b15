package network

import (
	"bytes"
	"cmp"
	"errors"
	"time"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
)

// cutOffAfter is how long a DEL waits for a repair before it deletes the veth regardless.
const cutOffAfter = time.Second

// del needs neither the pod's namespace nor any state. It succeeds only if the pod's veth is surely gone.
func (s *session) del(req *cni.Request) error {
	s.giveUpIfHung()
	id := s.idOf(req)
	if err := deleteVethOfResult(req, id); err != nil {
		return err
	}
	var lockErr error
	if s.store.Exists() || !links.IsGone(id.Name()) { // or there is nothing to lock, and no reason to make a folder
		if lockErr = s.store.LockPod(s.ctx, id); lockErr == nil {
			return s.removeOwn(req)
		} else if s.ctx.Err() != nil {
			return lockErr
		}
	}
	// With no usable state folder the pod can still be cut off. That is all there is to do, unless it has a lease.
	if _, err := s.detach(id, false); err != nil {
		return err
	}
	if table, err := s.store.PeekTable(); err != nil || table.Holds(id) {
		return cni.Errorf(types.ErrTryAgainLater, "the pod is cut off, but another DEL must free its address: %w", cmp.Or(lockErr, err, errors.New("it has a lease")))
	}
	return s.caller.plugin.Call(s.ctx, cni.Del)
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
func (s *session) removeOwn(req *cni.Request) error {
	return s.remove(s.idOf(req), func(pod model.Pod) error {
		if pod.Link.InSandbox {
			if sandbox, err := links.OpenSandbox(req.NetNS); err == nil { // or it is gone, with all that was in it
				defer sandbox.Close()
				if err := sandbox.Tidy(req.IfName, pod.Addrs()); err != nil {
					return err
				}
			}
		}
		return s.caller.plugin.Call(s.ctx, cni.Del)
	})
}

// remove takes away a pod whose lock is held. finish is given the pod's record,
// or the zero Pod, once it is off the bridge. The lease goes last, so that nobody
// gets the address or port number while anything of this pod remains.
func (s *session) remove(id model.ID, finish func(model.Pod) error) error {
	s.stopwatch.begin(stepAddress)
	cutOff := time.AfterFunc(cutOffAfter, func() { _ = links.Delete(id.Name()) }) // detach reports a failure
	table, unlock, err := s.store.LockTable(s.ctx)
	cutOff.Stop()
	if err != nil {
		return cmp.Or(links.Delete(id.Name()), err)
	}
	held, reopened := table.Holds(id), s.store.Reopened()
	flushes, unmark := false, func() {}
	if held || !table.Sound() {
		flushes, unmark = s.store.MarkLeaving(id, held)
	}
	defer unmark()
	unlock()

	if flushes {
		s.flush(id)
	}
	pod, err := s.detach(id, held && !s.unattached)
	s.stopwatch.begin(stepAddress)
	if err == nil {
		err = finish(pod)
	}

	table, unlock, lockErr := s.store.LockTable(s.ctx)
	if lockErr != nil {
		return cmp.Or(err, lockErr)
	}
	if err == nil && s.store.Reopened() != reopened {
		unlock()
		return s.remove(id, finish) // a repair in the new state folder may have put the pod back
	}
	defer unlock()
	if err != nil {
		_ = table.AskForRepair() // some runtimes never retry a DEL
		return err
	}
	// Another pod may have asked for the same slot's address in the other family. Repair hands it the lease.
	if held && (pod.Link.Requested || pod.Addresses == nil) {
		if err := table.AskForRepair(); err != nil {
			return err
		}
	}
	return cmp.Or(s.store.RemovePod(id), table.Release(id))
}

// detach removes the veth, port and flows side by side, and as many as it can. It returns the pod's record.
func (s *session) detach(id model.ID, leased bool) (model.Pod, error) {
	s.stopwatch.begin(stepSwitch)
	await := s.ovs.SendRemoval(id.Name(), pipeline.PodCookie(id))
	s.stopwatch.begin(stepVeth)
	vethErr := links.Delete(id.Name())
	s.stopwatch.begin(stepSwitch)
	inFolder, readErr := s.store.PodText(id)
	inOVSDB, err := await()
	if vethErr != nil {
		return model.Pod{}, cni.Errorf(types.ErrTryAgainLater, "the pod may still have its network: %w", vethErr)
	}
	// Without a lease the switch has nothing of the pod, or else the table is
	// unsound and a repair is due, which will remove it.
	if err = s.explain(err); !leased && (errors.Is(err, bridge.ErrDown) || errors.Is(err, bridge.ErrHung)) {
		err = nil
	}
	pod, _ := recordOf(id, inFolder, inOVSDB)
	if err = cmp.Or(err, readErr, s.deleteProxies(id, pod)); err != nil {
		return pod, cni.Errorf(types.ErrTryAgainLater, "the pod is cut off, but another DEL or the next ADD must clear its port and flows: %w", err)
	}
	return pod, nil
}

func (s *session) deleteProxies(id model.ID, pod model.Pod) error {
	for _, proxy := range description.ProxiesOf(id, pod) {
		gateway, err := links.FindGateway(s.Config.Bridge)
		if err == nil {
			err = gateway.DeleteNeighbour(proxy)
		}
		if err != nil && !links.IsGone(s.Config.Bridge) {
			return err
		}
	}
	return nil
}
