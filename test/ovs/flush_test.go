package ovs_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

func TestFlushOpensNoPod(t *testing.T) {
	t.Parallel()
	c := startKube(t, keys{})
	s := c.sites[0]
	closed, open := c.run(1, "shop", "closed", ""), c.run(1, "zoo", "open", "")
	c.policy("shop", "closed", `{policyTypes: [Egress]}`)
	c.sync()
	outsideEar, nodeEar := c.lan.overhearOutside(), listen(t, s, probePort)
	const table = "inet sluice-sluice0.policy"
	for _, harm := range []string{"flush ruleset", "delete table " + table, "flush table " + table, "flush chain " + table + " egress", "flush chain " + table + " held"} {
		c.stopAgents()
		s.Must("nft", harm)
		r := c.trial()
		for _, f := range families {
			for to, e := range map[netip.Addr]*ear{lanAddr(outside, f): outsideEar, lanAddr(1, f): nodeEar, closed.Gateway(f): nodeEar} {
				r.send(sendUDP, closed, netip.AddrPortFrom(to, probePort), e, false)
				r.send(sendSYN, closed, netip.AddrPortFrom(to, probePort), e, false)
				r.send(sendUDP, open, netip.AddrPortFrom(to, probePort), e, true)
			}
		}
		// On the userspace datapath the node hears the veth too.
		veth := mac(closed.Result.Interfaces[0].Mac)
		inject(t, closed.Pod, udpFrame(macOf(closed.Pod), veth, closed.Addr(v4), lanAddr(outside, v4), forbidden+" past the bridge"))
		if r.check(); t.Failed() {
			t.Fatalf("after nft %s", harm)
		}
		c.startAgents()
		c.agents[0].awaitMetric("sluice_ovs_healthy 1")
	}
}

// With this many peers the agent looks only every few minutes, which is longer than a test waits.
func TestFlushIsRepairedAtOnce(t *testing.T) {
	t.Parallel()
	var peers []string
	for i := range 3000 {
		peers = append(peers, fmt.Sprintf(`{"address": "198.18.%d.%d", "subnets": ["10.200.%[1]d.%[2]d/32"]}`, i/250, 1+i%250))
	}
	l := newLAN(t)
	s := l.join(1, false).wrapped(keys{"peers": "[" + strings.Join(peers, ",") + "]"})
	p := s.MustAdd("shop", "pod")
	a := s.startAgent()
	a.awaitMetric("sluice_ovs_healthy 1")
	s.Must("nft", "flush ruleset")
	awaitPing(t, p, lanAddr(outside, v4))
}

func TestFlushLeavesNoStreamDead(t *testing.T) {
	t.Parallel()
	l := newLAN(t)
	s := l.join(1, false).wrapped(keys{})
	p := s.MustAdd("shop", "pod")
	serve(t, l)
	// The node's own rules come back first, and have connections tracked.
	s.Must("nft", "flush ruleset; add table inet mine; add chain inet mine in { type filter hook input priority 0; }; add rule inet mine in ct state invalid drop")
	outsideEar := l.overhearOutside()
	var ears []*ear
	var sends []func()
	for _, f := range families {
		conn, err := dial(p, "udp", netip.AddrPortFrom(lanAddr(outside, f), echoPort))
		must(t, err)
		label := fmt.Sprint("stream ", f)
		ears, sends = append(ears, newEar(t, conn)), append(sends, func() { _, _ = conn.Write(labelled(label)) })
		sends[f]()
		outsideEar.await(label)
	}
	s.MustAdd("shop", "repairer")
	for f, e := range ears {
		rig.Eventually(t, "an echo", func() error {
			if sends[f](); e.count("stream") == 0 {
				return fmt.Errorf("there is none in family %d", f)
			}
			return nil
		})
	}
}

// kubeProxy masquerades every connection to a service, in the way that program does with masqueradeAll.
const kubeProxy = `add table inet proxy
	add chain inet proxy marking { type nat hook prerouting priority -101; }
	add rule inet proxy marking ip daddr 10.96.0.0/16 meta mark set meta mark | 0x4000
	add rule inet proxy marking ip6 daddr fd60::/16 meta mark set meta mark | 0x4000
	add chain inet proxy leaving { type nat hook postrouting priority 100; }
	add rule inet proxy leaving meta mark & 0x4000 != 0 meta mark set meta mark ^ 0x4000 masquerade fully-random`

func TestTenantsHoldUnderMasqueradeAll(t *testing.T) {
	t.Parallel()
	for name, k := range map[string]keys{"by default": {}, "with serviceCIDRs": {"serviceCIDRs": `["10.96.0.0/16", "fd60::/16"]`}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k["tenants"], k["clusterCIDRs"] = tenants, clusterCIDRs
			sites := newLAN(t).cluster(2, v4, k)
			client, stranger := sites[0].MustAdd("shop", "client"), sites[0].MustAdd("bank", "stranger")
			backends := []*rig.Pod{sites[0].MustAdd("shop", "near"), sites[1].MustAdd("shop", "far")}
			resolve(t, sites)
			sites[0].expose(backends...)
			sites[0].Must("nft", kubeProxy)
			for _, backend := range backends {
				e := overhear(t, backend)
				serve(t, backend)
				for _, f := range families {
					probe(t, stranger, serviceOf(backend.Addr(f)), forbidden)
					talk(t, client, serviceOf(backend.Addr(f)), client.Addr(f))
				}
				e.heardNothingForbidden()
			}
		})
	}
}

func TestPolicyLeavesOthersMarksAlone(t *testing.T) {
	t.Parallel()
	c := startKube(t, keys{})
	client, backend := c.run(1, "zoo", "client", ""), c.run(1, "zoo", "backend", "")
	c.sync()
	c.sites[0].Must("nft", `add table inet mine
		add chain inet mine early { type filter hook prerouting priority -200; }
		add rule inet mine early iifname sluice0 meta mark set 0x70
		add chain inet mine late { type filter hook postrouting priority 200; }
		add rule inet mine late iifname sluice0 meta mark & 0x70 != 0x70 drop`)
	c.trial().between(client, backend, echoPort, true).check()
}

func TestStatusRepairsASwitchThatHasNoAgent(t *testing.T) {
	t.Parallel()
	s := newSite(t, keys{})
	p := s.MustAdd("shop", "pod")
	for _, meanwhile := range []string{"", "rm -r /run/sluice-ovs"} {
		s.sh("%s", meanwhile)
		s.restart(node.VSwitchd)
		rig.Eventually(t, "the pod's traffic", func() error {
			must(t, s.Status(rig.Context(t)))
			return s.Check(rig.Context(t), p)
		})
	}
}

// A base chain that is replaced lets a packet by, or drops it, in the instant of the change.
func TestChangeOfPoliciesKeepsTheBaseChains(t *testing.T) {
	t.Parallel()
	c := startKube(t, keys{})
	c.run(1, "shop", "web", "")
	handles := func(port int) string {
		c.policy("shop", "out", fmt.Sprintf(`{policyTypes: [Egress], egress: [{ports: [{port: %d}]}]}`, port))
		c.sync()
		return c.sites[0].sh("nft -a list table inet sluice-sluice0.policy | tee /run/table | grep '^table\\|chain leaving'; grep -q 'dport %d' /run/table", port)
	}
	if before, after := handles(80), handles(81); before != after {
		t.Errorf("it had\n%sand has\n%s", before, after)
	}
	c.agents[0].wantStatus(true, "as it should be")
}
