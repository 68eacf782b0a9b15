// Package events puts a Kubernetes Event on each pod whose network set-up was
// slow or failed, on each that is held, and on each policy that cannot be compiled.
package events

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	policyv1beta1 "sigs.k8s.io/network-policy-api/apis/v1beta1"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/policy"
	"github.com/sluice-cni/sluice/pkg/timing"
)

// The reasons that Events carry.
const (
	ReasonSlow   = "SlowNetworkSetup"
	ReasonFailed = "FailedNetworkSetup"
	ReasonHeld   = "WaitingForTurn"
	ReasonPolicy = "NetworkPolicyNotCompiled"
)

// The results that [Options.Count] is told of.
const (
	Sent    = "sent"
	Limited = "rate_limited"
	Failed  = "failed"
)

// Each reason has its own limits, so that a burst of slow pods cannot hide a failure.
const (
	podInterval  = time.Minute // the kubelet retries a failed pod for ever
	nodeInterval = time.Second
	nodeBurst    = 25
)

const component = "sluice-agent"

// Options configure a [Reporter].
type Options struct {
	Node  string
	Slow  time.Duration       // a set-up that takes this long, apart from pacing, is slow
	Count func(result string) // told what became of each Event
	Log   *slog.Logger
}

// A Reporter turns timing records into Events. It is safe for concurrent use.
type Reporter struct {
	core   rest.Interface
	opts   Options
	queue  chan *corev1.Event
	limits map[string]*rate.Limiter
	mu     sync.Mutex
	recent map[subject]time.Time
}

type subject struct{ namespace, name, uid, reason string }

// New returns a Reporter that sends through a core/v1 client.
func New(core rest.Interface, opts Options) *Reporter {
	limit := func() *rate.Limiter { return rate.NewLimiter(rate.Every(nodeInterval), nodeBurst) }
	return &Reporter{
		core:   core,
		opts:   opts,
		queue:  make(chan *corev1.Event, 4*nodeBurst),
		limits: map[string]*rate.Limiter{ReasonSlow: limit(), ReasonFailed: limit(), ReasonHeld: limit()},
		recent: map[subject]time.Time{},
	}
}

// Observe queues an Event if the record calls for one. It never blocks.
func (r *Reporter) Observe(rec timing.Record) {
	if rec.Command != "ADD" || rec.PodNamespace == "" || rec.PodName == "" || rec.Outcome == timing.Deferred {
		return
	}
	reason := ReasonFailed
	if rec.Outcome == timing.OK {
		if rec.UnpacedMs() < float64(r.opts.Slow)/float64(time.Millisecond) {
			return
		}
		reason = ReasonSlow
	}
	if !r.allow(subject{rec.PodNamespace, rec.PodName, rec.PodUID, reason}) {
		r.opts.Count(Limited)
		return
	}
	pod := corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: rec.PodNamespace, Name: rec.PodName, UID: types.UID(rec.PodUID)}
	r.enqueue(r.event(pod, reason, message(rec)))
}

// A Hold is a pod that is waiting for its turn.
type Hold struct {
	Namespace, Pod, UID string
	Container           string // "" if its ADD is held
	Since               time.Time
	Others              int // that are held too
}

// Held queues an Event, unless the pod has just had one. Call it again for as long as the pod is held,
// so that each gets its own as the node's limit allows. It never blocks.
func (r *Reporter) Held(h Hold) {
	if r.allow(subject{h.Namespace, h.Pod, h.UID, ReasonHeld}) {
		e := r.event(corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: h.Namespace, Name: h.Pod, UID: types.UID(h.UID)}, ReasonHeld, heldMessage(h))
		e.Type = corev1.EventTypeNormal
		r.enqueue(e)
	}
}

// PolicyFailed queues an Event for a policy. Every node gives it the same name, so the cluster gets one. It never blocks.
func (r *Reporter) PolicyFailed(f policy.Failure) {
	p, version := f.Policy, networkingv1.SchemeGroupVersion.String()
	if p.Kind == policy.ClusterKind {
		version = policyv1beta1.GroupVersion.String()
	}
	e := r.event(corev1.ObjectReference{APIVersion: version, Kind: p.Kind, Namespace: p.Namespace, Name: p.Name, UID: p.UID}, ReasonPolicy, shortened(f.String()))
	e.Namespace = cmp.Or(e.Namespace, metav1.NamespaceDefault) // which has the Events of objects that are in none
	e.Name = fmt.Sprint(e.GenerateName, p.UID, "-", p.Generation)
	r.enqueue(e)
}

func (r *Reporter) enqueue(e *corev1.Event) {
	select {
	case r.queue <- e:
	default:
		r.opts.Count(Failed)
	}
}

func (r *Reporter) allow(s subject) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	if last, ok := r.recent[s]; ok && now.Sub(last) < podInterval || !r.limits[s.reason].AllowN(now, 1) {
		return false
	}
	for old, last := range r.recent { // small, since only what the node's limit lets by is in it
		if now.Sub(last) >= podInterval {
			delete(r.recent, old)
		}
	}
	r.recent[s] = now
	return true
}

// event fills in both generations of an Event's reporter, and the older
// timestamps, which are those that every kubectl shows an age for.
func (r *Reporter) event(about corev1.ObjectReference, reason, message string) *corev1.Event {
	now := metav1.Now()
	return &corev1.Event{
		ObjectMeta:          metav1.ObjectMeta{Namespace: about.Namespace, GenerateName: "sluice-"},
		InvolvedObject:      about,
		Type:                corev1.EventTypeWarning,
		Reason:              reason,
		Message:             message,
		Source:              corev1.EventSource{Component: component, Host: r.opts.Node},
		ReportingController: component,
		ReportingInstance:   r.opts.Node,
		FirstTimestamp:      now,
		LastTimestamp:       now,
		Count:               1,
	}
}

// Run sends queued Events until ctx ends. One that cannot be sent is dropped:
// the timing log has the same facts.
func (r *Reporter) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case e := <-r.queue:
			if err := r.send(ctx, e); err != nil && !apierrors.IsAlreadyExists(err) {
				r.opts.Log.Warn("Event not sent", "namespace", e.Namespace, strings.ToLower(e.InvolvedObject.Kind), e.InvolvedObject.Name, "err", err)
				r.opts.Count(Failed)
			} else {
				r.opts.Count(Sent)
			}
		}
	}
}

func (r *Reporter) send(ctx context.Context, e *corev1.Event) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	return r.core.Post().Namespace(e.Namespace).Resource("events").Body(e).Do(ctx).Error()
}
