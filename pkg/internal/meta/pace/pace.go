// Package pace lets the sandboxes of a burst start a few at a time. Pods that start all at
// once share the CPU and all finish late; a few at a time finish in turn. That is all
// that light pods need. Package startup does the same for containers that take seconds.
//
// A pod starts after its ADD has returned, when no process of ours is left to watch
// it. So each ADD writes its pod's cgroup in a [Table], and the next ADD in line reads
// those cgroups to see which pods are still starting. Package admission keeps the line.
//
// Whatever cannot be read or written means that the pod is not held.
package pace

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/sys/usage"
)

// pollEvery is how often the pod at the head of the line looks at the node.
const pollEvery = 20 * time.Millisecond

// SpareCPU is the idle time, summed over the CPUs, that lets one more pod in. A start
// takes several hundred milliseconds of CPU, so this keeps the node within a few percent
// of busy, while an idle node lets a pod in at every poll.
const SpareCPU = 20 * time.Millisecond

// MaxStarting returns the number that is set, or for 0 the default on these CPUs.
func MaxStarting(set int, cpus usage.Allowance) int {
	return cmp.Or(set, max(2, int(math.Ceil(cpus.CPUs()))))
}

// Wait holds the pod while maxStarting others are starting and none of its CPUs is spare, or
// until ctx ends. If it has to hold the pod, it asks giveWay for the time at which to stop.
// Only one process may wait at a time. With 0 for set, the number grows while other pods use the CPUs.
func (t *Table) Wait(ctx context.Context, set int, cpus usage.Allowance, giveWay func() time.Time) {
	maxStarting := MaxStarting(set, cpus)
	if t.starting() < maxStarting {
		return
	}
	meter, ok := usage.NewMeter(cpus)
	if !ok {
		return
	}
	var others othersMeter
	if set == 0 {
		others = t.newOthersMeter()
	}
	ctx, cancel := context.WithDeadline(ctx, giveWay())
	defer cancel()
	for spare := time.Duration(0); ; {
		t.markHeld()
		select {
		case <-ctx.Done():
			return
		case <-time.After(pollEvery):
		}
		if spare += meter.Spare(); spare >= SpareCPU || t.starting() < maxStarting+others.places() {
			t.markHeld()
			return
		}
	}
}
