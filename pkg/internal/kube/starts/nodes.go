package starts

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-cni/sluice/pkg/internal/kube"
	"github.com/sluice-cni/sluice/pkg/internal/kube/pods"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/report"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/timeline"
	"github.com/sluice-cni/sluice/pkg/timing"
)

const (
	// leastSkew is the smallest difference of clocks that the API server's whole seconds and the way from the node can show.
	leastSkew = 2 * time.Second
	// keptADDs is how many of a pod's first are kept, and as many of its latest.
	keptADDs = 4
	// keptHolds is the same for its containers' holds.
	keptHolds = 16
)

// A Header is the first line from "sluicectl records", before the ADDs and holds of a node's log.
// The whole is packed with gzip, which also shows whether all of it has come.
type Header struct {
	Now     time.Time        `json:"now"`
	Multus  bool             `json:"multus,omitempty"`
	Calls   []timeline.Call  `json:"calls,omitempty"`
	History timeline.History `json:"history,omitzero"`
}

// readNodes asks the nodes side by side.
func (g *gathering) readNodes(ctx context.Context) []timeline.Node {
	asking, cancel := context.WithTimeout(ctx, g.session.Patience())
	agents, agentsErr := g.session.Agents(asking, g.Node)
	cancel()
	names := g.nodeNames(ctx, agents)
	nodes := make([]timeline.Node, len(names))
	var group errgroup.Group
	var mu sync.Mutex
	done := 0
	group.SetLimit(kube.NodesAtOnce)
	for i, name := range names {
		group.Go(func() error {
			n, err := &nodes[i], agentsErr
			if n.Name = name; err == nil && agents[name] == "" {
				err = g.session.NoAgent()
			} else if err == nil {
				err = g.readNode(ctx, n, agents[name])
			}
			if err != nil {
				n.Error = strings.ReplaceAll(err.Error(), `"`+agents[name]+`" `, "") // so that nodes with one cause share a warning
			}
			mu.Lock()
			defer mu.Unlock()
			done++
			g.Progress(fmt.Sprintf("Read %d of %s", done, console.Count(len(names), "node")))
			return nil
		})
	}
	_ = group.Wait() // each error stays with its node
	g.warnOfNodes(nodes)
	return nodes
}

func (g *gathering) warnOfNodes(nodes []timeline.Node) {
	silent := map[string][]string{}
	for _, n := range nodes {
		if n.Error != "" {
			silent[n.Error] = append(silent[n.Error], n.Name)
		}
	}
	for _, cause := range slices.Sorted(maps.Keys(silent)) {
		next := ""
		if strings.Contains(cause, "forbidden") {
			next = " Reading a node takes the rights to list the agents' pods and to exec in them."
		}
		g.warnf("No log from %s, so the network is not seen there: %s.%s", console.List(silent[cause], 10), cause, next)
	}
}

// filterArgs passes the filter on. Times go as ages, which mean the same by any clock.
func (g *gathering) filterArgs(since time.Time) []string {
	age := func(t time.Time) string { return max(0, g.session.Now().Sub(t)).Round(time.Second).String() }
	args := []string{"--since=" + age(since.Add(-leastSkew))}
	for _, namespace := range g.Filter.Namespaces {
		args = append(args, "--namespace="+namespace)
	}
	for _, pod := range g.Filter.Pods {
		args = append(args, "--pod="+pod)
	}
	return args
}

func (g *gathering) readNode(ctx context.Context, n *timeline.Node, agent string) error {
	sums, window := report.New(), report.Filter{Since: g.since(), Until: g.Filter.Until}
	since := window.Since
	if oldest, ok := g.oldest[n.Name]; ok && oldest.Before(since) { // a pod that is still starting
		since = oldest
	}
	answer, err := g.session.Fetch(ctx, agent, append([]string{"records"}, g.filterArgs(since)...)...)
	if err != nil {
		return err
	}
	unzipped, err := gzip.NewReader(&answer.Text)
	if err != nil {
		return fmt.Errorf("its answer is not Sluice's: %w", err)
	}
	var header Header
	first := json.NewDecoder(unzipped)
	if err = first.Decode(&header); err == nil {
		n.SkewMs, sums.Multus = float64(skewOf(answer, header.Now).Milliseconds()), header.Multus
		g.keepHeader(n, header)
		err = new(report.Input).Read("its records", io.MultiReader(first.Buffered(), unzipped), func(r timing.Record) {
			g.keep(n, r)
			if r.Time = r.Time.Add(-n.Skew()); window.Match(&r) {
				sums.Add(r)
			}
		})
	}
	if err != nil {
		return fmt.Errorf("its answer was cut short; ask again: %w", err)
	}
	r := sums.Report()
	n.Network = timeline.NetworkOf(&r)
	return nil
}

// keep gives a record to its pod. A pod has one node, so only one goroutine changes it.
func (g *gathering) keep(n *timeline.Node, r timing.Record) {
	p := g.pods[r.PodNamespace+"/"+r.PodName]
	if p == nil || p.Node != n.Name {
		return
	}
	// A StatefulSet's pods have the same name one after another, and not every runtime sends the UID.
	if start := r.Time.Add(-n.Skew()); r.PodUID != p.UID && (r.PodUID != "" || start.Before(p.Created)) {
		return
	}
	if r.Command == timing.Start {
		p.holds = keepEnds(append(p.holds, r), keptHolds)
	} else {
		p.adds = keepEnds(append(p.adds, r), keptADDs)
	}
}

func keepEnds(records []timing.Record, each int) []timing.Record {
	if slices.SortFunc(records, func(a, b timing.Record) int { return a.Time.Compare(b.Time) }); len(records) > 2*each {
		return slices.Delete(records, each, each+1)
	}
	return records
}

// keepHeader gives a node's pods what is under way there, and what its agent has seen of them.
func (g *gathering) keepHeader(n *timeline.Node, h Header) {
	for _, p := range g.onNode[n.Name] {
		p.NodeWaits = h.History.Short
		if own := h.History.Pods[p.UID]; own != nil {
			p.OwnWaits, p.attempts = own.Waits, pods.MergeAttempts(own.Attempts, p.attempts)
		}
	}
	for _, c := range h.Calls {
		if p := g.pods[c.PodNamespace+"/"+c.PodName]; p != nil && p.Node == n.Name && !c.Started.Add(-n.Skew()).Before(p.Created) {
			p.Call = &c
		}
	}
}

// skewOf returns how far a node's clock is ahead, given the time that its answer began
// with. It is zero unless the difference is more than the way there and back explains.
func skewOf(a *kube.Answer, onNode time.Time) time.Duration {
	if onNode.Sub(a.Began) < leastSkew && a.Asked.Sub(onNode) < leastSkew {
		return 0
	}
	return onNode.Sub(a.Began).Round(100 * time.Millisecond)
}
