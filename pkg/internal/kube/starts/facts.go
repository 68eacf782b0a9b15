package starts

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-cni/sluice/pkg/internal/kube/pods"
	"github.com/sluice-cni/sluice/pkg/internal/meta/startup"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/report"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/timeline"
)

// multusNetworks is the annotation by which a pod asks Multus for more networks.
const multusNetworks = "k8s.v1.cni.cncf.io/networks"

// unprobedLimit is the longest that a pod with no probe or gate takes from its containers' start to
// Ready. A later time is that of getting its readiness back, as after its node was out of touch.
const unprobedLimit = time.Minute

// maxProblem is the most of a complaint that is kept, in bytes.
const maxProblem = 1024

// imageTrouble has the reasons for which a container waits for its image.
var imageTrouble = []string{"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError", "RegistryUnavailable"}

func podOf(p *corev1.Pod) *pod {
	f := timeline.Facts{
		Gated: len(p.Spec.SchedulingGates) > 0, Probed: isProbed(p),
		Namespace: p.Namespace, Name: p.Name, UID: string(p.UID), Node: p.Spec.NodeName, Created: p.CreationTimestamp.Time,
		HostNetwork: p.Spec.HostNetwork, OtherNetworks: !p.Spec.HostNetwork && p.Annotations[multusNetworks] != "",
		Over: p.DeletionTimestamp != nil || p.Status.Phase == corev1.PodSucceeded || p.Status.Phase == corev1.PodFailed,
	}
	if p.Status.StartTime != nil {
		f.PickedUp = p.Status.StartTime.Time
	}
	result := &pod{Facts: f, attempts: pods.Attempts(p), killedBy: map[string]probeKills{}}
	result.readSpec(p)
	result.readContainers(p)
	result.readConditions(p)
	return result
}

func (p *pod) readSpec(object *corev1.Pod) {
	if slices.ContainsFunc(object.Spec.Volumes, func(v corev1.Volume) bool {
		return v.EmptyDir == nil && v.HostPath == nil && v.Projected == nil && v.ConfigMap == nil && v.Secret == nil && v.DownwardAPI == nil
	}) {
		p.MayIdle = append(p.MayIdle, timeline.Volumes)
	}
	if slices.ContainsFunc(object.Spec.Containers, func(c corev1.Container) bool { return c.Lifecycle != nil && c.Lifecycle.PostStart != nil }) ||
		slices.ContainsFunc(object.Spec.InitContainers, func(c corev1.Container) bool { return pods.IsSidecar(c) && c.StartupProbe != nil }) {
		p.MayIdle = append(p.MayIdle, timeline.Containers)
	}
}

func (p *pod) readConditions(object *corev1.Pod) {
	for _, c := range object.Status.Conditions {
		changed, is := c.LastTransitionTime.Time, c.Status == corev1.ConditionTrue
		switch {
		case c.Type == corev1.PodScheduled && is:
			p.Scheduled = changed
		case c.Type == corev1.PodScheduled:
			complain(&p.Facts, timeline.Scheduling, cmp.Or(c.Message, c.Reason))
		case c.Type == corev1.PodReady && is:
			if p.Over = true; p.Probed || changed.Sub(p.Started) < unprobedLimit {
				p.Ready = changed
			}
		case c.Type == corev1.PodReady && len(p.attempts) > 0 && (p.Started.IsZero() || !changed.After(p.Started)): // it is restarting
		case c.Type == corev1.PodReady && !p.PickedUp.IsZero() && changed.Sub(p.PickedUp) > time.Second && !changed.Before(p.Started):
			p.Over = true // it was false from the start, so it has been true in between
		}
	}
}

func isProbed(p *corev1.Pod) bool {
	return len(p.Spec.ReadinessGates) > 0 || slices.ContainsFunc(slices.Concat(p.Spec.InitContainers, p.Spec.Containers), func(c corev1.Container) bool {
		return c.ReadinessProbe != nil || c.StartupProbe != nil
	})
}

