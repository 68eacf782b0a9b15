package ovs_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/puppet/script"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

// A test in package network damages every element of the description. This one follows a few through the programs.
func TestDamageIsNamedAndRepaired(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ script, name, kind string }{
		{"ovs-ofctl add-flow sluice0 table=0,priority=60000,actions=normal", "the flow table=0,priority=60000 does not belong", "flow"},
		{"nft flush chain inet sluice-sluice0 postrouting", "of the nftables chain postrouting is gone", "nftables"},
		{"echo 0 >/proc/sys/net/ipv4/ip_forward", "net.ipv4.ip_forward has value 0, not 1", "sysctl"},
	} {
		t.Run(c.kind, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, keys{"tenants": tenants})
			p := s.MustAdd("shop", "pod")
			look := func() string { return s.setUp(p) + s.sh("cat /proc/sys/net/ipv4/ip_forward") }
			whole, a := look(), s.newAgent()
			a.wantStatus(true)
			s.sh("%s", c.script)
			a.wantStatus(false, c.name)

			a.start(rig.BinDir())
			a.awaitLog(c.name)
			a.awaitMetric("sluice_ovs_healthy 1")
			s.sh("%s", c.script) // now while it runs
			start := time.Now()
			rig.Eventually(t, "the agent's repair", func() error {
				if diff := cmp.Diff(whole, look()); diff != "" {
					return fmt.Errorf("(-want +got):\n%s", diff)
				}
				return nil
			})
			t.Logf("it was repaired after %v", time.Since(start).Round(time.Millisecond))
			a.awaitMetric(`sluice_ovs_differences{kind="` + c.kind + `"} 0`)
			a.wantStatus(true)
		})
	}
}

func TestADDPutsRightWhatWouldCutItsPodOff(t *testing.T) {
	t.Parallel()
	l := newLAN(t)
	s := l.join(1, false).wrapped(nil)
	serve(t, l)
	s.MustAdd("shop", "first")
	for i, script := range []string{"nft flush chain inet sluice-sluice0 postrouting", "echo 0 >/proc/sys/net/ipv4/ip_forward"} {
		s.sh("%s", script)
		talk(t, s.MustAdd("shop", fmt.Sprint("pod", i)), lanAddr(outside, v4), lanAddr(1, v4))
	}
}

func TestInstallRepairsWithNoAgent(t *testing.T) {
	t.Parallel()
	s := newSite(t, nil)
	a, p := s.newAgent(), s.Pod("shop", "pod")
	s = a.install("--subnet", "10.128.1.0/24")
	s.add(p)
	s.killRepairer()
	s.Must("ovs-ofctl", "del-flows", "sluice0", "table=30")
	a.wantStatus(false, "table=30", "sluicectl install")
	if out, err := a.ctl("install"); err != nil || !strings.Contains(out, "It differed: the flow table=30") {
		t.Errorf("install: %v: %s", err, out)
	}
	must(t, p.Ping(rig.Context(t), p.Gateway(v4)))
	a.wantStatus(true)
}

func TestRestartOnAFullDisk(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"with the state there": "",
		"with the state lost":  "rm -r /run/small/sluice0/*",
		"with no inode left":   "rm -r /run/small/sluice0",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, keys{"stateDir": `"/run/small"`})
			s.sh("mkdir /run/small; mount -t tmpfs -o size=256k,nr_inodes=32 small /run/small")
			a, b := s.MustAdd("shop", "a"), s.MustAdd("shop", "b")
			s.sh("cd /run/small; %s\n cat /dev/zero >full || true; test $(df --output=avail . | tail -1) = 0", script)
			if name == "with no inode left" {
				s.sh("for i in $(seq 32); do touch /run/small/$i || true; done")
			}
			s.restart(node.VSwitchd)
			agent := s.startAgent()
			for _, f := range families {
				awaitPing(t, a, b.Addr(f))
			}
			s.sh("rm /run/small/full /run/small/[0-9]* || true")
			agent.awaitMetric("sluice_ovs_healthy 1")
			must(t, s.MustAdd("shop", "c").Ping(rig.Context(t), a.Addr(v4)))
		})
	}
}

