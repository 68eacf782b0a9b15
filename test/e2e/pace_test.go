//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/sluice-cni/sluice/pkg/timing"
)

func (c *wrapCluster) oldContainerdIsPaced(t *testing.T) {
	createNamespaces(t, c.Cluster, "paced")
	var pods []*pod
	for i := range 20 {
		pods = append(pods, &pod{namespace: "paced", name: fmt.Sprint("web-", i), node: c.b})
	}
	critical := &pod{namespace: "kube-system", name: "urgent", node: c.b}
	run(t, c.Cluster, append(pods, critical)...)

	var heldMs float64
	for _, p := range pods {
		p.checkAdded(t, "besteffort")
		heldMs += p.calls(t, "ADD")[0].PaceMs
	}
	if heldMs == 0 {
		t.Error("no pod of the burst was held")
	}
	critical.checkAdded(t, "critical")
	if adds := critical.calls(t, "ADD"); slices.ContainsFunc(adds, func(r timing.Record) bool { return r.PaceMs > 0 }) {
		t.Errorf("the critical pod was held: %+v", adds)
	}
	must(t, metricExceeds(c.b, `sluice_pace_wait_seconds_sum{class="besteffort"}`, heldMs/1000*0.999))
	var queueMs float64
	for _, r := range records(t, c.b, func(r timing.Record) bool { return r.Command == "ADD" && r.Class == "besteffort" }) {
		queueMs += r.WorkerWaitMs()
	}
	// The alert on a slow queue reads this one.
	if got, err := metric(c.b, `sluice_queue_wait_seconds_sum{class="besteffort",command="ADD"}`); err != nil || got > queueMs/1000+0.001 {
		t.Errorf("the metric has %v s of waiting for workers (%v), and the records %v ms", got, err, queueMs)
	}
	c.Kubectl(t, "delete", "pods", "-n", "paced", "--all", "--timeout=4m")
	critical.delete(t)
}