// readContainers sets when all had started, or what they wait for.
func (p *pod) readContainers(object *corev1.Pod) {
	var last time.Time
	f, all := &p.Facts, len(object.Status.ContainerStatuses) > 0
	for _, c := range slices.Concat(object.Status.InitContainerStatuses, object.Status.ContainerStatuses) {
		p.restarted = p.restarted || c.RestartCount > 0
		isInit := slices.ContainsFunc(object.Spec.InitContainers, func(init corev1.Container) bool { return init.Name == c.Name && !pods.IsSidecar(init) })
		var run timeline.Span
		switch state := c.State; {
		case state.Running != nil:
			run.From = state.Running.StartedAt.Time
		case state.Terminated != nil:
			if !slices.ContainsFunc(p.attempts, func(a timeline.Attempt) bool { return a.Container == c.Name && a.Number > int(c.RestartCount) }) {
				run = timeline.Span{From: state.Terminated.StartedAt.Time, To: state.Terminated.FinishedAt.Time}
			}
		case state.Waiting == nil || state.Waiting.Reason == "ContainerCreating" || state.Waiting.Reason == "PodInitializing":
		case strings.Contains(state.Waiting.Message, startup.NothingWrong):
			f.Waiting = report.Pace
		case slices.Contains(imageTrouble, state.Waiting.Reason):
			f.Waiting = timeline.Image
			complain(f, timeline.Image, cmp.Or(state.Waiting.Message, state.Waiting.Reason))
		case state.Waiting.Reason == "CrashLoopBackOff" && len(p.attempts) > 0:
		default:
			f.Waiting = cmp.Or(f.Waiting, timeline.Containers)
			complain(f, timeline.Containers, strings.TrimSuffix(state.Waiting.Reason+": "+state.Waiting.Message, ": "))
		}
		if isInit && !run.From.IsZero() {
			f.Inits = append(f.Inits, run)
		}
		if all = all && !run.From.IsZero(); run.From.After(last) {
			last = run.From
		}
	}
	if all {
		f.Started = last
	} else if !last.IsZero() {
		f.Waiting = cmp.Or(f.Waiting, timeline.Containers) // for an init container
	}
}

func complain(f *timeline.Facts, stage report.Kind, problem string) {
	if f.Problems == nil {
		f.Problems = map[report.Kind]string{}
	}
	f.Problems[stage] = strings.Clone(strings.ToValidUTF8(problem[:min(len(problem), maxProblem)], ""))
}

// complaints has the stage that each reason of an Event complains about.
var complaints = map[string]report.Kind{
	"FailedScheduling": timeline.Scheduling, "FailedMount": timeline.Volumes, "FailedAttachVolume": timeline.Volumes,
	"FailedCreatePodSandBox": timeline.Sandbox, "NetworkNotReady": timeline.Sandbox, "NoNetworkFound": timeline.Sandbox, "Unhealthy": timeline.Readiness,
}

// observe takes one of the pod's Events, which come in any order.
func (p *pod) observe(e *corev1.Event) {
	first := cmp.Or(e.FirstTimestamp.Time, e.EventTime.Time).Truncate(time.Second)
	last := cmp.Or(e.LastTimestamp.Time, first)
	if stage, ok := complaints[e.Reason]; ok && !isNoise(e) {
		if stage == timeline.Sandbox {
			earliest(&p.SandboxFailed, first)
		}
		if earlier, ok := p.complained[stage]; p.Problems[stage] == "" || (ok && last.After(earlier)) {
			if complain(&p.Facts, stage, e.Message); p.complained == nil {
				p.complained = map[report.Kind]time.Time{}
			}
			p.complained[stage] = last
		}
		return
	}
	container := e.InvolvedObject.FieldPath
	switch e.Reason {
	case "Scheduled":
		p.scheduledEvent = true
	case "AddedInterface": // from Multus, as in "Add net1 [10.1.0.2/24] from shop/storage"
		if !strings.HasPrefix(e.Message, "Add eth0 ") {
			if p.OtherNetworks = true; last.After(p.Attached) {
				p.Attached = last
			}
		}
	case "Killing":
		p.observeKill(e, first, last)
	case "Pulling", "ErrImageNeverPull", "InspectFailed":
		earliest(&p.pull(container).From, first)
		earliest(&p.SandboxRan, first)
	case "Pulled": // or found to be there already
		earliest(&p.pull(container).To, first)
		earliest(&p.SandboxRan, first)
	}
}

// isNoise is true of a complaint that holds up no start. A kubelet's cache is often late once in a burst.
func isNoise(e *corev1.Event) bool {
	return strings.HasPrefix(e.Message, "Liveness") || strings.Contains(e.Message, startup.NothingWrong) || (e.Reason == "FailedMount" && e.Count <= 1 && strings.Contains(e.Message, "failed to sync"))
}

func earliest(t *time.Time, other time.Time) {
	if t.IsZero() || other.Before(*t) {
		*t = other
	}
}

func (p *pod) pull(container string) *timeline.Span {
	if p.pulls == nil {
		p.pulls = map[string]*timeline.Span{}
	}
	if p.pulls[container] == nil {
		p.pulls[container] = &timeline.Span{}
	}
	return p.pulls[container]
}

// facts returns all that the pod and its Events say.
func (p *pod) facts() timeline.Facts {
	f := p.Facts
	p.placeAttempts(&f)
	for _, pull := range p.pulls {
		if !pull.From.IsZero() && (pull.To.IsZero() || !pull.To.Before(pull.From)) {
			f.Pulls = append(f.Pulls, *pull)
		}
	}
	slices.SortFunc(f.Pulls, func(a, b timeline.Span) int { return a.From.Compare(b.From) })
	// The Events of its first start may have expired, and left those of a restart.
	if (p.restarted && !p.scheduledEvent) || (!f.Started.IsZero() && f.SandboxRan.After(f.Started)) {
		f.SandboxRan, f.Pulls = time.Time{}, nil
	}
	if f.Attached.After(f.SandboxRan) {
		f.Attached = time.Time{}
	}
	return f
}
