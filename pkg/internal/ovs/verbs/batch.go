package verbs

import "time"

// ovs-vswitchd makes a pass over all its ports for every new link, port or connection that it
// finds, so ADDs that trickle in keep it on a CPU for a whole burst. They wait for each other
// instead, for as long as more keep coming, and for longer the more that a pass costs.
// Twice as long for each pod brings the last of a burst a little sooner, and the median later.
const (
	batchGap                = 10 * time.Millisecond
	batchLeast, batchPerPod = 20 * time.Millisecond, time.Millisecond
	batchMost               = time.Second
)

// joinBatch comes before the first step that the switch notices.
func (l lease) joinBatch(inBurst bool) {
	if inBurst {
		l.stopwatch.begin(stepBatch)
		l.Reservations.AwaitBatch(l.Ctx, batchGap, min(batchLeast+time.Duration(l.past.leases)*batchPerPod, batchMost))
	}
}