func TestPodThatLostBothRecordsKeepsItsAddress(t *testing.T) {
	t.Parallel()
	s := newSite(t, keys{"subnets": `["10.128.1.0/29"]`})
	lost := s.MustAdd("shop", "lost")
	s.wipeDatabase(node.OVSDBServer, node.VSwitchd)
	s.sh("rm -r /run/sluice-ovs")
	for _, p := range s.pods("shop", "pod", 4) {
		if s.add(p).Addr(v4) == lost.Addr(v4) {
			t.Fatalf("two pods have %s", p.Addr(v4))
		}
	}
	a := s.newAgent()
	a.wantStatus(false, vethOf(lost), "delete the pod")
	s.del(lost)
	s.MustAdd("shop", "last")
}

func TestRestartUnderARefusedConfig(t *testing.T) {
	t.Parallel()
	s := newSite(t, nil)
	a, b, agent := s.MustAdd("shop", "a"), s.MustAdd("shop", "b"), s.startAgent()
	agent.awaitMetric("sluice_ovs_healthy 1")
	agent.configure(s.wrapped(keys{"subnets": subnetsOf(7)}))
	agent.awaitLog("has changed under running pods")
	s.restart(node.VSwitchd)
	awaitPing(t, a, b.Addr(v4))
	agent.awaitMetric("sluice_ovs_healthy 0")
	agent.configure(s)
	agent.awaitMetric("sluice_ovs_healthy 1")
}

func TestIPAMPluginThatHangsDoesNotStopRepair(t *testing.T) {
	t.Parallel()
	s := newSite(t, keys{"subnets": "", "ipam": `{"type": "puppet"}`, "on": `{"DEL": {"hold": true},
		"ADD": {"shell": "echo '{\"cniVersion\": \"1.1.0\", \"ips\": [{\"address\": \"10.128.1.'${CNI_CONTAINERID#pod}'/24\"}]}'"}}`})
	s.sh("mkdir -p %s; touch %s", script.Dir, script.History)
	gone, agent := s.MustAdd("shop", "pod2"), s.startAgent()
	s.Must("ip", "link", "delete", vethOf(gone))
	agent.awaitMetric(`sluice_ovs_differences{kind="record"} 1`)
	p := s.MustAdd("shop", "pod3")

	// Two more inspections pass, and neither asks the plugin again.
	time.Sleep(7 * time.Second)
	if n := strings.Count(s.sh("cat %s", script.History), `"Command":"DEL"`); n > 2 {
		t.Errorf("the plugin was asked %d times", n)
	}
	must(t, p.Ping(rig.Context(t), p.Gateway(v4)))
}

func TestPodWithTwoAddressesOfAFamilyIsHealthy(t *testing.T) {
	t.Parallel()
	s := newSite(t, keys{"subnets": "", "ipam": `{"type": "host-local", "ranges": [[{"subnet": "10.1.0.0/24"}], [{"subnet": "10.2.0.0/24"}], [{"subnet": "fd01::/64"}], [{"subnet": "fd02::/64"}]]}`})
	s.check(s.MustAdd("shop", "a"), s.MustAdd("shop", "b"))
	s.newAgent().wantStatus(true, "as it should be")
}

func TestRoutesThatWinOverOursAreReported(t *testing.T) {
	t.Parallel()
	s := newLAN(t).cluster(2, v4, keys{})[0]
	s.MustAdd("shop", "pod")
	for _, route := range []string{"blackhole fd00:128:1::/64 metric 32", "10.128.2.64/26 via 192.0.2.100"} {
		s.sh("ip route add %s", route)
		s.newAgent().wantStatus(false, "takes traffic from the pods in")
		s.sh("ip route del %s", route)
	}
	s.newAgent().wantStatus(true)
}
