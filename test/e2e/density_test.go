//go:build e2e

package e2e

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

var (
	rounds    = flag.Int("rounds", 3, "bursts of each load for each arm of TestDensity")
	chartFile = flag.String("chart", "", "write TestDensity's chart of pods serving over time to this SVG `file`, which must be in bin/e2e/logs")
)

// A load is a burst of replicas, and what else is on the node meanwhile.
type load struct {
	name, title string
	replicas    int
	warmUp      time.Duration // of CPU, before a replica serves
	spinning    int           // pods that use all the CPU they get, started just before the burst
	stuck       int           // pods that can never start, created just ahead of the burst
	targets     [3]float64    // for the first, median and last pod, as a share of their times without pacing
}

var (
	light = load{name: "light", title: "100 pods that serve at once", replicas: 100, targets: [3]float64{0.4, 0.7, 1.1}}
	heavy = load{name: "heavy", title: "40 pods that first need 1 s of CPU", replicas: 40, warmUp: time.Second, targets: [3]float64{0.5, 0.65, 1.1}}
	busy  = load{name: "busy", title: "40 pods beside others that never stop using CPU", replicas: 40, spinning: 2 * runtime.NumCPU(), targets: [3]float64{1.25, 1.25, 1.25}}
	stuck = load{name: "stuck", title: "40 pods behind 10 that can never start", replicas: 40, stuck: 10, targets: [3]float64{1.25, 1.25, 1.25}}
)

// An arm is one way to set the node up.
type arm struct {
	name    string
	apply   func(*testing.T)
	wrapped bool // its pods go through Sluice
	paced   bool
}

// TestDensity measures when the pods of a burst serve, with Sluice's defaults and without
// pacing. It prints the ratios beside their targets, and fails only if something goes wrong
// for a pod: a machine that is busy with other work must not fail it.
func TestDensity(t *testing.T) {
	var charted []comparison
	t.Run("ovs", func(t *testing.T) {
		c := cluster.Start(t)
		n := c.AddNode(t, "a", cluster.NodeOptions{OVS: true})
		with := func(settings string) func(*testing.T) {
			network := ovsNetwork()
			network.settings["sluice.json"] = settings
			return func(t *testing.T) { network.apply(t, c) }
		}
		d := newDensity(t, c, n, arm{`"pace": "off"`, with(`{"pace": "off"}`), true, false}, arm{"Sluice's defaults", with(`{}`), true, true})
		charted = append(d.compare(t, light), d.compare(t, heavy)...)
		d.compare(t, busy)
		d.compare(t, stuck)
	})
	t.Run("bridge", func(t *testing.T) {
		c := cluster.Start(t)
		n := c.AddNode(t, "a", cluster.NodeOptions{})
		writeBridgeConfig(t, n, "")
		unwrap := func(t *testing.T) {
			c.Kubectl(t, "delete", "--ignore-not-found", "-k", cluster.Path("deploy/overlays/wrap"))
			awaitNoAgents(t, n)
		}
		wrap := func(t *testing.T) { deployment{base: "overlays/wrap"}.apply(t, c) }
		d := newDensity(t, c, n, arm{"bridge", unwrap, false, false}, arm{"bridge inside Sluice", wrap, true, true})
		d.compare(t, light)
		d.compare(t, heavy)
	})
	if *chartFile != "" {
		must(t, os.WriteFile(cluster.Path(*chartFile), densityChart(charted), 0o644))
	}
}

// A density is one node on which two arms take turns.
type density struct {
	*cluster.Cluster
	node    *cluster.Node
	warmed  *warmUps
	arms    [2]arm // the baseline first
	order   []int  // of arms, in the next round
	applied string
	bursts  int
}

func newDensity(t *testing.T, c *cluster.Cluster, n *cluster.Node, baseline, ours arm) *density {
	return &density{Cluster: c, node: n, warmed: listenForWarmUps(t, n), arms: [2]arm{baseline, ours}, order: []int{0, 1}}
}

// compare runs a load as a subtest. It returns one comparison, or none if that was not selected or failed.
func (d *density) compare(t *testing.T, l load) (done []comparison) {
	t.Run(l.name, func(t *testing.T) {
		c := comparison{load: l, arms: d.arms}
		for range *rounds {
			for _, i := range d.order {
				d.switchTo(t, d.arms[i])
				c.bursts[i] = append(c.bursts[i], d.burst(t, l, d.arms[i]))
			}
			slices.Reverse(d.order) // neither arm always goes first
		}
		t.Log(c.table())
		done = append(done, c)
	})
	return done
}

func (d *density) switchTo(t *testing.T, a arm) {
	if d.applied == a.name {
		return
	}
	a.apply(t)
	d.applied = a.name
	await(t, "the node to be Ready", d.node.Ready)
	first := &pod{name: fmt.Sprint("before-", d.bursts), node: d.node}
	run(t, d.Cluster, first)
	first.delete(t)
}
