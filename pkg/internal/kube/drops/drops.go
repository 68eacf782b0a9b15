// Package drops reads every node's log of denied connections, by running sluicectl in the agents' pods.
package drops

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/sluice-cni/sluice/pkg/internal/droplog"
	"github.com/sluice-cni/sluice/pkg/internal/kube"
	"github.com/sluice-cni/sluice/pkg/internal/sys/logfile"
)

// A Reader reads with the caller's own rights. It calls its functions one at a time.
type Reader struct {
	Session *kube.Session
	Filter  droplog.Filter
	Record  func(droplog.Record)
	// Failed is told of a node that cannot be read.
	Failed func(node string, err error)

	mu sync.Mutex
}

func (r *Reader) agents(ctx context.Context) (map[string]string, error) {
	ctx, cancel := context.WithTimeout(ctx, r.Session.Patience())
	defer cancel()
	agents, err := r.Session.Agents(ctx, "")
	if err == nil && len(agents) == 0 {
		return nil, fmt.Errorf("no sluice-agent runs in the namespace %s at %s: pass --agent-namespace or, on a node, --local", r.Session.AgentNamespace(), r.Session.Cluster)
	}
	return agents, r.Session.Explain("listing the agents", err)
}

// args passes the filter on. Times go as ages, which mean the same by any clock.
func (r *Reader) args(since time.Time) []string {
	args := []string{"drops", "--local", "--json"}
	for flag, t := range map[string]time.Time{"--since=": cmp.Or(since, time.Unix(0, 0)), "--until=": r.Filter.Until} {
		if !t.IsZero() {
			args = append(args, flag+max(0, time.Since(t)).String())
		}
	}
	for _, namespace := range r.Filter.Namespaces {
		args = append(args, "--namespace="+namespace)
	}
	for _, pod := range r.Filter.Pods {
		args = append(args, "--pod="+pod)
	}
	return args
}

// Read reports what the logs hold now.
func (r *Reader) Read(ctx context.Context) error {
	agents, err := r.agents(ctx)
	if err != nil {
		return err
	}
	_ = kube.List(ctx, r.Session, kube.Query{Resource: "nodes"}, func(page *corev1.NodeList) { // the agents' are of use without that right
		for _, node := range page.Items {
			if agents[node.Name] == "" {
				r.fail(node.Name, r.Session.NoAgent())
			}
		}
	})
	var nodes errgroup.Group
	nodes.SetLimit(kube.NodesAtOnce)
	for node, agent := range agents {
		nodes.Go(func() error {
			answer, err := r.Session.Fetch(ctx, agent, r.args(r.Filter.Since)...)
			if err == nil {
				err = r.parse(node, &answer.Text)
			}
			if err != nil && ctx.Err() == nil {
				r.fail(node, err)
			}
			return ctx.Err()
		})
	}
	return nodes.Wait()
}

// lookEvery is how often [Reader.Follow] looks for agents that have come, or come back.
const lookEvery = 5 * time.Second

// Follow reports what is logged from a time on, until ctx ends.
func (r *Reader) Follow(ctx context.Context, from time.Time) error {
	var streams sync.WaitGroup
	defer streams.Wait()
	ended := map[string]chan time.Time{} // by node; it receives when that node's stream has ended
	for {
		agents, err := r.agents(ctx)
		if err != nil && len(ended) == 0 {
			return err
		}
		for node, agent := range agents {
			since := from
			if ended[node] == nil {
				ended[node] = make(chan time.Time, 1)
			} else if len(ended[node]) == 0 {
				continue
			} else {
				since = <-ended[node]
			}
			done := ended[node]
			streams.Go(func() { done <- r.stream(ctx, node, agent, since) })
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(lookEvery):
		}
	}
}

// stream returns the time up to which it has all.
func (r *Reader) stream(ctx context.Context, node, agent string, since time.Time) time.Time {
	out, in := io.Pipe()
	go func() { in.CloseWithError(r.Session.Ctl(ctx, agent, in, append(r.args(since), "--follow")...)) }()
	defer func() { _ = out.Close() }()
	lines := bufio.NewReader(out)
	if _, err := lines.Peek(1); err != nil && ctx.Err() == nil { // one that runs prints at least an empty line
		r.fail(node, err)
		return since
	}
	if err := r.parse(node, lines); err != nil && ctx.Err() == nil {
		r.fail(node, err)
	}
	return time.Now()
}

func (r *Reader) parse(node string, answer io.Reader) error {
	lines := bufio.NewScanner(answer)
	for lines.Buffer(nil, logfile.MaxLine); lines.Scan(); {
		record, ok := droplog.Parse(lines.Bytes())
		if !ok && len(lines.Bytes()) > 0 {
			return errors.New("its answer was cut short, or is from a later release: ask again")
		}
		if record.Node = node; ok {
			r.mu.Lock()
			r.Record(record)
			r.mu.Unlock()
		}
	}
	return lines.Err()
}

func (r *Reader) fail(node string, err error) {
	if apierrors.IsForbidden(err) || strings.Contains(err.Error(), "forbidden") {
		err = fmt.Errorf("%w; reading a node takes the right to exec in its agent's pod", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.Failed(node, err)
}
