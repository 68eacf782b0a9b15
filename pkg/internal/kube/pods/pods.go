// Package pods follows the pods of one node. It writes the facts that pacing goes by, and keeps a
// history of each pod's attempts and of its waits for a CPU, which "report --cluster" reads.
package pods

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/sluice-cni/sluice/pkg/internal/meta/podfacts"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/timeline"
)

// maxAttempts is how many of a pod's latest are kept.
const maxAttempts = 20

// keepDeleted is how long a pod's facts outlive it, for a call that is still held. A forced deletion gives no notice.
const keepDeleted = 2 * time.Minute

// A Watcher is safe for concurrent use.
type Watcher struct {
	core  rest.Interface
	node  string
	facts podfacts.Folder
	log   *slog.Logger

	mu      sync.Mutex
	pods    map[string]*pod // by the UID that the runtime knows
	synced  bool
	history timeline.History
	changed bool   // the history, since it was stored
	problem string // that was logged last
}

type pod struct {
	namespace, name, uid string
	facts                podfacts.Facts
	stored               bool
	gone                 time.Time
	served               map[run]bool
	// startingSince is its creation or its latest restart. It is zero for a pod that is Ready or over.
	startingSince time.Time
	cpu           cpuSample
}

// New returns a Watcher of a node's pods, through a core/v1 client.
func New(core rest.Interface, node string, facts podfacts.Folder, log *slog.Logger) *Watcher {
	return &Watcher{core: core, node: node, facts: facts, log: log, pods: map[string]*pod{}, history: timeline.History{Pods: map[string]*timeline.PodHistory{}}}
}

// Run follows the pods until ctx ends. runDir returns where the history belongs, or "".
func (w *Watcher) Run(ctx context.Context, runDir func() string) {
	w.complain(w.facts.Prune(func(string) bool { return true }))
	see := func(object any) {
		if p, ok := object.(*corev1.Pod); ok {
			w.see(p)
		}
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(w.core, "pods", "", fields.OneTermEqualSelector("spec.nodeName", w.node)), ObjectType: &corev1.Pod{},
		Handler: cache.ResourceEventHandlerFuncs{AddFunc: see, UpdateFunc: func(_, object any) { see(object) }, DeleteFunc: w.forget},
	})
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { informer.RunWithContext(ctx) })
	var sampler sampler
	var store historyFile
	for tick := time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		w.mu.Lock()
		w.changed = sampler.sample(w.pods, &w.history) || w.changed
		if store.use(runDir(), &w.history); w.changed {
			w.changed = store.write(&w.history) != nil // only the report needs it, and that does without
		}
		if informer.HasSynced() {
			w.prune()
		}
		w.mu.Unlock()
	}
}

func (w *Watcher) see(object *corev1.Pod) {
	w.mu.Lock()
	defer w.mu.Unlock()
	uid := runtimeUID(object)
	p := w.pods[uid]
	if p == nil {
		p = &pod{namespace: object.Namespace, name: object.Name, served: map[run]bool{}}
		w.pods[uid] = p
	}
	p.uid, p.gone, p.startingSince = string(object.UID), time.Time{}, startingSince(object)
	w.store(uid, p, factsOf(object))

	noteRuns(object, p.served)
	attempts := Attempts(object)
	for i, a := range attempts {
		if served, seen := p.served[run{a.Container, a.From.Unix()}]; seen {
			attempts[i].Served = served
			delete(p.served, run{a.Container, a.From.Unix()})
		}
	}
	if len(attempts) > 0 {
		h := historyOf(&w.history, p.uid)
		known := len(h.Attempts)
		all := MergeAttempts(h.Attempts, attempts)
		h.Attempts, w.changed = all[max(0, len(all)-maxAttempts):], w.changed || len(all) > known
	}
}

func (w *Watcher) store(uid string, p *pod, facts podfacts.Facts) {
	if p.stored && reflect.DeepEqual(facts, p.facts) {
		return
	}
	err := w.facts.Write(uid, facts)
	p.facts, p.stored = facts, err == nil
	w.complain(err)
}

// complain logs and does no more, since pods are still paced.
func (w *Watcher) complain(err error) {
	if err != nil && w.problem == "" {
		w.problem = fmt.Sprintf("pacing will not know the pods' probes and priority classes: %v; apply this release's manifests, or free space there", err)
		w.log.Warn(w.problem)
	}
}

func (w *Watcher) forget(object any) {
	if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
		object = missed.Obj
	}
	last, ok := object.(*corev1.Pod)
	if !ok {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	uid := runtimeUID(last)
	if p := w.pods[uid]; p != nil && p.uid == string(last.UID) {
		facts := p.facts
		facts.Deleted, p.gone, p.startingSince = uid == p.uid, time.Now(), time.Time{}
		w.store(uid, p, facts)
	}
}

// prune removes what is kept of the pods that are gone, those of an earlier agent too.
func (w *Watcher) prune() {
	before := len(w.pods)
	maps.DeleteFunc(w.pods, func(_ string, p *pod) bool { return !p.gone.IsZero() && time.Since(p.gone) > keepDeleted })
	if w.synced && len(w.pods) == before {
		return
	}
	w.synced = true
	w.complain(w.facts.Prune(func(uid string) bool { return w.pods[uid] != nil }))
	maps.DeleteFunc(w.history.Pods, func(uid string, _ *timeline.PodHistory) bool { return w.pods[uid] == nil })
}

func startingSince(p *corev1.Pod) time.Time {
	isReady := func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue }
	if p.DeletionTimestamp != nil || p.Status.Phase == corev1.PodSucceeded || p.Status.Phase == corev1.PodFailed || slices.ContainsFunc(p.Status.Conditions, isReady) {
		return time.Time{}
	}
	since := p.CreationTimestamp.Time
	for _, s := range p.Status.ContainerStatuses {
		if r := s.State.Running; r != nil && r.StartedAt.After(since) {
			since = r.StartedAt.Time
		}
	}
	return since
}

// UID returns a pod's, or "" if it is not on the node.
func (w *Watcher) UID(namespace, name string) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, p := range w.pods {
		if p.namespace == namespace && p.name == name && p.gone.IsZero() {
			return p.uid
		}
	}
	return ""
}
