package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"

	"github.com/sluice-cni/sluice/pkg/agent/internal/metrics"
	"github.com/sluice-cni/sluice/pkg/agent/internal/traces"
	"github.com/sluice-cni/sluice/pkg/internal/kube"
	"github.com/sluice-cni/sluice/pkg/internal/kube/events"
	"github.com/sluice-cni/sluice/pkg/internal/kube/nodes"
	"github.com/sluice-cni/sluice/pkg/internal/kube/pods"
	"github.com/sluice-cni/sluice/pkg/internal/meta/podfacts"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog"
)

type agent struct {
	options
	log         *slog.Logger
	started     time.Time
	health      health
	metrics     *metrics.Metrics
	differences metrics.Differences
	traces      *traces.Sender // nil unless the environment says where to
	config      atomic.Pointer[config]

	dropsFailing bool // the last write to the log of denied connections

	tailMu   sync.Mutex
	tail     *timinglog.Tail
	logsLeft map[string]time.Time // when each earlier log was last read

	// These are nil without --node-name.
	kube   *kube.Client
	nodes  *nodes.Watcher
	pods   *pods.Watcher
	events *events.Reporter
}

// run starts the agent's loops, none of which waits for another. Only a failure
// to start is an error: whatever else is wrong is logged, shown by /readyz and
// tried again.
func run(ctx context.Context, o options, listener net.Listener, log *slog.Logger) error {
	defer func() { _ = listener.Close() }()
	a := &agent{options: o, log: log, started: time.Now(), health: health{log: log}, logsLeft: map[string]time.Time{}}
	a.config.Store(&config{})
	a.metrics = metrics.New(a.state, events.Sent, events.Limited, events.Failed)
	a.differences = a.metrics.NewDifferences()
	a.health.starting(partConfig)
	if o.install != "" {
		a.health.starting(partInstall)
	}
	if err := a.connect(); err != nil {
		return err
	}
	if o.install != "" || o.nodeName != "" {
		defer a.health.publish()()
	}
	reconciler, err := a.newReconciler()
	if err != nil {
		return err
	}
	// Traces are not worth a node without its agent.
	if a.traces, err = traces.New(ctx, o.nodeName, log); err != nil {
		log.Error("no traces are sent", "err", err)
	} else if a.traces != nil {
		defer a.traces.Close(ctx)
	}
	log.Info("started", "metrics", listener.Addr().String(), "confDir", o.confDir)

	loops, ctx := errgroup.WithContext(ctx)
	loops.Go(func() error { return a.serve(ctx, listener) })
	loops.Go(func() error { a.followConfig(ctx); return nil })
	loops.Go(func() error { a.paceContainers(ctx); return nil })
	loops.Go(func() error { a.recordKilledCalls(ctx); return nil })
	if o.install != "" {
		loops.Go(func() error { a.keepInstalled(ctx, reconciler); return nil })
	}
	if a.kube != nil {
		loops.Go(func() error { a.nodes.Run(ctx); return nil })
		loops.Go(func() error { a.pods.Run(ctx, a.runDir); return nil })
		loops.Go(func() error { a.events.Run(ctx); return nil })
		loops.Go(func() error { a.explainHolds(ctx); return nil })
	}
	if o.taint != "" {
		loops.Go(func() error { a.removeTaint(ctx); return nil })
	}
	if o.daemonSet == "" {
		return loops.Wait()
	}
	set := a.kube.DaemonSet(o.daemonSet)
	if o.install == installOVS {
		watching, stop := context.WithCancel(context.WithoutCancel(ctx))
		defer stop()
		go set.Watch(watching)
	}
	return errors.Join(loops.Wait(), a.leave(set, reconciler))
}

func (a *agent) connect() (err error) {
	if a.nodeName == "" {
		return nil
	}
	if a.kube, err = kube.Connect(a.kubeconfig); err != nil {
		return err
	}
	a.nodes = nodes.New(cache.NewListWatchFromClient(a.kube.Core, "nodes", "", fields.Everything()), a.nodeName)
	a.pods = pods.New(a.kube.Core, a.nodeName, podfacts.Node, a.log)
	a.events = events.New(a.kube.Core, events.Options{Node: a.nodeName, Slow: a.slow, Count: a.metrics.Event, Log: a.log})
	return nil
}

func (a *agent) serve(ctx context.Context, listener net.Listener) error {
	scrape := a.metrics.Handler()
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		a.drainLog() // so that a scrape counts every call that ended before it
		scrape.ServeHTTP(w, r)
	})
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })
	mux.Handle("GET /readyz", &a.health)

	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 5 * time.Minute}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serving metrics: %w", err)
	}
	return nil
}

// A task is a loop that runs for one value of the config.
type task struct {
	key  string
	stop func()
}

// follow has loop running if key is not empty. It first ends the loop of any other key.
func (t *task) follow(ctx context.Context, key string, loop func(context.Context)) {
	if key == t.key {
		return
	}
	if t.stop != nil {
		t.stop()
	}
	t.key, t.stop = key, nil
	if key == "" {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { loop(ctx) })
	t.stop = func() {
		cancel()
		running.Wait()
	}
}
