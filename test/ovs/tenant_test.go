package ovs_test

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/test/internal/rig"
)

// A member is a pod, the tenant that it should be in, and an ear in it.
type member struct {
	*rig.Pod
	tenant string
	ear    *ear
}

const global = "global"

func (s *site) member(namespace, tenant string) member {
	s.t.Helper()
	p := s.MustAdd(namespace, fmt.Sprint(namespace, s.number))
	return member{p, tenant, overhear(s.t, p)}
}

func direct(a netip.Addr) netip.Addr { return a }

// checkPolicy sends from every member to every other by each way. The packets
// that must arrive go last, so that they follow the others on every path.
func checkPolicy(t *testing.T, members []member, ways ...func(netip.Addr) netip.Addr) {
	t.Helper()
	awaited := map[*ear][]string{}
	for _, allowed := range []bool{false, true} {
		for _, from := range members {
			for _, to := range members {
				if from == to || allowed != (from.tenant == to.tenant || from.tenant == global || to.tenant == global) {
					continue
				}
				label := "from " + from.Runtime.ContainerID
				for i := range len(ways) * len(families) {
					if address := ways[i/2](to.Addr(i % 2)); allowed {
						awaited[to.ear] = append(awaited[to.ear], probe(t, from, address, label)...)
					} else {
						probe(t, from, address, forbidden+" "+label)
					}
				}
			}
		}
	}
	for e, labels := range awaited {
		e.await(labels...)
	}
	for _, m := range members {
		if len(awaited[m.ear]) == 0 {
			t.Fatalf("nobody may reach %s, so its silence proves nothing", m.Runtime.ContainerID)
		}
		m.ear.heardNothingForbidden()
		m.ear.forget()
	}
}

func TestTenantPolicy(t *testing.T) {
	t.Parallel()
	s := newSite(t, keys{"tenants": tenants})
	members := []member{
		s.member("shop", "shop"),
		s.member("shop-bank", "shop"), // the first match wins
		s.member("bank", "bank"),
		s.member("stray", "unlisted"),
		s.member("lost", "unlisted"),
		s.member("kube-system", global),
	}
	for _, m := range members {
		s.expose(m.Pod)
		serve(t, m)
	}
	checkPolicy(t, members, direct, serviceOf)

	shop, system := members[0], members[5]
	for _, f := range families {
		talk(t, shop, members[1].Addr(f), shop.Addr(f))
		talk(t, shop, serviceOf(system.Addr(f)), shop.Addr(f))
		talk(t, system, shop.Addr(f), system.Addr(f))
		for _, m := range members {
			must(t, s.Ping(rig.Context(t), m.Addr(f)))
		}
	}
}

func TestTenantPodSendsOnlyAsItself(t *testing.T) {
	t.Parallel()
	s := newSite(t, keys{"tenants": tenants})
	rogue, victim, receiver := s.MustAdd("shop", "rogue"), s.MustAdd("shop", "victim"), s.MustAdd("shop", "receiver")
	inPod, inNode := overhear(t, receiver), listen(t, s, probePort)
	own := macOf(rogue)
	for _, f := range families {
		for to, e := range map[netip.Addr]*ear{receiver.Addr(f): inPod, rogue.Gateway(f): inNode} {
			honest := fmt.Sprint("as itself to ", to)
			inject(t, rogue,
				udpFrame(own, gatewayMAC, victim.Addr(f), to, forbidden+" with another's address"),
				udpFrame(macOf(victim), gatewayMAC, rogue.Addr(f), to, forbidden+" with another's MAC"),
				udpFrame(macOf(victim), gatewayMAC, victim.Addr(f), to, forbidden+" with both"),
				udpFrame(own, gatewayMAC, rogue.Gateway(f), to, forbidden+" as the gateway"),
				udpFrame(own, gatewayMAC, lanAddr(outside, f), to, forbidden+" as a stranger"),
				tagged(udpFrame(own, gatewayMAC, rogue.Addr(f), to, forbidden+" in a VLAN")),
				udpFrame(own, gatewayMAC, rogue.Addr(f), to, honest))
			e.await(honest)
		}
	}

	const request, reply, echoRequest = 1, 2, 128
	allNodes := netip.MustParseAddr("ff02::1")
	for _, to := range []net.HardwareAddr{broadcast, gatewayMAC, macOf(receiver)} {
		for _, claimed := range []netip.Addr{victim.Addr(v4), rogue.Gateway(v4)} {
			inject(t, rogue,
				arpFrame(own, to, request, claimed, receiver.Addr(v4), forbidden+" ARP request"),
				arpFrame(own, to, request, claimed, rogue.Gateway(v4), forbidden+" ARP request"),
				arpFrame(own, to, reply, claimed, receiver.Addr(v4), forbidden+" ARP reply"))
		}
		for kind := byte(133); kind <= 137; kind++ {
			for _, dst := range []netip.Addr{receiver.Addr(v6), allNodes} {
				inject(t, rogue, icmp6Frame(own, to, rogue.Addr(v6), dst, kind, victim.Addr(v6), fmt.Sprint(forbidden, " ICMPv6 ", kind)))
			}
		}
	}
	inject(t, rogue, icmp6Frame(own, gatewayMAC, rogue.Addr(v6), receiver.Addr(v6), echoRequest, victim.Addr(v6), "other ICMPv6"))
	inPod.await("other ICMPv6")
	inPod.heardNothingForbidden()
	inNode.heardNothingForbidden()

	if neighbours := s.sh("ip neigh; ip -n receiver neigh"); strings.Contains(neighbours, own.String()) {
		t.Errorf("the node or the receiver learnt the MAC %s:\n%s", own, neighbours)
	}
	serve(t, victim)
	for _, f := range families {
		talk(t, receiver, victim.Addr(f), receiver.Addr(f))
		talk(t, s, victim.Addr(f), victim.Gateway(f))
	}
}

