package ovs_test

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

// This logs how long the pods were cut off, and asserts only that they come back.
func TestAgentRestores250Pods(t *testing.T) {
	s := newSite(t, keys{"tenants": tenants, "capabilities": limitedKeys["capabilities"]}, bandwidth)
	pods := s.pods("shop", "pod", 250)
	for _, p := range pods {
		limited(p)
	}
	for some := range slices.Chunk(pods, 50) {
		s.burst(some)
	}
	s.startAgent()
	first, last, before := pods[0], pods[len(pods)-1], s.traces()
	e := overhear(t, last)

	s.kill(node.VSwitchd)
	keepSending(t, first, last.Addr(v4), "stream")
	start, started := time.Now(), make(chan error, 1)
	go func() { started <- s.StartDaemon(rig.Context(t), node.VSwitchd) }()
	e.await("stream")
	back := time.Since(start)
	must(t, <-started)
	info, err := os.Stat(s.Path("/run/openvswitch/sluice0.mgmt"))
	must(t, err)
	t.Logf("traffic was back %v after ovs-vswitchd was started, which took %v to open the bridge",
		back.Round(time.Millisecond), info.ModTime().Sub(start).Round(time.Millisecond))

	for _, p := range pods {
		must(t, s.shaping(p))
	}
	s.awaitAgent(last)
	s.wantTraces(before)
	ctx := rig.Context(t)
	for _, p := range pods {
		must(t, p.Ping(ctx, p.Gateway(v6)))
	}
}

// With this many peers the next inspection is further off than the test waits.
func TestAgentSeesARestartDuringAnInspection(t *testing.T) {
	s := newLAN(t).join(1, true).wrapped(keys{"peers": listOf(3000, func(i int) string {
		return fmt.Sprintf(`{"address": "198.18.%d.%d", "subnets": ["10.%[1]d.%[2]d.0/24"]}`, i/256, i%256)
	})})
	a, b := s.MustAdd("shop", "a"), s.MustAdd("shop", "b")
	agent := s.startAgent()
	agent.awaitMetric("sluice_ovs_healthy 1")
	start := time.Now()
	agent.wantStatus(true)
	inspection := time.Since(start)
	// Each repair ends with an inspection, which begins about when the traffic is back.
	for sixths := range 7 {
		time.Sleep(inspection * time.Duration(sixths) / 6)
		agent.signal(unix.SIGSTOP)
		s.restart(node.VSwitchd)
		agent.signal(unix.SIGCONT)
		awaitPing(t, a, b.Addr(v4))
	}
}

// These break no connection, so the agent finds them only by looking.
func TestAgentRepairsQuietDamage(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"a pod's flows":        "ovs-ofctl del-flows sluice0 ip,nw_dst=10.128.1.2",
		"a peer's flows":       "ovs-ofctl del-flows sluice0 in_port=1",
		"the tenants' flows":   "ovs-ofctl del-flows sluice0 table=40,reg0=10",
		"a pod's port":         "ovs-vsctl del-port $(ovs-vsctl list-ports sluice0 | grep slcv)",
		"the tunnel":           "ovs-vsctl del-port $(ovs-vsctl list-ports sluice0 | grep slcx)",
		"a route to a peer":    "ip route del 10.128.2.0/24",
		"the gateway's IPv6":   "ip addr del fd00:128:1::1/64 dev sluice0",
		"the gateway's state":  "ip link set sluice0 down",
		"the firewall":         "nft flush ruleset",
		"the firewall's rules": "nft flush table inet sluice-sluice0",
		"a bandwidth limit":    "tc qdisc del dev $(ovs-vsctl list-ports sluice0 | grep slcv) ingress",
		"failing closed":       "ovs-vsctl del-fail-mode sluice0",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, keys{"tenants": tenants, "peers": `[{"address": "192.0.2.2", "subnets": ` + subnetsOf(2) + `}]`}, bandwidth)
			p := s.add(limited(s.Pod("shop", "pod")))
			whole := s.setUp(p)
			if s.sh("%s", script); s.setUp(p) == whole {
				t.Fatal("the damage does not show")
			}
			s.startAgent()
			rig.Eventually(t, "the agent's repair", func() error {
				if diff := cmp.Diff(whole, s.setUp(p)); diff != "" {
					return fmt.Errorf("(-want +got):\n%s", diff)
				}
				return nil
			})
		})
	}
}

// setUp describes what repair looks after.
func (s *site) setUp(p *rig.Pod) string {
	return s.sh(`(ovs-ofctl -O OpenFlow14 --no-names --no-stats dump-flows sluice0 | grep -vE ' table=(251,|253, idle)'; ovs-vsctl list-ports sluice0 -- get-fail-mode sluice0
		ip route; ip -6 route show proto 92; ip -br addr show dev sluice0 scope global; nft list table inet sluice-sluice0 2>&1 || true
		tc filter show dev %s ingress | grep -o -m1 'Redirect to device bwp' || true) | sort`, vethOf(p))
}
