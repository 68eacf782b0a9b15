package verbs

import (
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
)

// These keep what the datapath has cached for one pod from applying to the next. See state.Departures.

// flush removes a pod's flows, and keeps the datapath from sending anything more to its port while that is
// still its own. Or else it leaves that to the next ADD. freed must be called once the port has gone.
func (c call) flush(d departure) (freed func(), err error) {
	c.stopwatch.begin(stepSwitch)
	// A veth that has gone has freed its port in the datapath, which an ADD may take before this flush.
	if d.marked && links.IsGone(d.id.Name()) {
		c.Store.NoteDeparture()
	}
	// Without its database the switch accepts a connection, but never answers.
	if err = c.OVS.DialDB(); err == nil {
		err = c.OVS.DeleteFlows(pipeline.PodCookie(d.id))
	}
	if err == nil && !links.IsGone(d.id.Name()) {
		if freed, left := c.shareFlush(); left {
			return freed, nil
		}
		if err = c.revalidate(c.Store.Departures()); err == nil && !links.IsGone(d.id.Name()) {
			return func() {}, nil
		}
	}
	if !d.marked {
		return func() {}, err
	}
	return c.Store.LeaveFlush(), err
}

// shareFlush lets many DELs share one flush, if nobody can take a port before that. An ADD or a
// repair has its lock before it looks for a flush to make up, so it is either seen here or sees this one.
func (c call) shareFlush() (freed func(), left bool) {
	// The last DELs of a burst are few, but the next ADD owes a flush for the others by then.
	pays := c.Store.ManyAreLeaving() || c.Store.Departures().Owed
	if !pays || c.Reservations.AnyADDOrRepair() {
		return nil, false
	}
	freed = c.Store.LeaveFlush()
	if c.Reservations.AnyADDOrRepair() || c.OVS.MayAddPort() || !c.Store.Intact() || !c.Store.Departures().Owed {
		freed()
		return nil, false
	}
	return freed, true
}

// forgetLastOwner comes before the pod has a port, so that it gets nothing that was meant for a pod which has left.
func (l lease) forgetLastOwner() error {
	return l.orRepair(func() error {
		l.stopwatch.begin(stepSwitch)
		if err := l.OVS.DialFlows(); err != nil {
			return fault{err}
		}
		// The switch must have dropped an old port of this name, or it would take the new for the same and keep the dead veth.
		// The same goes for one of this number, or the new flows would be cached as leading to a port that any pod may get next.
		if l.past.returning || l.past.lately {
			if err := l.OVS.Sync(); err != nil {
				return fault{err}
			}
		}
		if left := l.Store.Departures(); !left.Flushed {
			if err := l.revalidate(left); err != nil {
				return asFault(err)
			}
		}
		if l.past.reused { // only now, since what was cached could make new ones
			return l.forgetConnections()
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

func (c call) revalidate(left state.Departures) error {
	c.stopwatch.begin(stepRevalidation)
	err := c.OVS.Revalidate()
	if err == nil {
		c.Store.NoteFlush(left)
	}
	return err
}
