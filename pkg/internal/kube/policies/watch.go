// Package policies keeps a node's NetworkPolicies equal to the cluster's.
package policies

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/policy"
)

// A mirror holds the little that policies need of a cluster's objects. It is safe for concurrent use.
type mirror struct {
	pods, namespaces, policies cache.Store // nil for those that it does not follow
	synced                     []cache.InformerSynced
	changed                    chan struct{}

	mu      sync.Mutex
	pending changes
	failure error // of the last list or watch that failed
	failed  time.Time
}

// changes are what has happened since they were last taken.
type changes struct {
	since time.Time
	pods  []*corev1.Pod // as they were, and as they are
	other bool          // anything else, or too many pods to keep
}

const maxPendingPods = 1000

func (m *mirror) follow(ctx context.Context, client rest.Interface, resource string, example runtime.Object) cache.Store {
	informer := cache.NewSharedInformer(cache.NewListWatchFromClient(client, resource, "", fields.Everything()), example, 0)
	// These fail only once the informer runs.
	_ = informer.SetTransform(trim)
	_ = informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, r *cache.Reflector, err error) {
		cache.DefaultWatchErrorHandler(ctx, r, err)
		m.mu.Lock()
		defer m.mu.Unlock()
		m.failure, m.failed = fmt.Errorf("no policy is updated until the API server lists %s: %w", resource, err), time.Now()
	})
	_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(object any) { m.note(object) },
		UpdateFunc: func(old, object any) {
			if !reflect.DeepEqual(unversioned(old), unversioned(object)) { // most updates are to what was trimmed
				m.note(old, object)
			}
		},
		DeleteFunc: func(object any) { m.note(object) },
	})
	m.synced = append(m.synced, informer.HasSynced)
	go informer.RunWithContext(ctx)
	return informer.GetStore()
}

func (m *mirror) note(objects ...any) {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := &m.pending
	if c.since.IsZero() {
		c.since = time.Now()
	}
	for _, object := range objects {
		if pod, ok := object.(*corev1.Pod); ok && len(c.pods) < maxPendingPods {
			c.pods = append(c.pods, pod)
		} else {
			c.other = true
		}
	}
	select {
	case m.changed <- struct{}{}:
	default:
	}
}

func (m *mirror) takeChanges() (c changes) {
	m.mu.Lock()
	defer m.mu.Unlock()
	c, m.pending = m.pending, changes{}
	return c
}

// ready reports whether every object has been seen and, if not, what has failed.
func (m *mirror) ready() (bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return !slices.ContainsFunc(m.synced, func(synced cache.InformerSynced) bool { return !synced() }), m.failure
}

// refusal returns an error while the agent lacks a right that it had. An outage is none: it stops changes too.
func (m *mirror) refusal() error {
	const longestBackoff = 70 * time.Second // of an informer that is still being refused
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Since(m.failed) < longestBackoff && (apierrors.IsForbidden(m.failure) || apierrors.IsUnauthorized(m.failure)) {
		return m.failure
	}
	return nil
}

func (m *mirror) cluster() policy.Cluster {
	return policy.Cluster{Pods: list[corev1.Pod](m.pods), Namespaces: list[corev1.Namespace](m.namespaces), Policies: list[networkingv1.NetworkPolicy](m.policies)}
}

func list[T corev1.Pod | corev1.Namespace | networkingv1.NetworkPolicy](store cache.Store) (all []*T) {
	if store != nil {
		for _, object := range store.List() {
			all = append(all, object.(*T))
		}
	}
	return all
}

func trim(object any) (any, error) {
	meta := func(m metav1.ObjectMeta) metav1.ObjectMeta {
		return metav1.ObjectMeta{Name: m.Name, Namespace: m.Namespace, UID: m.UID, ResourceVersion: m.ResourceVersion, Labels: m.Labels}
	}
	switch o := object.(type) {
	case *corev1.Namespace:
		return &corev1.Namespace{ObjectMeta: meta(o.ObjectMeta)}, nil
	case *networkingv1.NetworkPolicy:
		trimmed := &networkingv1.NetworkPolicy{ObjectMeta: meta(o.ObjectMeta), Spec: o.Spec}
		trimmed.Generation = o.Generation
		return trimmed, nil
	case *corev1.Pod:
		p := &corev1.Pod{ObjectMeta: meta(o.ObjectMeta), Status: corev1.PodStatus{PodIP: o.Status.PodIP, PodIPs: o.Status.PodIPs}}
		p.CreationTimestamp, p.DeletionTimestamp = o.CreationTimestamp, o.DeletionTimestamp
		if !policy.OnNetwork(o) {
			return p, nil // with no node
		}
		if uid, static := o.Annotations[corev1.MirrorPodAnnotationKey]; static {
			p.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: uid}
		}
		if ports := policy.NamedPorts(o); len(ports) > 0 {
			p.Spec.Containers = []corev1.Container{{Ports: ports}}
		}
		p.Spec.NodeName = o.Spec.NodeName
		return p, nil
	}
	return object, nil
}

// unversioned returns a shallow copy of a pod without its resource version. Other objects change too seldom to matter.
func unversioned(object any) any {
	if pod, ok := object.(*corev1.Pod); ok {
		p := *pod
		p.ResourceVersion = ""
		return p
	}
	return object
}
