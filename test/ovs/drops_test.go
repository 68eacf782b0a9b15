package ovs_test

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	networkingv1 "k8s.io/api/networking/v1"
	"sigs.k8s.io/yaml"

	"github.com/sluice-cni/sluice/test/internal/rig"
)

func (s *site) drops(args ...string) string {
	s.t.Helper()
	return s.Must(filepath.Join(rig.BinDir(), "sluicectl"), append([]string{"drops", "--local"}, args...)...)
}

// awaitDrop waits for a denial that has all the phrases, and returns it.
func (s *site) awaitDrop(phrases ...string) (found string) {
	s.t.Helper()
	rig.Eventually(s.t, fmt.Sprintf("the denial %q", phrases), func() error {
		log := s.drops()
		for entry := range strings.Lines(strings.ReplaceAll(log, "\n    ", "; ")) {
			if !slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(entry, phrase) }) {
				found = entry
				return nil
			}
		}
		return fmt.Errorf("the log has:\n%s", log)
	})
	return found
}

func (p *kubePod) at(f int) string { return fmt.Sprintf("%s (%s)", p, p.Addr(f)) }

func TestDropsAreLoggedWithWhatDecided(t *testing.T) {
	t.Parallel()
	c := startKube(t, keys{"tenants": `[{"id": 1, "namespaces": ["shop", "bank"]}]`})
	a, b := c.sites[0], c.sites[1]
	web, db, ape := c.run(1, "shop", "web", "app=web"), c.run(2, "bank", "db", ""), c.run(1, "zoo", "ape", "")
	closed := c.policy("bank", "closed", `{}`)
	c.policy("shop", "to-pods", `{policyTypes: [Egress], egress: [{to: [{namespaceSelector: {}}]}]}`)
	c.clusterPolicy("guard", `{tier: Admin, subject: {namespaces: {}}, egress: [{name: "no\etelnet", action: Deny, to: [{networks: [0.0.0.0/0]}], protocols: [{tcp: {destinationPort: {number: 23}}}]}]}`)
	c.sync()
	for _, f := range families {
		sendSYN(t, web, netip.AddrPortFrom(serviceOf(db.Addr(f)), 5432), "")
		sendUDP(t, web, netip.AddrPortFrom(lanAddr(outside, f), 53), "")
		sendUDP(t, ape, netip.AddrPortFrom(web.Addr(f), 80), "")
		inject(t, ape.Pod, udpFrame(macOf(ape.Pod), gatewayMAC, web.Addr(f), db.Addr(f), ""))
	}
	sendSYN(t, web, netip.AddrPortFrom(db.Addr(v4), 23), "")
	for i := range 3 { // pings that differ in their checksums
		inject(t, web.Pod, ipFrame(macOf(web.Pod), gatewayMAC, web.Addr(v6), lanAddr(outside, v6), unix.IPPROTO_ICMPV6, slices.Concat([]byte{128, 0, 0, 0, 0, 1}, u16(i)), 2))
	}
	sendSYN(t, ape, netip.AddrPortFrom(lanAddr(outside, v4), 23), "")

	// The rule is mended and the server deleted at once, most likely before the agent has looked.
	rig.Eventually(t, "the packets", func() error {
		_, err := b.Run(t.Context(), "sh", "-c", "ovs-ofctl dump-flows sluice0 table=253 | grep -c priority=1 | grep -qx 2")
		return err
	})
	c.Delete("networkpolicies", closed)
	c.Delete("pods", db.object)
	for _, f := range families {
		b.awaitDrop("denied  "+web.at(f)+" to "+db.at(f)+", 5432/TCP: 1 packet on node2", "isolated by NetworkPolicy bank/closed, and no ingress rule")
		a.awaitDrop(fmt.Sprintf("%s to %s, 53/UDP: 1 packet", web.at(f), lanAddr(outside, f)), "NetworkPolicy shop/to-pods, and no egress rule")
		a.awaitDrop(ape.at(f)+" to "+web.at(f)+", 80/UDP", "different tenants")
		a.awaitDrop(fmt.Sprintf("zoo/ape (%s) to ", web.Addr(f)), "may not use the address")
	}
	const guard = `egress rule 1 ("no\x1btelnet") of ClusterNetworkPolicy guard, in the Admin tier`
	a.awaitDrop(web.at(v4)+" to "+db.at(v4)+", 23/TCP", guard)
	a.awaitDrop(ape.at(v4)+" to 192.0.2.100, 23/TCP", guard)
	a.awaitDrop(web.at(v6) + " to 2001:db8::100, ICMP: ")
	if pings := a.sh("nft list set inet sluice-sluice0.policy log-denied6"); !strings.Contains(pings, "counter packets 3 ") {
		t.Errorf("the pings are not counted as one denial: %s", pings)
	}
	c.agents[1].awaitMetric(`sluice_denied_packets_total{mode="enforce",pod_namespace="bank",reason="ingress"} 2`)
	if log := a.drops(); strings.Count(log, "  denied  ") != 9 || strings.Count(a.drops("--pod", "shop/w*", "--json"), "\n") != 6 || strings.Contains(a.drops("-n", "sync"), "  denied  ") {
		t.Errorf("the log has other denials, or a filter picks the wrong ones:\n%s", log)
	}
}

