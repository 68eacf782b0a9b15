package network

import (
	"errors"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// gc removes every pod that the runtime does not list. With no list, or null, it removes
// only those that have vanished. CRI-O sends null for a network under Multus, whose pods it does not know.
func (s *session) gc(req *cni.Request) error {
	valid, listed, all := map[model.ID]bool{}, false, []types.GCAttachment{}
	for _, key := range cni.AttachmentKeys {
		var attachments []types.GCAttachment
		if err := cni.Get(req.Config, key, &attachments); err != nil {
			return err
		}
		listed = listed || req.Config.Has(key)
		for _, a := range attachments {
			if id := model.IDOf(s.Config.Bridge, a.ContainerID, a.IfName); !valid[id] {
				valid[id], all = true, append(all, a)
			}
		}
	}
	s.giveUpIfHung()
	table, err := s.store.PeekTable()
	if err != nil {
		return err
	}
	inv, err := s.takeInventory(table)
	if err != nil {
		return s.explain(err)
	}
	if owner := inv.owner(); owner != "" && owner != s.Name {
		return nil // none of those pods is this network's
	}

	var errs []error
	for _, m := range inv.members {
		if !valid[m.id] {
			errs = append(errs, s.collect(m.id, listed))
		}
	}
	if listed {
		errs = append(errs, s.caller.plugin.Collect(s.ctx, all))
	}
	return errors.Join(errs...)
}

// collect passes over a pod that a call is at work on.
func (s *session) collect(id model.ID, evenIfRunning bool) error {
	if locked, err := s.store.TryLockPod(id); !locked {
		return err
	}
	defer s.store.UnlockPod(id)
	if !evenIfRunning && !links.IsGone(id.Name()) {
		return nil
	}
	return s.remove(id, func(pod model.Pod) error {
		if pod.Addresses == nil {
			return nil
		}
		return s.caller.plugin.Release(s.ctx, pod)
	})
}
