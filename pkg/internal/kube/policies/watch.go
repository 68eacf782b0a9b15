// Package policies keeps a node's policies equal to the cluster's.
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
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	policyv1beta1 "sigs.k8s.io/network-policy-api/apis/v1beta1"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/policy"
)

// A mirror holds the little that policies need of a cluster's objects. It is safe for concurrent use.
type mirror struct {
	pods, namespaces, policies cache.Store // nil for those that it does not follow
	synced                     []cache.InformerSynced
	changed                    chan struct{}

	mu          sync.Mutex
	pending     changes
	clusterWide *clusterWide // nil until it is known whether the cluster has them
	notes       int          // how many changes it has seen
	failure     error        // of the last list or watch that failed
	failed      time.Time
}

// changes are what has happened since they were last taken.
type changes struct {
	since time.Time
	pods  []*corev1.Pod // as they were, and as they are
	other bool          // anything else, or too many pods to keep
}

const maxPendingPods = 1000

// follow is for a kind that every cluster has.
func (m *mirror) follow(ctx context.Context, client rest.Interface, resource string, example runtime.Object) cache.Store {
	informer := m.inform(ctx, client, resource, example, func(error) {})
	m.synced = append(m.synced, informer.HasSynced)
	return informer.GetStore()
}

func (m *mirror) fail(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.failure, m.failed = err, time.Now()
}

func (m *mirror) inform(ctx context.Context, client rest.Interface, resource string, example runtime.Object, failed func(error)) cache.SharedInformer {
	informer := cache.NewSharedInformer(inPages(cache.NewListWatchFromClient(client, resource, "", fields.Everything())), example, 0)
	// These fail only once the informer runs.
	_ = informer.SetTransform(trim)
	_ = informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, r *cache.Reflector, err error) {
		cache.DefaultWatchErrorHandler(ctx, r, err)
		m.fail(fmt.Errorf("no policy is updated until the API server lists %s: %w", resource, err))
		failed(err)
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
	go informer.RunWithContext(ctx)
	return informer
}

func (m *mirror) note(objects ...any) {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := &m.pending
	if m.notes++; c.since.IsZero() {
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
	return m.clusterWide != nil && !slices.ContainsFunc(m.synced, func(synced cache.InformerSynced) bool { return !synced() }), m.failure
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

// version differs once anything has changed.
func (m *mirror) version() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.notes
}

func (m *mirror) cluster() policy.Cluster {
	m.mu.Lock()
	wide := *m.clusterWide
	m.mu.Unlock()
	return policy.Cluster{
		Pods: list[corev1.Pod](m.pods), Namespaces: list[corev1.Namespace](m.namespaces), Policies: list[networkingv1.NetworkPolicy](m.policies),
		ClusterPolicies: list[policyv1beta1.ClusterNetworkPolicy](wide.policies), Nodes: list[corev1.Node](wide.nodes),
	}
}

func list[T corev1.Pod | corev1.Namespace | corev1.Node | networkingv1.NetworkPolicy | policyv1beta1.ClusterNetworkPolicy](store cache.Store) (all []*T) {
	if store != nil {
		for _, object := range store.List() {
			all = append(all, object.(*T))
		}
	}
	return all
}
