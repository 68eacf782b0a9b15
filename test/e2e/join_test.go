//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

var flowCounters = regexp.MustCompile(`(duration|n_packets|n_bytes|idle_age|hard_age)=([^,]*), `)

// notForNodes matches the flows that the switch learns, and those of policies, which follow pods.
var notForNodes = regexp.MustCompile(`cookie=0x1[45]|idle_timeout`)

// flows returns each other flow of the node's bridge, and its age.
func flows(t *testing.T, n *cluster.Node) map[string]time.Duration {
	t.Helper()
	ages := map[string]time.Duration{}
	for line := range strings.Lines(n.Sh(t, "ovs-ofctl -O OpenFlow14 dump-flows sluice0")) {
		if counter := flowCounters.FindStringSubmatch(line); counter != nil && !notForNodes.MatchString(line) {
			age, err := time.ParseDuration(counter[2])
			must(t, err)
			ages[strings.TrimSpace(flowCounters.ReplaceAllString(line, ""))] = age
		}
	}
	return ages
}

// identity changes if a config or plugin is written, or a daemon restarts.
func identity(t *testing.T, n *cluster.Node) string {
	t.Helper()
	return n.Sh(t, `stat -c '%n %i %z' /etc/cni/net.d /etc/cni/net.d/* /opt/cni/bin/sluice*
		grep -sxE 'sluice-agent|ovs-vswitchd|ovsdb-server|containerd|kubelet' /proc/[0-9]*/comm || true`)
}

func (c *ovsCluster) nodeJoins(t *testing.T) {
	type snapshot struct {
		identity string
		flows    map[string]time.Duration
	}
	before := map[*cluster.Node]snapshot{}
	for _, n := range []*cluster.Node{c.a, c.b} {
		before[n] = snapshot{identity(t, n), flows(t, n)}
	}
	began := time.Now()

	// The newcomer also shows the network under the oldest containerd that is supported.
	joined := c.AddNode(t, "c", cluster.NodeOptions{OVS: true, Containerd: "1.6"})
	await(t, "c to be Ready", joined.Ready)
	awaitAgents(t, c.Cluster)
	newcomer := &pod{namespace: "shop", name: "newcomer", node: joined, container: guaranteed}
	run(t, c.Cluster, newcomer)
	newcomer.checkAdded(t, "guaranteed")
	c.client.reaches(t, newcomer.addr(), newcomer)
	newcomer.reaches(t, c.far.addr(), c.far)

	subnet, err := joined.Subnet()
	must(t, err)
	elapsed := time.Since(began)
	for n, old := range before {
		if diff := cmp.Diff(old.identity, identity(t, n)); diff != "" {
			t.Errorf("%s rewrote a file or restarted a daemon:\n%s", n.Name, diff)
		}
		now := flows(t, n)
		for flow := range old.flows {
			if now[flow] < elapsed {
				t.Errorf("%s removed or rewrote the flow %s", n.Name, flow)
			}
			delete(now, flow)
		}
		for flow := range now {
			if !strings.Contains(flow, joined.Address) && !strings.Contains(flow, subnet) {
				t.Errorf("%s added a flow that is not the new node's: %s", n.Name, flow)
			}
		}
		t.Logf("%s kept its %d flows and added %d", n.Name, len(old.flows), len(now))
	}

	newcomer.delete(t)
	joined.Stop()
	c.Kubectl(t, "delete", "node", "c")
	c.Kubectl(t, "delete", "pods", "-n", "kube-system", "--field-selector", "spec.nodeName=c", "--force")
	for n, old := range before {
		await(t, n.Name+" to forget the node", func() error {
			if diff := cmp.Diff(slices.Sorted(maps.Keys(old.flows)), slices.Sorted(maps.Keys(flows(t, n)))); diff != "" {
				return errors.New(diff)
			}
			if routes := n.Sh(t, "ip route"); strings.Contains(routes, subnet) {
				return fmt.Errorf("it has the routes %s", routes)
			}
			return nil
		})
	}
}