func TestDropsOfAFloodAreCountedAndCostOthersNothing(t *testing.T) {
	t.Parallel()
	c := startKube(t, keys{})
	s := c.sites[0]
	scanner, flooder, other, db := c.run(1, "shop", "scanner", ""), c.run(1, "shop", "flooder", ""), c.run(1, "shop", "other", ""), c.run(1, "bank", "db", "")
	c.policy("bank", "closed", `{}`)
	c.policy("shop", "to-pods", `{policyTypes: [Egress], egress: [{to: [{namespaceSelector: {}}]}]}`)
	c.sync()
	const packets = 400
	targets := []netip.Addr{db.Addr(v4), lanAddr(outside, v4)}
	for i := range uint16(packets) {
		for _, to := range targets {
			sendUDP(t, scanner, netip.AddrPortFrom(to, 1000+i), "")
			sendUDP(t, flooder, netip.AddrPortFrom(to, 80), "")
		}
		if i%50 == 0 { // so that no queue overflows
			must(t, scanner.Ping(rig.Context(t), flooder.Addr(v4)))
		}
	}
	for _, to := range targets {
		sendUDP(t, other, netip.AddrPortFrom(to, 80), "")
		s.awaitDrop(other.at(v4), to.String(), "80/UDP: 1 packet")
	}
	if cached := s.sh("ovs-appctl dpctl/dump-flows $(ovs-appctl dpctl/dump-dps | head -1) | grep -c 'src=%s[,/]' || true", flooder.Addr(v4)); len(strings.TrimSpace(cached)) > 1 {
		t.Errorf("the datapath has %s flows for one flood", cached)
	}

	// An agent that stops writes what it has counted, and the next does not write it again.
	for _, restart := range []bool{false, true} {
		if restart {
			c.agents[0].start(rig.BinDir())
			c.sync()
		}
		last := netip.AddrPortFrom(db.Addr(v4), map[bool]uint16{false: 81, true: 82}[restart])
		sendUDP(t, other, last, "")
		s.awaitDrop(other.at(v4), fmt.Sprint(last.Port(), "/UDP"))
		c.agents[0].signal(unix.SIGTERM)
		for _, to := range targets {
			s.awaitDrop(flooder.at(v4), to.String(), fmt.Sprint("80/UDP: ", packets, " packets"))
		}
		c.agents[0].stop()
	}
	s.awaitDrop("left out")
	if scanned := strings.Count(s.drops("--pod", "scanner"), "  denied  "); scanned < 2*256 || scanned >= 2*packets {
		t.Errorf("the log has %d of the scanner's denials", scanned)
	}
}

func TestAuditModeLogsAndItsSuggestionsAllowJustThat(t *testing.T) {
	t.Parallel()
	c := startKube(t, keys{})
	for _, name := range []string{"shop", "bank"} {
		c.audit(name, "kubernetes.io/metadata.name="+name)
	}
	front, back, db := c.run(1, "shop", "front", "app=front,pod-template-hash=1"), c.run(1, "shop", "back", "app=back"), c.run(2, "bank", "db", "app=db")
	serve(t, c.lan)
	pooled := connect(t, back, netip.AddrPortFrom(serviceOf(db.Addr(v4)), echoPort)) // from before any policy
	c.policy("shop", "closed", denyAll)
	c.policy("bank", "closed", denyAll)
	c.clusterPolicy("guard", `{tier: Baseline, subject: {namespaces: {}}, ingress: [{action: Deny, from: [{namespaces: {}}], protocols: [{udp: {destinationPort: {number: 23}}}]}]}`)
	c.sync()
	works := func() {
		t.Helper()
		must(t, echo(pooled, 10))
		talk(t, front, serviceOf(back.Addr(v6)), front.Addr(v6))
		talkUDP(t, back, lanAddr(outside, v4), 100)
	}
	works()
	r := c.trial()
	r.send(sendUDP, front, netip.AddrPortFrom(back.Addr(v4), 23), back.ear, false)
	r.send(sendSYN, front, netip.AddrPortFrom(back.Addr(v4), echoPort), back.ear, true)
	r.check()
	c.agents[0].wantStatus(true, "in audit mode", "bank and shop")
	for _, direction := range []string{"ingress", "egress"} {
		c.sites[0].awaitDrop("audit   "+front.at(v6)+" to "+back.at(v6), "shop/closed, and no "+direction)
	}
	c.sites[0].awaitDrop("audit   " + back.at(v4) + " to 192.0.2.100, 7/UDP")
	c.sites[0].awaitDrop("audit   " + back.at(v4) + " to " + db.at(v4))
	c.sites[1].awaitDrop("audit   " + back.at(v4) + " to " + db.at(v4))

	for _, s := range c.sites {
		for _, text := range strings.Split(s.drops("--suggest"), "---\n")[1:] {
			var p networkingv1.NetworkPolicy
			must(t, yaml.UnmarshalStrict([]byte(text), &p))
			c.Put("networkpolicies", &p)
		}
	}
	for _, name := range []string{"shop", "bank"} {
		c.namespace(name, "kubernetes.io/metadata.name="+name)
	}
	next := c.run(2, "shop", "next-front", "app=front,pod-template-hash=2")
	c.sync()
	works()
	talk(t, next, back.Addr(v4), next.Addr(v4))
	r = c.trial().between(front, db, echoPort, false).between(back, front, echoPort, false).between(front, back, probePort, false)
	r.send(sendSYN, back, netip.AddrPortFrom(db.Addr(v6), echoPort), db.ear, true)
	r.check()
}

func TestDropsAreNotLoggedIfThatIsOff(t *testing.T) {
	t.Parallel()
	c := startKube(t, keys{"logDrops": "false"})
	web, db := c.run(1, "shop", "web", ""), c.run(1, "bank", "db", "")
	c.policy("bank", "closed", `{}`)
	c.sync()
	c.trial().between(web, db, echoPort, false).between(db, web, echoPort, true).check()
	c.agents[0].awaitDrops("ingress")
	if left := web.site.sh("ovs-ofctl dump-flows sluice0 table=253; nft list ruleset; ls /var/log/sluice"); regexp.MustCompile(`table=253|log-denied|drops`).MatchString(left) {
		t.Errorf("the node has:\n%s", left)
	}
}
