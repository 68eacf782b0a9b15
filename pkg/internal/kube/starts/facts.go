package starts

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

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
	restarted := readContainers(&f, p)
	for _, c := range p.Status.Conditions {
		changed, is := c.LastTransitionTime.Time, c.Status == corev1.ConditionTrue
		switch {
		case c.Type == corev1.PodScheduled && is:
			f.Scheduled = changed
		case c.Type == corev1.PodScheduled:
			complain(&f, timeline.Scheduling, cmp.Or(c.Message, c.Reason))
		case c.Type == corev1.PodReady && is:
			if f.Over = true; !restarted && (f.Probed || changed.Sub(f.Started) < unprobedLimit) {
				f.Ready = changed
			}
		case c.Type == corev1.PodReady && !f.PickedUp.IsZero() && changed.Sub(f.PickedUp) > time.Second && !changed.Before(f.Started):
			f.Over = true // it was false from the start, so it has been true in between
		}
	}
	if restarted && f.Over {
		f.Started = time.Time{} // the status has only the latest
	}
	return &pod{Facts: f, restarted: restarted}
}

func isProbed(p *corev1.Pod) bool {
	return len(p.Spec.ReadinessGates) > 0 || slices.ContainsFunc(slices.Concat(p.Spec.InitContainers, p.Spec.Containers), func(c corev1.Container) bool {
		return c.ReadinessProbe != nil || c.StartupProbe != nil
	})
}

// readContainers sets when all had started, or what they wait for.
func readContainers(f *timeline.Facts, p *corev1.Pod) (restarted bool) {
	var last time.Time
	all := len(p.Status.ContainerStatuses) > 0
	for _, c := range slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses) {
		restarted = restarted || c.RestartCount > 0
		var started time.Time
		switch state := c.State; {
		case state.Running != nil:
			started = state.Running.StartedAt.Time
		case state.Terminated != nil:
			started = state.Terminated.StartedAt.Time
		case state.Waiting == nil || state.Waiting.Reason == "ContainerCreating" || state.Waiting.Reason == "PodInitializing":
		case slices.Contains(imageTrouble, state.Waiting.Reason):
			f.Waiting = timeline.Image
			complain(f, timeline.Image, cmp.Or(state.Waiting.Message, state.Waiting.Reason))
		default:
			f.Waiting = cmp.Or(f.Waiting, timeline.Containers)
			complain(f, timeline.Containers, strings.TrimSuffix(state.Waiting.Reason+": "+state.Waiting.Message, ": "))
		}
		if all = all && !started.IsZero(); started.After(last) {
			last = started
		}
	}
	if all {
		f.Started = last
	} else if !last.IsZero() {
		f.Waiting = cmp.Or(f.Waiting, timeline.Containers) // for an init container
	}
	return restarted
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
	return strings.HasPrefix(e.Message, "Liveness") || (e.Reason == "FailedMount" && e.Count <= 1 && strings.Contains(e.Message, "failed to sync"))
}

func earliest(t *time.Time, other time.Time) {
	if t.IsZero() || other.Before(*t) {
		*t = other
	}
}

func (p *pod) pull(container string) *timeline.Pull {
	if p.pulls == nil {
		p.pulls = map[string]*timeline.Pull{}
	}
	if p.pulls[container] == nil {
		p.pulls[container] = &timeline.Pull{}
	}
	return p.pulls[container]
}

// facts returns all that the pod and its Events say.
func (p *pod) facts() timeline.Facts {
	f := p.Facts
	for _, pull := range p.pulls {
		if !pull.From.IsZero() && (pull.To.IsZero() || !pull.To.Before(pull.From)) {
			f.Pulls = append(f.Pulls, *pull)
		}
	}
	slices.SortFunc(f.Pulls, func(a, b timeline.Pull) int { return a.From.Compare(b.From) })
	// The Events of its first start may have expired, and left those of a restart.
	if (p.restarted && !p.scheduledEvent) || (!f.Started.IsZero() && f.SandboxRan.After(f.Started)) {
		f.SandboxRan, f.Pulls = time.Time{}, nil
	}
	if f.Attached.After(f.SandboxRan) {
		f.Attached = time.Time{}
	}
	return f
}