// The node's stack hears a veth on the userspace datapath, and on either while
// the veth is off the bridge.
func TestTenantNoWayRoundTheBridge(t *testing.T) {
	t.Parallel()
	s := newSite(t, keys{"tenants": tenants})
	rogue, bank, system := s.MustAdd("shop", "rogue"), s.MustAdd("bank", "bank"), s.MustAdd("default", "system")
	inPod, inNode := overhear(t, bank), listen(t, s, probePort)
	s.sh("for f in /proc/sys/net/ipv4/conf/*/rp_filter; do echo 0 >$f; done; echo 0 >/proc/sys/net/ipv6/conf/%s/disable_ipv6", vethOf(rogue))
	toVeth := func(label string) {
		for _, f := range families {
			for _, to := range []netip.Addr{bank.Addr(f), bank.Gateway(f)} {
				inject(t, rogue, udpFrame(macOf(rogue), mac(rogue.Result.Interfaces[0].Mac), system.Addr(f), to, fmt.Sprint(label, f)))
			}
		}
	}
	toVeth(forbidden + " on the bridge")
	for _, f := range families {
		for _, to := range []net.HardwareAddr{gatewayMAC, macOf(bank), broadcast} {
			inject(t, rogue, udpFrame(macOf(rogue), to, rogue.Addr(f), bank.Addr(f), fmt.Sprint(forbidden, " by way of ", to)))
		}
		must(t, rogue.Ping(rig.Context(t), rogue.Gateway(f)))
	}
	s.Must("ovs-vsctl", "del-port", vethOf(rogue))
	toVeth(forbidden + " off the bridge")

	// With no firewall the very same frames do arrive.
	s.Must("nft", "flush ruleset")
	toVeth("control")
	for _, e := range []*ear{inPod, inNode} {
		e.await("control0", "control1")
		e.heardNothingForbidden()
	}
}

// IPVS makes each ClusterIP an address of the node, and rewrites packets without
// netfilter's NAT. Such an address must not count as a public one.
func TestTenantServiceOnANodeAddress(t *testing.T) {
	t.Parallel()
	s := newSite(t, keys{"tenants": tenants})
	members := []member{s.member("shop", "shop"), s.member("bank", "bank"), s.member("default", global)}
	script := "nft 'add table inet balancer; add chain inet balancer rewrite { type filter hook prerouting priority -50; }'"
	for _, m := range members {
		for f, ip := range []string{"ip", "ip6"} {
			script += fmt.Sprintf("; ip addr add %s dev lo; nft add rule inet balancer rewrite %s daddr %[1]s %[2]s daddr set %[3]s", serviceOf(m.Addr(f)), ip, m.Addr(f))
		}
	}
	s.sh("%s", script)
	checkPolicy(t, members, serviceOf)
}

// The userspace conntrack would keep the fragment for 15 s, and then send it
// wherever the next packet goes.
func TestLoneFragmentStaysInItsTenant(t *testing.T) {
	t.Parallel()
	s := newSite(t, keys{"tenants": tenants, "datapath": `"netdev"`})
	sender, receiver := s.MustAdd("shop", "sender"), s.member("shop", "shop")
	talker, bystander := s.MustAdd("bank", "talker"), s.member("bank", "bank")
	keepSending(t, talker, bystander.Addr(v4), "stream")
	bystander.ear.await("stream")
	inject(t, sender, firstFragment(udpFrame(macOf(sender), gatewayMAC, sender.Addr(v4), receiver.Addr(v4), forbidden)))
	rig.Eventually(t, "the fragment", func() error {
		if receiver.ear.count(forbidden)+bystander.ear.count(forbidden) == 0 {
			return errors.New("it arrived nowhere")
		}
		return nil
	})
	bystander.ear.heardNothingForbidden()
}

func TestTenantForEveryNamespace(t *testing.T) {
	t.Parallel()
	sites := newLAN(t).cluster(2, v4, keys{"isolateNamespaces": "true", "tenants": `[{"id": 1, "namespaces": ["shop-*"]}]`, "clusterCIDRs": clusterCIDRs})
	// The first two get the same tenant ID.
	members := []member{
		sites[0].member(sameTenantID[0], "first"), sites[1].member(sameTenantID[0], "first"), sites[0].member(sameTenantID[1], "second"), sites[1].member(sameTenantID[1], "second"),
		sites[0].member("zoo", "zoo"), sites[0].member("shop-a", "shop"), sites[1].member("shop-b", "shop"), sites[1].member("kube-system", global),
	}
	resolve(t, sites)
	for _, s := range sites {
		for _, m := range members {
			s.expose(m.Pod)
		}
	}
	checkPolicy(t, members, direct, serviceOf)
	ids := sites[0].sh(`for a in %s %s; do ovs-ofctl dump-flows sluice0 table=0,ip,nw_src=$a | grep -o 'load:[^ ]*REG0'; done`, members[0].Addr(v4), members[2].Addr(v4))
	if both := strings.Fields(ids); len(both) != 2 || both[0] != both[1] {
		t.Errorf("the two namespaces should have one tenant ID, and have %q", both)
	}
}

var sameTenantID = [2]string{"team-123", "team-885"}
