package ovs_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

var upsets = []struct {
	name  string
	cause func(*site)
}{
	{"ovs-vswitchd", func(s *site) { s.restart(node.VSwitchd) }},
	{"ovsdb-server", func(s *site) { s.restart(node.OVSDBServer) }},
	{"wiped database", func(s *site) { s.wipeDatabase(node.OVSDBServer) }},
	{"wiped database and both daemons", func(s *site) { s.wipeDatabase(node.OVSDBServer, node.VSwitchd) }},
}

// shaping returns an error unless both of a pod's limits are on the node's end of its veth.
func (s *site) shaping(p *rig.Pod) error {
	shown := s.sh("tc qdisc show dev %s; tc filter show dev %[1]s ingress", vethOf(p))
	if !strings.Contains(shown, "tbf") || !strings.Contains(shown, "Redirect to device bwp") {
		return fmt.Errorf("a limit of %s is gone:\n%s", p.Runtime.ContainerID, shown)
	}
	return nil
}

func TestRestartThenADDRestoresEveryPod(t *testing.T) {
	t.Parallel()
	s := newSite(t, keys{"tenants": tenants, "capabilities": limitedKeys["capabilities"]}, bandwidth)
	members := []member{s.member("shop", "shop"), s.member("bank", "bank"), s.member("default", global)}
	shop, system, slow := members[0], members[2], s.add(limited(s.Pod("default", "slow")))
	s.expose(shop.Pod, members[1].Pod, system.Pod)
	serve(t, shop)
	old := connect(t, system, netip.AddrPortFrom(shop.Addr(v6), echoPort))
	for i, upset := range upsets {
		t.Log("after: ", upset.name)
		upset.cause(s)
		fresh := s.MustAdd("shop", fmt.Sprint("fresh", i))
		for _, f := range families {
			must(t, fresh.Ping(rig.Context(t), shop.Addr(f)))
			must(t, s.Ping(rig.Context(t), slow.Addr(f)))
		}
		checkPolicy(t, members, direct, serviceOf)
		must(t, echo(old, 1000))
		must(t, s.shaping(slow))
		checkLimit(t, slow, system.Pod, true)
		s.check(shop.Pod)
	}
}

func TestRestartFailsClosed(t *testing.T) {
	t.Parallel()
	s := newSite(t, keys{"tenants": tenants})
	shop, bank := s.MustAdd("shop", "shop"), s.MustAdd("bank", "bank")
	e := overhear(t, bank)
	send := func(label string) {
		inject(t, shop, udpFrame(macOf(shop), macOf(bank), shop.Addr(v4), bank.Addr(v4), label))
	}
	s.restart(node.VSwitchd)
	s.Must("ovs-vsctl", "set", "bridge", "sluice0", "external_ids:test=1") // waits for the switch to take up its ports
	send(forbidden + " after a restart")
	rig.Eventually(t, "the switch to see the packet", func() error {
		if flows := s.Must("ovs-appctl", "dpctl/dump-flows"); !strings.Contains(flows, "0x0800") {
			send(forbidden + " after a restart")
			return fmt.Errorf("its cache has only %q", flows)
		}
		return nil
	})

	// Any other bridge would have come back as a learning switch.
	s.Must("ovs-ofctl", "add-flow", "sluice0", "actions=normal")
	rig.Eventually(t, "a learning switch to pass the same packet", func() error {
		if send("control"); e.count("control") == 0 {
			return fmt.Errorf("it did not")
		}
		return nil
	})
	e.heardNothingForbidden()
}

func TestRestartWithAgent(t *testing.T) {
	t.Parallel()
	s := newSite(t, keys{"tenants": tenants}, bandwidth)
	s.startAgent()
	members := []member{s.member("shop", "shop"), s.member("bank", "bank"), s.member("default", global)}
	slow := s.add(limited(s.Pod("default", "slow")))
	for _, upset := range upsets {
		t.Log("after: ", upset.name)
		upset.cause(s)
		s.awaitAgent(slow)
		for _, f := range families {
			awaitPing(t, members[0], slow.Addr(f))
		}
		must(t, s.shaping(slow))
		checkPolicy(t, members, direct)
	}
}

// awaitAgent waits until the agent has put a pod right, and finished its repair.
func (s *site) awaitAgent(p *rig.Pod) {
	s.t.Helper()
	rig.Eventually(s.t, "the agent's repair", func() error {
		if err := s.Check(rig.Context(s.t), p); err != nil {
			return err
		}
		if s.repairWanted() {
			return fmt.Errorf("it has not finished")
		}
		return nil
	})
}

func TestRestartKeepsTunnels(t *testing.T) {
	t.Parallel()
	sites := newLAN(t).cluster(2, v4, keys{})
	a, b := sites[0].MustAdd("shop", "a"), sites[1].MustAdd("shop", "b")
	serve(t, b)
	sites[0].restart(node.VSwitchd)
	sites[0].MustAdd("shop", "fresh")
	resolve(t, sites)
	for _, f := range families {
		talk(t, a, b.Addr(f), a.Addr(f))
	}
}
