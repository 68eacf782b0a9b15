package network

import (
	"errors"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// attachmentKeys are the two names under which runtimes send GC's list.
var attachmentKeys = []string{"cni.dev/valid-attachments", "cni.dev/attachments"}

// gc removes every pod that the runtime does not list. With no list at all it
// removes only those that have vanished, since taking that for an empty list
// would cut off the whole node.
func (s *session) gc(req *cni.Request) error {
	valid, listed, all := map[model.ID]bool{}, false, []types.GCAttachment{}
	for _, key := range attachmentKeys {
		var attachments []types.GCAttachment
		if err := cni.Get(req.Config, key, &attachments); err != nil {
			return err
		}
		listed = listed || req.Config[key] != nil
		for _, a := range attachments {
			if id := model.IDOf(s.config.Bridge, a.ContainerID, a.IfName); !valid[id] {
				valid[id], all = true, append(all, a)
			}
		}
	}
	d, err := s.readDatabase()
	if err != nil {
		return err
	}
	if owner := d.owner(); owner != "" && owner != s.name {
		return nil // none of those pods is this network's
	}

	var errs []error
	for id, port := range s.known(s.store.PeekTable(), d) {
		if valid[id] || !s.store.TryLockPod(id) {
			continue
		}
		if listed || links.IsGone(id.Name()) {
			pod, recorded := s.recordOf(id, port)
			errs = append(errs, s.remove(id, func() error {
				if !recorded {
					return nil
				}
				return s.ipam.release(s.ctx, pod)
			}))
		}
		s.store.UnlockPod(id)
	}
	if listed {
		errs = append(errs, s.ipam.collect(s.ctx, all))
	}
	return errors.Join(errs...)
}
