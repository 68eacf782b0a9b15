package verbs

import (
	"context"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
)

// These keep what the datapath has cached for one pod from applying to the next. See state.Departures.

// flushLimit is how long a DEL lets a slow switch keep it from cutting its pod off.
const flushLimit = 100 * time.Millisecond

// flush keeps the datapath from sending anything more to a pod, while its port is still its own.
func (c call) flush(id model.ID) {
	c.stopwatch.begin(stepRevalidation)
	ctx, cancel := context.WithTimeout(c.Ctx, flushLimit)
	defer cancel()
	ovs := bridge.NewClient(ctx, c.Config.OVSRunDir, c.Config.Bridge)
	defer ovs.Close()
	earlier := c.Store.Departures()
	// The kernel's datapath has freed the port of a veth that is gone.
	if links.IsGone(id.Name()) || ovs.DeleteFlows(pipeline.PodCookie(id)) != nil || ovs.Revalidate() != nil || links.IsGone(id.Name()) {
		c.Store.LeaveFlush(id) // the rest of the DEL reports a switch that is more than slow
		return
	}
	c.Store.NoteFlush(earlier)
}

// forgetLastOwner comes before the pod has a port, so that it gets nothing that was meant for a pod which has left.
func (l lease) forgetLastOwner() error {
	return l.orRepair(func() error {
		l.stopwatch.begin(stepSwitch)
		if err := l.OVS.DialFlows(); err != nil {
			return fault{err}
		}
		if l.past.reused {
			if err := l.forgetConnections(); err != nil {
				return err
			}
		}
		// The switch must have dropped an old port of this name, or it would take the new for the same and keep the dead veth.
		if l.past.returning {
			l.stopwatch.begin(stepSwitch)
			if err := l.OVS.Sync(); err != nil {
				return fault{err}
			}
		}
		if left := l.Store.Departures(); !left.Flushed {
			return asFault(l.revalidate(left))
		}
		return nil
	})
}

// forgetConnections deletes the last owner's. Or a stream that it was masqueraded for would reach this pod.
func (l lease) forgetConnections() error {
	l.stopwatch.begin(stepConntrack)
	if err := links.ForgetConnections(l.pod.Addrs()); err != nil || !l.Userspace() {
		return err
	}
	var learned []openflow.Message
	for _, a := range l.pod.Addrs() {
		learned = append(learned, pipeline.ForgetRequests(a)...)
	}
	return asFault(l.OVS.ForgetConnections(l.pod.Addrs(), learned))
}

// outwaitCache comes once the pod has its port and flows, so that its first packets are not dropped.
// What a flushed pod leaves in the cache applies only to its own addresses, MAC and OpenFlow port.
func (l lease) outwaitCache(cachedDrops bool) error {
	if left := l.Store.Departures(); cachedDrops || !left.Flushed || (l.past.lately && time.Since(left.Last) < pipeline.CacheLife) {
		return l.revalidate(left)
	}
	return nil
}

func (l lease) revalidate(left state.Departures) error {
	l.stopwatch.begin(stepRevalidation)
	err := l.OVS.Revalidate()
	if err == nil {
		l.Store.NoteFlush(left)
	}
	return err
}
