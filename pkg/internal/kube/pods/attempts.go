package pods

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-cni/sluice/pkg/internal/timinglog/timeline"
)

// servedAfter is how long a container must have run to have served, where no readiness probe tells.
const servedAfter = time.Minute

// Attempts returns those that a pod's status still shows: for each container, the last one or two.
func Attempts(p *corev1.Pod) (attempts []timeline.Attempt) {
	ended := p.DeletionTimestamp != nil || p.Status.Phase == corev1.PodSucceeded || p.Status.Phase == corev1.PodFailed
	for i, c := range slices.Concat(p.Spec.InitContainers, p.Spec.Containers) {
		s := statusOf(p, c.Name)
		mayEnd := i < len(p.Spec.InitContainers) && !IsSidecar(c) || i >= len(p.Spec.InitContainers) && p.Spec.RestartPolicy != corev1.RestartPolicyAlways
		add := func(t *corev1.ContainerStateTerminated, number int32) {
			if t == nil || t.FinishedAt.IsZero() || mayEnd && t.ExitCode == 0 {
				return
			}
			a := timeline.Attempt{Container: c.Name, Number: int(number), From: t.StartedAt.Time, To: t.FinishedAt.Time, ExitCode: int(t.ExitCode), Reason: t.Reason}
			if a.From.Unix() <= 0 { // it could not be started
				a.From = a.To
			}
			a.Served = !mayEnd && a.To.Sub(a.From) >= servedAfter
			attempts = append(attempts, a)
		}
		// The count goes up only once the next container is there.
		if s.State.Waiting != nil {
			add(s.LastTerminationState.Terminated, s.RestartCount+1)
		} else {
			add(s.LastTerminationState.Terminated, s.RestartCount)
		}
		if !ended && p.Spec.RestartPolicy != corev1.RestartPolicyNever {
			add(s.State.Terminated, s.RestartCount+1)
		}
	}
	return attempts
}

// MergeAttempts adds to the known attempts those that they lack, and returns all in order.
func MergeAttempts(known, more []timeline.Attempt) []timeline.Attempt {
	for _, a := range more {
		if !slices.ContainsFunc(known, func(k timeline.Attempt) bool { return k.Container == a.Container && k.To.Equal(a.To) }) {
			known = append(known, a)
		}
	}
	slices.SortStableFunc(known, func(a, b timeline.Attempt) int { return a.To.Compare(b.To) })
	return known
}

// A run is one of a container, known by when it began.
type run struct {
	container string
	began     int64
}

// noteRuns records, for each running container that has a readiness probe, whether that has ever passed.
func noteRuns(p *corev1.Pod, served map[run]bool) {
	for _, c := range p.Spec.Containers {
		if s := statusOf(p, c.Name); c.ReadinessProbe != nil && s.State.Running != nil {
			r := run{c.Name, s.State.Running.StartedAt.Unix()}
			served[r] = served[r] || s.Ready
		}
	}
}
