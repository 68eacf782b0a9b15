package verbs

import (
	"errors"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/reconcile"
)

// gc removes every pod that the runtime does not list. With no list, or null, it removes
// only those that have vanished. CRI-O sends null for a network under Multus, whose pods it does not know.
func (c call) gc() error {
	valid, listed, all := map[model.ID]bool{}, false, []types.GCAttachment{}
	for _, key := range cni.AttachmentKeys {
		var attachments []types.GCAttachment
		if err := cni.Get(c.req.Config, key, &attachments); err != nil {
			return err
		}
		listed = listed || c.req.Config.Has(key)
		for _, a := range attachments {
			if id := model.IDOf(c.Config.Bridge, a.ContainerID, a.IfName); !valid[id] {
				valid[id], all = true, append(all, a)
			}
		}
	}
	c.OVS.GiveUpIfHung(c.Ctx)
	pods, err := reconcile.Pods(c.Site)
	if errors.Is(err, reconcile.ErrOtherNetwork) {
		return nil
	} else if err != nil {
		return err
	}
	var errs []error
	for _, id := range pods {
		if !valid[id] {
			errs = append(errs, c.collect(id, listed))
		}
	}
	if listed {
		errs = append(errs, c.Caller.Plugin.Collect(c.Ctx, all))
	}
	return errors.Join(errs...)
}

// collect passes over a pod that a call is at work on.
func (c call) collect(id model.ID, evenIfRunning bool) error {
	if locked, err := c.Store.TryLockPod(id); !locked {
		return err
	}
	defer c.Store.UnlockPod(id)
	if !evenIfRunning && !links.IsGone(id.Name()) {
		return nil
	}
	return c.remove(id, onSwitch, func(pod model.Pod) error {
		if pod.Addresses == nil {
			return nil
		}
		return c.Caller.Plugin.Release(c.Ctx, pod)
	})
}
