//go:build e2e

package e2e

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

var (
	rounds    = flag.Int("rounds", 3, "bursts of each load for each arm of TestDensity")
	chartFile = flag.String("chart", "", "write TestDensity's chart of pods serving over time to this SVG `file`, which must be in bin/e2e/logs")
)

// An arm is one way to set the node up.
type arm struct {
	name    string
	apply   func(*testing.T)
	wrapped bool // its pods go through Sluice
	paced   bool
}

// TestDensity measures when the pods of a burst serve, with Sluice's defaults and without pacing. It
// prints the ratios beside their targets, and fails only if something goes wrong for a pod, such as a
// restart: a machine that is busy with other work must not fail it.
func TestDensity(t *testing.T) {
	var charted []comparison
	t.Run("ovs", func(t *testing.T) {
		d := newDensity(t, ovsNetwork(), cluster.NodeOptions{OVS: true})
		charted = append(d.compare(t, jvms), d.compare(t, services)...)
		for _, l := range []load{pulled, longLine, limited, threaded, volume, crowded, light, heavy, busy, stuck} {
			d.compare(t, l)
		}
	})
	t.Run("bridge", func(t *testing.T) {
		d := newDensity(t, wrapped(), cluster.NodeOptions{})
		d.arms[0] = arm{name: "bridge alone", apply: func(t *testing.T) {
			d.Kubectl(t, "delete", "--ignore-not-found", "-k", wrapped().folder(t))
			awaitNoAgents(t, d.node)
		}}
		for _, l := range []load{jvms, services, pulled, light, heavy} {
			d.compare(t, l)
		}
		d.switchTo(t, d.arms[1])
		t.Run("recovery", d.jvmsRecover)
		t.Run("spinners", d.lightPodPassesSpinners)
	})
	for _, version := range []string{"2.2", "1.6"} {
		t.Run("containerd-"+version, func(t *testing.T) {
			d := newDensity(t, wrapped(), cluster.NodeOptions{Containerd: version})
			d.compare(t, jvms)
		})
	}
	if *chartFile != "" {
		must(t, os.WriteFile(cluster.Path(*chartFile), densityChart(charted), 0o644))
	}
}

func wrapped() deployment { return deployment{base: "overlays/wrap", settings: map[string]string{}} }

// TestTomcats is "make tomcats": the first of those loads, as a user would run it.
func TestTomcats(t *testing.T) {
	fmt.Println("Starting a control plane and a node of two cores.")
	d := newDensity(t, wrapped(), cluster.NodeOptions{})
	earlier := filepath.Join(t.TempDir(), "unpaced.json")
	d.switchTo(t, d.arms[0])
	fmt.Printf("\nWithout pacing, for %v:\n", crashLoopLimit)
	cmd := ctlCommand(d.Cluster, "density", "--file", cluster.Path(tomcatFile), "--timeout", crashLoopLimit.String(), "--json")
	cmd.Stderr = os.Stderr
	unpaced, _ := cmd.Output() // it fails unless they all serve
	must(t, os.WriteFile(earlier, unpaced, 0o644))
	fmt.Println(decode[densityResult](t, string(unpaced)).Timeline.Answer)

	d.switchTo(t, d.arms[1])
	fmt.Println("\nWith Sluice's defaults:")
	cmd = ctlCommand(d.Cluster, "density", "--file", cluster.Path(tomcatFile), "--compare", earlier)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	must(t, cmd.Run())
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

// newDensity starts a cluster of one node with two cores, whose arms are a deployment without pacing and with it.
func newDensity(t *testing.T, sluice deployment, options cluster.NodeOptions) *density {
	c := cluster.Start(t)
	options.CPUs = 2
	n := c.AddNode(t, "a", options)
	if n.Import(t, "tomcat"); !options.OVS {
		writeBridgeConfig(t, n, "")
	}
	with := func(settings string) func(*testing.T) {
		return func(t *testing.T) {
			sluice.settings["sluice.json"] = settings
			sluice.apply(t, c)
		}
	}
	arms := [2]arm{{`"pace": "off"`, with(`{"pace": "off"}`), true, false}, {"Sluice's defaults", with(`{}`), true, true}}
	return &density{Cluster: c, node: n, warmed: listenForWarmUps(t, n), arms: arms, order: []int{0, 1}}
}

// compare runs a load as a subtest. It returns one comparison, or none if that was not selected or failed.
func (d *density) compare(t *testing.T, l load) (done []comparison) {
	t.Run(l.name, func(t *testing.T) {
		c := comparison{load: l, arms: d.arms}
		for range *rounds {
			for _, i := range d.order {
				if l.pacedOnly && !d.arms[i].paced {
					continue
				}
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
