package density

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/kube/starts"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/report"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/timeline"
)

// Counts is how far the pods have come.
type Counts struct {
	Elapsed                 time.Duration
	Created, Running, Ready int
	Restarts                int
}

// A tracker notes when a watch first shows each pod Running and Ready, and counts restarts. It is safe for concurrent use.
type tracker struct {
	mu      sync.Mutex
	start   time.Time
	pods    map[string]*Pod
	counts  Counts
	changed chan struct{}
}

func (k *tracker) see(p *corev1.Pod) {
	k.mu.Lock()
	defer k.mu.Unlock()
	ms, pod := float64(time.Since(k.start).Microseconds())/1000, k.pods[p.Name]
	if pod == nil {
		pod = &Pod{Name: p.Name}
		k.pods[p.Name] = pod
		k.counts.Created++
	}
	if p.Status.Phase == corev1.PodRunning && pod.RunningMs == 0 {
		pod.RunningMs = ms
		k.counts.Running++
	}
	if pod.ReadyMs == 0 && slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue }) {
		pod.ReadyMs = ms
		k.counts.Ready++
	}
	restarts := 0
	for _, c := range slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses) {
		restarts += int(c.RestartCount)
	}
	k.counts.Restarts += restarts - pod.Restarts
	pod.Restarts = restarts
	select {
	case k.changed <- struct{}{}:
	default:
	}
}

func (k *tracker) now() Counts {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.counts.Elapsed = time.Since(k.start)
	return k.counts
}

// Run creates the pods, and waits for at most limit until they are Ready. It calls progress about once
// a second. The caller must call [Test.Remove], whatever it returns.
func (t *Test) Run(ctx context.Context, limit time.Duration, progress func(Counts)) (*Result, error) {
	if err := t.create(ctx); err != nil {
		return nil, err
	}
	k := &tracker{pods: map[string]*Pod{}, changed: make(chan struct{}, 1)}
	stop, err := t.watch(ctx, k)
	if err != nil {
		return nil, err
	}
	k.mu.Lock()
	k.start = time.Now()
	k.mu.Unlock()
	if err = t.scale(ctx); err == nil {
		err = t.await(ctx, k, limit, progress)
	}
	if stop(); err != nil {
		return nil, err
	}
	r := newResult(t.Plan, k.start, k.pods)
	r.Timeline, err = starts.Gather(ctx, t.session, starts.Options{
		Filter: report.Filter{Since: t.session.Now().Add(-time.Since(k.start) - time.Minute), Namespaces: cni.Globs{t.Namespace}},
		Node:   t.Node, Slow: timeline.DefaultSlow, Progress: func(string) {},
	})
	if err != nil && ctx.Err() == nil { // the times stand without it
		r.Timeline = timeline.Sum(nil, nil, timeline.DefaultSlow)
		r.Timeline.Warnings, err = []string{fmt.Sprintf("There is no timeline: %v.", err)}, nil
	}
	return r, err
}

// watch returns once no change can be missed. After stop the tracker is told no more.
func (t *Test) watch(ctx context.Context, k *tracker) (stop func(), err error) {
	// Without the right to watch, an informer would make do with listing now and then.
	pods := cache.NewListWatchFromClient(t.session.Core, "pods", t.Namespace, fields.Everything())
	trial, err := pods.WatchWithContext(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, t.session.Explain("watching pods", err)
	}
	trial.Stop()
	see := func(object any) {
		if p, ok := object.(*corev1.Pod); ok {
			k.see(p)
		}
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: pods, ObjectType: &corev1.Pod{},
		Handler: cache.ResourceEventHandlerFuncs{AddFunc: see, UpdateFunc: func(_, object any) { see(object) }},
	})
	watching, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { informer.RunWithContext(watching) })
	stop = func() {
		cancel()
		running.Wait()
	}
	syncing, endSyncing := context.WithTimeout(ctx, t.session.Patience())
	defer endSyncing()
	if !cache.WaitForCacheSync(syncing.Done(), informer.HasSynced) {
		stop()
		return nil, errors.Join(ctx.Err(), fmt.Errorf("the pods of %s cannot be listed: see that you have that right", t.Namespace))
	}
	return stop, nil
}

func (t *Test) await(ctx context.Context, k *tracker, limit time.Duration, progress func(Counts)) error {
	defer func() { progress(k.now()) }()
	for second, end := time.Tick(time.Second), time.After(limit); k.now().Ready < t.Pods; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-end:
			return nil
		case <-k.changed:
		case <-second:
			if progress(k.now()); k.now().Created < t.Pods {
				if err := t.refusal(ctx); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
