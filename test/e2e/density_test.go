//go:build e2e

package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-cni/sluice/pkg/timing"
	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

var rounds = flag.Int("rounds", 1, "bursts for each arm of TestDensity")

const replicas = 100

// A burst is what one run of the replicas measured.
type burst struct {
	arm     string
	running []time.Duration // when each pod was Running, from the start, in order
	startUp time.Duration   // from each pod's creation to Running, summed
	adds    []timing.Record
}

func TestDensity(t *testing.T) {
	c := cluster.Start(t)
	n := c.AddNode(t, "a", cluster.NodeOptions{OVS: true})
	arms := [][2]string{{"global lock", `{"workers": 1}`}, {"Sluice", `{}`}}
	var bursts []burst
	for range *rounds {
		for _, arm := range arms {
			network := ovsNetwork()
			network.settings["sluice.json"] = arm[1]
			network.apply(t, c)
			await(t, "a to be Ready", n.Ready)
			warm := &pod{name: "warm-up", node: n}
			run(t, c, warm)
			warm.delete(t)

			b := runBurst(t, c, n, fmt.Sprintf("burst%d", len(bursts)))
			b.arm = arm[0]
			bursts = append(bursts, b)
		}
		slices.Reverse(arms) // neither arm always goes first
	}
	t.Log(densityReport(bursts))
}

func runBurst(t *testing.T, c *cluster.Cluster, n *cluster.Node, namespace string) (b burst) {
	createNamespaces(t, c, namespace)
	await(t, "an empty node", func() error { return metricIs(n, "sluice_subnet_free_addresses", 253) })
	before := remains(t, n)

	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	var start time.Time
	created, ips := map[string]time.Time{}, map[string]string{}
	pods := "/api/v1/namespaces/" + namespace + "/pods"
	must(t, cluster.Watch(ctx, c, pods, func() {
		start = time.Now()
		must(t, c.Create("/apis/apps/v1/namespaces/"+namespace+"/deployments", fmt.Sprintf(`{"metadata": {"name": "web"},
			"spec": {"replicas": %d, "selector": {"matchLabels": {"app": "web"}},
			"template": {"metadata": {"labels": {"app": "web"}}, "spec": %s}}}`, replicas, podSpec(n.Name, ""))))
	}, func(p corev1.Pod) bool {
		if created[p.Name].IsZero() {
			created[p.Name] = time.Now()
		}
		if p.Status.Phase == corev1.PodRunning && ips[p.Name] == "" {
			ips[p.Name] = p.Status.PodIP
			b.running = append(b.running, time.Since(start))
			b.startUp += time.Since(created[p.Name])
		}
		return len(ips) < replicas
	}))

	for name, ip := range ips {
		await(t, name+" to answer", func() error {
			got, err := getFromNode(n, ip+":8080")
			if err == nil && !strings.HasPrefix(got, name+" ") {
				t.Fatalf("the address of %s leads to %s", name, got)
			}
			return err
		})
	}
	c.Kubectl(t, "delete", "deployment", "web", "-n", namespace)
	await(t, "the pods to go", func() error {
		list, err := cluster.Get[corev1.PodList](c, pods+"?limit=1")
		if err == nil && len(list.Items) > 0 {
			err = errors.New("some are left")
		}
		return err
	})
	await(t, "the node to be as it was", func() error {
		if diff := cmp.Diff(before, remains(t, n)); diff != "" {
			return errors.New(diff)
		}
		return metricIs(n, "sluice_subnet_free_addresses", 253)
	})

	for _, r := range records(t, n, func(r timing.Record) bool { return r.PodNamespace == namespace }) {
		if r.Outcome != timing.OK {
			t.Errorf("a call failed: %+v", r)
		}
		if r.Command == "ADD" {
			b.adds = append(b.adds, r)
		}
	}
	if len(b.adds) != replicas {
		t.Fatalf("%d ADDs for %d pods", len(b.adds), replicas)
	}
	return b
}

// remains lists all that a pod could leave on its node.
func remains(t *testing.T, n *cluster.Node) []string {
	return append(slices.Sorted(maps.Keys(flows(t, n))), strings.Split(n.Sh(t,
		`ls /sys/class/net /run/netns /run/sluice; ovs-vsctl list-ports sluice0; ip route; find /var/lib/cni -type f`), "\n")...)
}

func densityReport(bursts []burst) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', tabwriter.AlignRight)
	row := func(label string, cell func(burst) string) {
		cells := []string{label}
		for _, b := range bursts {
			cells = append(cells, cell(b))
		}
		_, _ = fmt.Fprintln(w, strings.Join(cells, "\t")+"\t")
	}
	var last time.Duration
	for _, b := range bursts {
		last = max(last, b.running[replicas-1])
	}
	step := (last / 12).Truncate(time.Second) + time.Second
	row("pods Running after", func(b burst) string { return b.arm })
	for at := step; at < last+step; at += step {
		row(at.String(), func(b burst) string {
			count, _ := slices.BinarySearch(b.running, at)
			return fmt.Sprint(count)
		})
	}
	for i, name := range []string{"first", "median", "last"} {
		row(name+" pod", func(b burst) string { return fmt.Sprintf("%.1f s", b.running[i*(replicas-1)/2].Seconds()) })
	}
	each := func(b burst, part func(timing.Record) float64) (sorted []float64, sum float64) {
		for _, r := range b.adds {
			sorted, sum = append(sorted, part(r)), sum+part(r)
		}
		slices.Sort(sorted)
		return sorted, sum
	}
	total := func(r timing.Record) float64 { return r.TotalMs }
	spread := func(part func(timing.Record) float64) func(burst) string {
		return func(b burst) string {
			ms, _ := each(b, part)
			return fmt.Sprintf("%.0f / %.0f ms", ms[replicas/2], ms[replicas-1])
		}
	}
	row("ADD, median / max", spread(total))
	row("its queue, median / max", spread(func(r timing.Record) float64 { return r.QueueMs }))
	row("network's share of start-up", func(b burst) string {
		_, ms := each(b, total)
		return fmt.Sprintf("%.1f%%", 100*ms/float64(b.startUp.Milliseconds()))
	})
	_ = w.Flush()
	return fmt.Sprintf("%d replicas on one node\n%s", replicas, &text)
}
