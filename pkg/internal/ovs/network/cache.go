package network

import (
	"context"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
)

// These keep what the datapath has cached for one pod from applying to the next. See state.Departures.

// flushLimit is how long a DEL lets a slow switch keep it from cutting its pod off.
const flushLimit = 100 * time.Millisecond

// flush keeps the datapath from sending anything more to a pod, while its port is still its own.
func (s *session) flush(id model.ID) {
	s.stopwatch.begin(stepRevalidation)
	ctx, cancel := context.WithTimeout(s.ctx, flushLimit)
	defer cancel()
	ovs := bridge.NewClient(ctx, s.Config.OVSRunDir, s.Config.Bridge)
	defer ovs.Close()
	earlier := s.store.Departures()
	// The kernel's datapath has freed the port of a veth that is gone.
	if links.IsGone(id.Name()) || ovs.DeleteFlows(pipeline.PodCookie(id)) != nil || ovs.Revalidate() != nil || links.IsGone(id.Name()) {
		s.store.LeaveFlush(id) // the rest of the DEL reports a switch that is more than slow
		return
	}
	s.store.NoteFlush(earlier)
}

// outwaitCache comes once the pod has its port and flows. What a flushed pod leaves
// in the cache applies only to its own addresses, MAC and OpenFlow port.
func (a *addition) outwaitCache() error {
	left := a.store.Departures()
	lately := time.Since(left.Last).Abs() < pipeline.CacheLife
	if mustWait := a.cachedDrops || (lately && (!left.Flushed || a.mayFollowAnother)); !mustWait {
		return nil
	}
	a.stopwatch.begin(stepRevalidation)
	err := a.ovs.Revalidate()
	if err == nil {
		a.store.NoteFlush(left)
	}
	return err
}
