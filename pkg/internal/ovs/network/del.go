package network

import (
	"cmp"
	"errors"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/ovsdb"
)

// del never enters the pod's namespace, and needs no state to be sound.
func (s *session) del(req *cni.Request) error {
	id := s.idOf(req)
	freeAddresses := func() error { return s.ipam.call(s.ctx, cni.Del) }
	if err := s.store.LockPod(s.ctx, id); err != nil {
		if s.ctx.Err() != nil {
			return err
		}
		// With no state folder there is no lease to keep for a retry.
		_ = s.detach(id)
		return freeAddresses()
	}
	return s.remove(id, freeAddresses)
}

// remove takes away a pod whose lock is held. The lease goes last, so that
// nobody gets the address or port number while anything of this pod remains.
func (s *session) remove(id model.ID, freeAddresses func() error) error {
	table, unlock, err := s.store.LockTable(s.ctx)
	if err != nil {
		return err
	}
	_, held := table.SlotOf(id)
	if held || !table.Sound() {
		defer s.store.MarkLeaving(id)()
	}
	unlock()

	// Without a lease the switch has nothing of the pod, or else the table is
	// unsound and a repair is due, which will remove it.
	if err = s.detach(id); err != nil && held {
		err = cni.Errorf(types.ErrTryAgainLater, "the pod is cut off, but another DEL or the next ADD must clear its port and flows: %w", err)
	} else {
		err = freeAddresses()
	}

	table, unlock, lockErr := s.store.LockTable(s.ctx)
	if lockErr != nil {
		return cmp.Or(err, lockErr)
	}
	defer unlock()
	if err != nil {
		_ = table.AskForRepair() // some runtimes never retry a DEL
		return err
	}
	return cmp.Or(s.store.RemovePod(id), table.Release(id))
}

// detach removes the veth, port and flows side by side, and as many as it can.
func (s *session) detach(id model.ID) error {
	var flows openflow.Pending
	var port ovsdb.Pending
	portErr := s.dialDB()
	flowsErr := portErr // without its database the switch accepts a connection, but never answers
	if portErr == nil {
		flowsErr = s.dialFlows()
	}
	if flowsErr == nil {
		flows = s.flows.Begin(openflow.Delete(pipeline.PodCookie(uint64(id))))
	}
	if portErr == nil {
		port = s.db.Begin(
			ovsdb.Select("Bridge", ovsdb.Named(s.config.Bridge), "name"),
			ovsdb.Select("Port", ovsdb.Named(id.Name()), "_uuid"),
			s.deletePort(uuid("Port", id.Name())))
	}
	vethErr := links.Delete(id.Name())

	if flowsErr == nil {
		_, flowsErr = flows.Wait()
	}
	if portErr == nil {
		var r ovsdb.Results
		r, portErr = port.Wait()
		if actual := r.Row(1).UUID("_uuid"); actual != "" && actual != uuid("Port", id.Name()) { // put back by hand
			_, portErr = s.db.Transact(s.deletePort(actual))
		}
		if portErr == nil && r.Row(0) == nil && errors.Is(flowsErr, errDown) {
			flowsErr = nil // no bridge, no flows
		}
	}
	return cmp.Or(vethErr, portErr, flowsErr)
}
