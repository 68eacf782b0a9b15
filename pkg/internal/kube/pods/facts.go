package pods

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-cni/sluice/pkg/internal/meta/config"
	"github.com/sluice-cni/sluice/pkg/internal/meta/podfacts"
)

var criticalClasses = []string{"system-node-critical", "system-cluster-critical"}

// runtimeUID returns the UID that the runtime knows. A static pod has another than its mirror in the API server.
func runtimeUID(p *corev1.Pod) string {
	return cmp.Or(p.Annotations[corev1.MirrorPodAnnotationKey], string(p.UID))
}

// IsSidecar reports whether an init container keeps running.
func IsSidecar(c corev1.Container) bool {
	return c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways
}

func factsOf(p *corev1.Pod) podfacts.Facts {
	f := podfacts.Facts{
		Known: true, Critical: slices.Contains(criticalClasses, p.Spec.PriorityClassName), PaceOff: config.PaceOff(p.Annotations),
		// A static pod runs on when its mirror is deleted.
		Deleted:  p.DeletionTimestamp != nil && runtimeUID(p) == string(p.UID),
		RunsOnce: p.Spec.RestartPolicy == corev1.RestartPolicyNever, SaysReady: true,
	}
	if len(p.Spec.Containers) > 0 {
		f.First, f.Last = p.Spec.Containers[0].Name, p.Spec.Containers[len(p.Spec.Containers)-1].Name
	}
	lasting := slices.Clone(p.Spec.Containers)
	for _, c := range p.Spec.InitContainers {
		if IsSidecar(c) {
			lasting = append(lasting, c)
		} else {
			f.Inits = append(f.Inits, c.Name)
		}
	}
	for _, c := range lasting {
		saysReady := c.StartupProbe != nil || c.ReadinessProbe != nil
		f.Probed = f.Probed || saysReady || c.LivenessProbe != nil
		f.SaysReady = f.SaysReady && (saysReady || c.LivenessProbe == nil)
		if after := killAfter(c); after > 0 {
			f.KillAfter = min(cmp.Or(f.KillAfter, after), after)
		}
	}
	if f.SaysReady = f.SaysReady && f.Probed; f.SaysReady {
		f.ReadyFrom = readyFrom(p, lasting)
	}
	return f
}

// killAfter returns 0 for a container that no probe kills.
func killAfter(c corev1.Container) time.Duration {
	probe := cmp.Or(c.StartupProbe, c.LivenessProbe) // the second does not run until the first has passed
	if probe == nil {
		return 0
	}
	return time.Duration(int64(probe.InitialDelaySeconds)+int64(probe.PeriodSeconds)*int64(probe.FailureThreshold)) * time.Second
}

func readyFrom(p *corev1.Pod, lasting []corev1.Container) (newest int64) {
	for _, c := range lasting {
		s := statusOf(p, c.Name)
		passed := s.Ready || c.StartupProbe != nil && s.Started != nil && *s.Started
		if s.State.Running == nil || !passed {
			return 0
		}
		newest = max(newest, s.State.Running.StartedAt.Unix())
	}
	return newest
}

// statusOf returns the zero status for a container that has none yet.
func statusOf(p *corev1.Pod, name string) corev1.ContainerStatus {
	for _, s := range slices.Concat(p.Status.ContainerStatuses, p.Status.InitContainerStatuses) {
		if s.Name == name {
			return s
		}
	}
	return corev1.ContainerStatus{}
}
