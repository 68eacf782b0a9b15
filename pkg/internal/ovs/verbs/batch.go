package verbs

import (
	"strconv"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
)

// ovs-vswitchd makes a pass over all its ports for every new link, port or connection that it
// finds, so ADDs that trickle in keep it on a CPU for a whole burst. They wait for each other
// instead, for as long as more keep coming, and for longer the more that a pass costs.
// Twice as long for each pod brings the last of a burst a little sooner, and the median later.
const (
	batchGap                = 20 * time.Millisecond
	batchLeast, batchPerPod = 60 * time.Millisecond, time.Millisecond
	batchMost               = time.Second
)

// joinBatch comes before the first step that the switch notices, if there is a burst by now.
// It reports whether the batch's leader has found the kernel right for pods like this one.
func (l lease) joinBatch(wasBurst bool) (checked bool) {
	if !wasBurst && !l.Reservations.InBurst() {
		return false
	}
	subject := []string{strconv.FormatUint(l.Fingerprint, 16)}
	for _, a := range l.pod.Addresses {
		subject = append(subject, a.Gateway.String(), a.Prefix.Masked().String())
	}
	l.stopwatch.begin(stepBatch)
	return l.Reservations.AwaitBatch(l.Ctx, state.Batch{
		Gap: batchGap, Limit: min(batchLeast+time.Duration(l.past.leases)*batchPerPod, batchMost),
		Check: func() bool { return l.checkKernel() == nil }, Subject: digest.Of(subject...),
	})
}
