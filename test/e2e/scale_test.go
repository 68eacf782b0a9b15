//go:build e2e

package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

// TestScaleUp has one real agent, with a real switch, watch bare Node objects
// join. Each is applied before the next is made, so none shares a batch.
func TestScaleUp(t *testing.T) {
	// CPU time moves with whatever else the machine does, hence the median.
	ratios := make([]float64, 3)
	for i := range ratios {
		t.Run(fmt.Sprint("round", i+1), func(t *testing.T) { ratios[i] = scaleUp(t) })
	}
	if slices.Sort(ratios); ratios[1] > 1.5 {
		t.Errorf("the last 300 nodes cost %.2f times what the first did, want at most 1.5", ratios[1])
	}
}

func scaleUp(t *testing.T) float64 {
	c := cluster.StartAPI(t)
	n := c.AddHost(t, "self")
	n.StartOVS(t)
	must(t, c.Create("/api/v1/nodes", bareNode(n.Name, n.Address, "10.127.0.0/24")))
	n.WriteFile(t, "/run/ovs.json", `{"datapath": "netdev"}`)
	n.Daemon("agent", "sh", "-c", `echo $$ >/run/agent.pid; exec "$@"`, "sh", cluster.Path("bin/sluice-agent"),
		"--install", "ovs", "--ovs-settings", "/run/ovs.json", "--node-name", n.Name, "--kubeconfig", c.Kubeconfig(), "--metrics-addr", ":9650")
	await(t, "the network", func() error { return metricIs(n, "sluice_ovs_healthy", 1) })
	installed, baseFlows := identity(t, n), len(flows(t, n))

	space, err := netns.GetFromPath(n.File("/proc/1/ns/net"))
	must(t, err)
	defer func() { _ = space.Close() }()
	routes := make(chan netlink.RouteUpdate, 1024)
	must(t, netlink.RouteSubscribeAt(space, routes, t.Context().Done()))

	peers := 0
	growTo := func(size int) time.Duration {
		before := cpuTime(t, n)
		for ; peers < size; peers++ {
			subnet := fmt.Sprintf("10.%d.%d.0/24", 128+peers/256, peers%256)
			address := netip.AddrFrom4([4]byte{198, 18, byte(peers / 250), byte(1 + peers%250)})
			must(t, c.Create("/api/v1/nodes", bareNode(fmt.Sprint("node-", peers), address.String(), subnet)))
			for limit, routed := time.After(time.Minute), false; !routed; {
				select {
				case route := <-routes:
					routed = route.Dst.String() == subnet
				case <-limit:
					t.Fatalf("no route to %s", subnet)
				}
			}
		}
		cost := cpuTime(t, n) - before
		await(t, "the last peer", func() error { return metricIs(n, "sluice_peers", float64(size)) })
		return cost
	}
	first := growTo(300)
	flowsEach := (len(flows(t, n)) - baseFlows) / 300
	growTo(800)
	last := growTo(1100)

	ratio, peakMB := last.Seconds()/first.Seconds(), peakMB(t, n)
	t.Logf("the agent's CPU time: %v for nodes 1 to 300, %v for 801 to 1,100 (%.2f times); peak memory %.0f MB; %d flows a node",
		first.Round(time.Millisecond), last.Round(time.Millisecond), ratio, peakMB, flowsEach)
	if first <= 0 || peakMB > 100 {
		t.Error("want some CPU time, and at most 100 MB")
	}
	if got, want := len(flows(t, n)), baseFlows+1100*flowsEach; got != want || flowsEach == 0 {
		t.Errorf("the switch has %d flows, want %d", got, want)
	}
	if now := identity(t, n); now != installed {
		t.Errorf("a file was rewritten or a daemon restarted:\n%s\nis now\n%s", installed, now)
	}
	return ratio
}

func bareNode(name, address, subnet string) string {
	return fmt.Sprintf(`{"metadata": {"name": %q}, "spec": {"podCIDRs": [%q], "podCIDR": %[2]q},
		"status": {"addresses": [{"type": "InternalIP", "address": %q}]}}`, name, subnet, address)
}

func peakMB(t *testing.T, n *cluster.Node) float64 {
	peakKB, err := strconv.Atoi(n.Sh(t, `awk '/^VmHWM/ { print $2 }' "/proc/$(cat /run/agent.pid)/status"`))
	must(t, err)
	return float64(peakKB) * 1024 / 1e6
}

// cpuTime returns how long the agent's threads have run.
func cpuTime(t *testing.T, n *cluster.Node) (total time.Duration) {
	for thread := range strings.Lines(n.Sh(t, `cat "/proc/$(cat /run/agent.pid)"/task/*/schedstat`)) {
		ns, err := strconv.ParseInt(strings.Fields(thread)[0], 10, 64)
		must(t, err)
		total += time.Duration(ns)
	}
	return total
}
