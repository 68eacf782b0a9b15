package bench

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
	"github.com/sluice-cni/sluice/pkg/internal/sys/logfile"
)

// A call is one pod's ADD or DEL. Its times count from the start of its wave.
type call struct {
	pod           *pod
	do            func(context.Context, *pod) error
	due, returned time.Duration
	err           error
}

// A wave is the calls of one verb, and what they cost.
type wave struct {
	calls []*call
	cost  cost
}

// A round is one arm's pods on one node.
type round struct {
	add, del    wave
	log         []byte // the meta-plugin's timing log
	plays, busy int    // the second counts those that began on a busy machine

	settings Settings
	stage    *stage
	progress Progress
	mu       sync.Mutex // for progress
}

func runRound(ctx context.Context, s Settings, a Arm, number int) (_ *round, err error) {
	r := &round{settings: s, progress: Progress{Round: number, Arm: a.Name}}
	r.begin("starting a node", 0)
	var cgroup *memoryCgroup
	if a.limitMB > 0 {
		if cgroup, err = newMemoryCgroup(a.limitMB); err != nil {
			return nil, err
		}
		defer func() {
			err = cmp.Or(err, cgroup.checkKills())
			cgroup.remove()
		}()
	}
	if r.stage, err = newStage(ctx, s, a, cgroup); err != nil {
		return nil, err
	}
	defer r.stage.Close()
	pods, err := r.newPods("pod")
	if err != nil {
		return nil, err
	}

	if s.Load == Churn {
		err = r.churn(ctx, pods)
	} else {
		r.add.calls, r.del.calls = r.plan(pods, r.stage.add, s.Rate), r.plan(pods, r.stage.del, s.Rate)
		r.add.cost = r.play(ctx, "ADD", r.add.calls)
		r.checkTraffic(ctx)
		r.del.cost = r.play(ctx, "DEL", r.del.calls)
	}
	for _, file := range logfile.Files(r.stage.Path(metaconfig.DefaultLogFile)) {
		data, _ := os.ReadFile(file) // the node is idle, and ours alone
		r.log = append(r.log, data...)
	}
	return r, err
}

// churn fills the node off the clock, then replaces every pod. The DELs and
// ADDs overlap, so they share one cost.
func (r *round) churn(ctx context.Context, old []*pod) error {
	fresh, err := r.newPods("new")
	if err != nil {
		return err
	}
	filling := r.plan(old, r.stage.add, 0)
	r.play(ctx, "filling the node", filling)
	for _, c := range filling {
		if c.err != nil {
			return fmt.Errorf("filling the node: %w", c.err)
		}
	}
	r.add.calls, r.del.calls = r.plan(fresh, r.stage.add, r.settings.Rate), r.plan(old, r.stage.del, r.settings.Rate)
	r.add.cost = r.play(ctx, "DEL and ADD", append(r.del.calls[:len(old):len(old)], r.add.calls...))
	r.del.cost = r.add.cost
	r.checkTraffic(ctx)
	return nil
}

func (r *round) newPods(prefix string) ([]*pod, error) {
	pods := make([]*pod, r.settings.Pods)
	for i := range pods {
		var err error
		if pods[i], err = r.stage.newPod(fmt.Sprintf("%s-%d", prefix, i), fmt.Sprintf("team-%d", i%2)); err != nil {
			return nil, err
		}
	}
	return pods, nil
}

func (r *round) plan(pods []*pod, do func(context.Context, *pod) error, rate float64) []*call {
	calls := make([]*call, len(pods))
	for i, p := range pods {
		calls[i] = &call{pod: p, do: do}
		if rate > 0 {
			calls[i].due = time.Duration(float64(i) / rate * float64(time.Second))
		}
	}
	return calls
}

// play makes each call when it is due, however many are still running, as a
// runtime does. Every caller is inside the node before the clock starts.
func (r *round) play(ctx context.Context, step string, calls []*call) cost {
	r.begin(step, len(calls))
	var start time.Time
	var inside, finished sync.WaitGroup
	started := make(chan struct{})
	for _, c := range calls {
		inside.Add(1)
		arrive := sync.OnceFunc(inside.Done)
		finished.Go(func() {
			defer arrive()
			c.err = r.stage.Do(func() error {
				arrive()
				<-started
				select {
				case <-ctx.Done():
					return ctx.Err()
				case <-time.After(time.Until(start.Add(c.due))):
				}
				defer func() { c.returned = time.Since(start) }()
				return c.do(ctx, c.pod)
			})
			r.advance()
		})
	}
	inside.Wait()
	if r.plays++; !awaitIdle(ctx) {
		r.busy++
	}
	stop := meter(r.stage.Node)
	start = time.Now()
	close(started)
	finished.Wait()
	return stop()
}

// checkTraffic fails the ADD of each pod that cannot talk.
func (r *round) checkTraffic(ctx context.Context) {
	r.begin("checking traffic", len(r.add.calls))
	var g errgroup.Group
	g.SetLimit(16)
	for _, c := range r.add.calls {
		g.Go(func() error {
			if c.err == nil {
				c.err = r.stage.talk(ctx, c.pod)
			}
			r.advance()
			return nil
		})
	}
	_ = g.Wait() // each error stays with its call
}

func (r *round) begin(step string, total int) {
	r.progress.Step, r.progress.Done, r.progress.Total = step, -1, total
	r.advance()
}

func (r *round) advance() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.progress.Done++; r.settings.Progress != nil {
		r.settings.Progress(r.progress)
	}
}
