package starts

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-cni/sluice/pkg/internal/timinglog/timeline"
)

func at(second int) metav1.Time { return metav1.NewTime(time.Unix(1767225600+int64(second), 0)) }

func event(second int, reason, message string) corev1.Event {
	return corev1.Event{FirstTimestamp: at(second), LastTimestamp: at(second), Reason: reason, Message: message}
}

// The API server keeps only a pod's present state, in which a later mishap must not pass for a slow start.
func TestWhatThePodAndItsEventsSay(t *testing.T) {
	ready := func(p *corev1.Pod, status corev1.ConditionStatus, second int) {
		p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: status, LastTransitionTime: at(second)}}
	}
	waiting := func(p *corev1.Pod, reason string) {
		ready(p, corev1.ConditionFalse, 0)
		p.Status.ContainerStatuses[0].State = corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason}}
	}
	present := []corev1.Event{event(0, "Scheduled", ""), event(1, "Pulled", "")}
	for name, tc := range map[string]struct {
		change func(*corev1.Pod)
		events []corev1.Event
		want   string
	}{
		"ready":                     {func(*corev1.Pod) {}, present, "ready: sandbox and network 1, containers 1, readiness 1"},
		"never ready":               {func(p *corev1.Pod) { ready(p, corev1.ConditionFalse, 0) }, append(present, event(9, "Unhealthy", "late"), event(5, "Unhealthy", "early")), "starting: sandbox and network 1, containers 1, readiness 997.5 (late)"},
		"ready no more":             {func(p *corev1.Pod) { ready(p, corev1.ConditionFalse, 500) }, present, "unknown: sandbox and network 1, containers 1"},
		"ready again with no probe": {func(p *corev1.Pod) { p.Spec.ReadinessGates = nil; ready(p, corev1.ConditionTrue, 500) }, present, "unknown: sandbox and network 1, containers 1"},
		"restarted": {func(p *corev1.Pod) {
			ready(p, corev1.ConditionTrue, 501)
			p.Status.ContainerStatuses[0].RestartCount, p.Status.ContainerStatuses[0].State.Running.StartedAt = 1, at(500)
		}, present, "unknown: sandbox and network 1"},
		"restarted after its Events expired": {func(p *corev1.Pod) {
			ready(p, corev1.ConditionTrue, 501)
			p.Status.ContainerStatuses[0].RestartCount, p.Status.ContainerStatuses[0].State.Running.StartedAt = 1, at(500)
		}, []corev1.Event{event(500, "Pulled", "")}, "unknown: "},
		"crashing":  {func(p *corev1.Pod) { waiting(p, "CrashLoopBackOff") }, present, "starting: sandbox and network 1, containers 998.5 (CrashLoopBackOff)"},
		"pulled":    {func(*corev1.Pod) {}, []corev1.Event{event(2, "Pulled", ""), event(1, "Pulling", "")}, "ready: sandbox and network 1, image 1, readiness 1"},
		"no image":  {func(p *corev1.Pod) { waiting(p, "ImagePullBackOff") }, []corev1.Event{event(1, "Pulling", "")}, "starting: sandbox and network 1, image 998.5 (ImagePullBackOff)"},
		"no secret": {func(p *corev1.Pod) { waiting(p, "ContainerCreating") }, []corev1.Event{event(1, "FailedMount", "no secret")}, "starting: volumes 999.5 (no secret)"},
	} {
		object := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: at(0)}, Spec: corev1.PodSpec{NodeName: "a", ReadinessGates: []corev1.PodReadinessGate{{}}}, Status: corev1.PodStatus{
			StartTime: new(at(0)), ContainerStatuses: []corev1.ContainerStatus{{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: at(2)}}}},
		}}
		ready(object, corev1.ConditionTrue, 3)
		tc.change(object)
		p := podOf(object)
		for _, e := range tc.events {
			p.observe(&e)
		}
		built := timeline.Build(p.facts(), nil, 0, at(1000).Time)
		var stages []string
		for _, s := range built.Stages {
			stages = append(stages, strings.TrimSuffix(fmt.Sprintf("%s %g (%s)", s.Name, s.Ms/1000, s.Problem), " ()"))
		}
		if got := built.State + ": " + strings.Join(stages, ", "); got != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}
