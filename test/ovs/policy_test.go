package ovs_test

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/test/internal/rig"
)

// webToDB closes the namespaces shop and bank, but for TCP and UDP from shop's web pods to the echo port of bank's db pods.
func (c *kube) webToDB() {
	const ports = `ports: [{port: 7}, {port: 7, protocol: UDP}]`
	c.policy("shop", "closed", denyAll)
	c.policy("bank", "closed", denyAll)
	c.policy("shop", "to-db", `{podSelector: {matchLabels: {app: web}}, policyTypes: [Egress],
		egress: [{`+ports+`, to: [{namespaceSelector: {matchLabels: {name: bank}}, podSelector: {matchLabels: {app: db}}}]}]}`)
	c.policy("bank", "from-web", `{podSelector: {matchLabels: {app: db}},
		ingress: [{`+ports+`, from: [{namespaceSelector: {matchLabels: {name: shop}}, podSelector: {matchLabels: {app: web}}}]}]}`)
}

// Every pod here is isolated both ways, so no rule allows a reply.
func TestPolicyLetsRepliesPass(t *testing.T) {
	t.Parallel()
	for name, k := range map[string]keys{"flat": {}, "with tenants": {"tenants": `[{"id": 1, "namespaces": ["shop", "bank"]}]`}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startKube(t, k)
			web, near, far := c.run(1, "shop", "web", "app=web"), c.run(1, "bank", "near", "app=db"), c.run(2, "bank", "far", "app=db")
			c.webToDB()
			c.policy("shop", "out", `{policyTypes: [Egress], egress: [{ports: [{port: 7, endPort: 9}, {port: 7, endPort: 9, protocol: UDP}],
				to: [{ipBlock: {cidr: 192.0.2.100/32}}, {ipBlock: {cidr: "2001:db8::100/128"}}]}, {ports: [{port: 9, protocol: UDP}]}]}`)
			c.policy("bank", "in", `{ingress: [{ports: [{port: 9, protocol: UDP}]}, {from: [{ipBlock: {cidr: 192.0.2.100/32}}, {ipBlock: {cidr: "2001:db8::100/128"}}]}]}`)
			c.sync()
			serve(t, c.lan)
			c.lan.routeServices(1)
			for _, f := range families {
				for _, db := range []*kubePod{near, far} {
					for _, to := range []netip.Addr{db.Addr(f), serviceOf(db.Addr(f))} {
						talk(t, web, to, web.Addr(f))
						talkUDP(t, web, to, 100)
						wantRefusal(t, web, to)
					}
					talk(t, db.site, db.Addr(f), db.Gateway(f))
					talkUDP(t, web, db.Addr(f), 4000)
					answerFragments(t, web, db, f)
				}
				talk(t, web, lanAddr(outside, f), lanAddr(1, f))
				talkUDP(t, web, lanAddr(outside, f), []int{v4: 4000, v6: 100}[f]) // whose routers do not fragment
				wantRefusal(t, web, lanAddr(outside, f))
				talk(t, c.lan, serviceOf(near.Addr(f)), lanAddr(outside, f))
				talk(t, near, serviceOf(near.Addr(f)), hairpin[f])
			}
			c.trial().between(near, web, echoPort, false).between(far, web, echoPort, false).between(web, far, 8, false).between(web, far, echoPort, true).check()
			c.agents[0].awaitDrops("egress")
			c.agents[0].awaitMetric("sluice_policy_apply_duration_seconds_count")
		})
	}
}

// wantRefusal sends UDP to a port that is allowed and closed, and waits for the ICMP error.
func wantRefusal(t *testing.T, from host, to netip.Addr) {
	t.Helper()
	rig.Eventually(t, fmt.Sprint("an ICMP error from ", to), func() error { // which a host sends only so often
		conn, err := dial(from, "udp", netip.AddrPortFrom(to, probePort))
		must(t, err)
		defer func() { _ = conn.Close() }()
		_, err = conn.Write([]byte("."))
		must(t, errors.Join(err, conn.SetReadDeadline(time.Now().Add(time.Second))))
		if _, err = conn.Read(make([]byte, 1)); errors.Is(err, unix.ECONNREFUSED) {
			return nil
		}
		return fmt.Errorf("the read gave %w", err)
	})
}

func TestPolicyAndTheNode(t *testing.T) {
	t.Parallel()
	c := startKube(t, keys{})
	s := c.sites[0]
	web, db, open := c.run(1, "shop", "web", "app=web"), c.run(1, "bank", "db", "app=db"), c.run(1, "zoo", "open", "")
	c.webToDB()
	c.policy("shop", "api", `{policyTypes: [Egress], egress: [{ports: [{port: 443, protocol: UDP}], to: [{ipBlock: {cidr: 192.0.2.2/32}}, {ipBlock: {cidr: "2001:db8::2/128"}}]}]}`)
	c.sync()
	own, other, api := listen(t, s, probePort), listen(t, c.sites[1], probePort), listen(t, c.sites[1], 443)
	r := c.trial()
	for _, f := range families {
		at := netip.AddrPortFrom
		c.lan.Must("ip", "route", "add", netip.PrefixFrom(db.Addr(f), db.Addr(f).BitLen()-8).Masked().String(), "via", lanAddr(1, f).String())
		s.dnat(map[netip.Addr]netip.Addr{serviceOf(lanAddr(2, f)): lanAddr(2, f)})
		r.send(sendUDP, web, at(web.Gateway(f), probePort), own, false)
		r.send(sendUDP, web, at(lanAddr(1, f), probePort), own, false)
		r.send(sendUDP, web, at(serviceOf(lanAddr(2, f)), probePort), other, false)
		r.send(sendUDP, web, at(serviceOf(lanAddr(2, f)), 443), api, true)
		r.send(sendUDP, open, at(lanAddr(1, f), probePort), own, true)
		r.send(sendUDP, c.sites[1], at(db.Addr(f), echoPort), db.ear, false)
		r.send(sendUDP, c.lan, at(db.Addr(f), echoPort), db.ear, false)
		r.send(sendUDP, c.lan, at(open.Addr(f), echoPort), open.ear, true)
		r.send(sendUDP, s, at(db.Addr(f), probePort), db.ear, true)

		// A host outside gains nothing by the address of a pod, of the node, or of the hairpin.
		s.sh("for f in /proc/sys/net/ipv4/conf/*/rp_filter; do echo 0 >$f; done")
		for _, forged := range []netip.Addr{web.Addr(f), web.Gateway(f), hairpin[f], db.Addr(f)} {
			r.send(sendForged(forged), c.lan, at(db.Addr(f), echoPort), db.ear, false)
		}
		r.send(sendForged(lanAddr(7, f)), c.lan, at(open.Addr(f), echoPort), open.ear, true)
	}
	outsideEar := c.lan.overhearOutside()
	inject(t, web.Pod, icmp6Frame(macOf(web.Pod), gatewayMAC, web.Addr(v6), lanAddr(outside, v6), 135, web.Gateway(v6), forbidden+" as a solicitation"))
	r.send(sendUDP, open, netip.AddrPortFrom(lanAddr(outside, v6), probePort), outsideEar, true)
	r.check()

	// kube-proxy's masqueradeAll would make a pod's packet the node's.
	s.Must("nft", masqueradeServices)
	c.trial().between(open, db, echoPort, false).between(web, open, echoPort, false).between(web, db, echoPort, true).check()
	c.agents[0].awaitDrops("ingress", "egress")
}

// kube-proxy masquerades a pod that calls a load balancer's address, and one that a service leads to itself.
func TestPolicyLeavesMasqueradedServicesPublic(t *testing.T) {
	t.Parallel()
	c := startKube(t, keys{"tenants": tenants, "serviceCIDRs": `["10.97.0.0/16", "fd61::/16"]`})
	closed, open, db := c.run(1, "shop", "closed", "app=closed"), c.run(1, "shop", "open", ""), c.run(1, "bank", "db", "")
	c.policy("shop", "closed", `{podSelector: {matchLabels: {app: closed}}, policyTypes: [Ingress, Egress]}`)
	c.sync()
	c.sites[0].Must("nft", masqueradeServices)
	r := c.trial().between(closed, db, echoPort, false).between(open, closed, echoPort, false)
	for _, f := range families {
		r.send(sendUDP, open, netip.AddrPortFrom(serviceOf(db.Addr(f)), echoPort), db.ear, true)
		talk(t, open, serviceOf(db.Addr(f)), db.Gateway(f))
		talk(t, closed, serviceOf(closed.Addr(f)), hairpin[f])
	}
	r.check()
}

const masqueradeServices = "add table inet proxy; add chain inet proxy snat-all { type nat hook postrouting priority 100; }; add rule inet proxy snat-all ct status dnat masquerade"

// sendForged sends UDP from an address that the host does not have.
func sendForged(source netip.Addr) sender {
	return func(t *testing.T, from host, to netip.AddrPort, label string) string {
		t.Helper()
		label = fmt.Sprintf("%s as %s.", label, source)
		must(t, from.Do(func() error {
			dialer := net.Dialer{LocalAddr: &net.UDPAddr{IP: source.AsSlice()}, Control: func(_, _ string, raw syscall.RawConn) error {
				return raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_TRANSPARENT, 1) })
			}}
			conn, err := dialer.Dial("udp", to.String())
			if err != nil {
				return err
			}
			_, err = conn.Write(labelled(label))
			return errors.Join(err, conn.Close())
		}))
		return label
	}
}

func TestPolicyCutsAnOpenConnectionThatItNoLongerAllows(t *testing.T) {
	t.Parallel()
	c := startKube(t, keys{})
	client, near, far := c.run(1, "zoo", "client", ""), c.run(1, "bank", "near", ""), c.run(2, "bank", "far", "")
	c.sync()
	var conns []net.Conn
	for _, to := range []netip.Addr{near.Addr(v4), far.Addr(v6), serviceOf(near.Addr(v6)), serviceOf(far.Addr(v4))} {
		udp, err := dial(client, "udp", netip.AddrPortFrom(to, echoPort))
		must(t, errors.Join(err, echo(udp, 10)))
		conns = append(conns, udp, connect(t, client, netip.AddrPortFrom(to, echoPort)))
	}
	for _, server := range []*kubePod{near, far} { // on a port that a client might have, so that its packets look like replies
		conn, _ := pairOn(t, client, server, netip.AddrPortFrom(server.Addr(v4), 50051))
		conns = append(conns, conn)
	}
	c.policy("bank", "other-port", `{ingress: [{ports: [{port: 9}, {port: 9, protocol: UDP}]}]}`)
	c.sync()
	for _, conn := range conns {
		_, err := conn.Write(labelled(fmt.Sprint(forbidden, " on ", conn.LocalAddr().Network(), " to ", conn.RemoteAddr())))
		must(t, err)
	}
	c.trial().between(client, near, probePort, true).between(client, far, probePort, true).check()
}

func TestPolicyThatCannotBeCompiledClosesItsPodsAndNoOthers(t *testing.T) {
	t.Parallel()
	c := startKube(t, keys{})
	web, db, open := c.run(1, "shop", "web", "app=web"), c.run(2, "bank", "db", "app=db"), c.run(1, "zoo", "open", "")
	selected := c.run(2, "zoo", "selected", "app=selected")
	c.webToDB()
	c.policy("zoo", "wrong", `{podSelector: {matchLabels: {app: selected}}, ingress: [{}, {from: [{ipBlock: {cidr: 10.0.0.0/33}}]}]}`)
	c.sync()
	c.trial().between(open, selected, echoPort, false).between(selected, open, echoPort, true).between(web, db, echoPort, true).check()
	c.agents[1].wantStatus(true, "see the warning about NetworkPolicies", "zoo/wrong closes the pods", "ingress rule 2", "10.0.0.0/33")
	c.agents[1].awaitLog("zoo/wrong closes the pods")
	rig.Eventually(t, "the Event", func() error {
		if !slices.ContainsFunc(c.Events(), func(e string) bool {
			return strings.Contains(e, "NetworkPolicyNotCompiled") && strings.Contains(e, "10.0.0.0/33")
		}) {
			return errors.New("there is none")
		}
		return nil
	})
}

func TestPolicyChangeTouchesOnlyItsOwnFlows(t *testing.T) {
	t.Parallel()
	c := startKube(t, keys{})
	s := c.sites[0]
	const size = 40
	var ports []string
	for i := range size {
		c.describe(s, "bank", fmt.Sprint("db", i), fmt.Sprint("app=db,n=", i))
		c.describe(c.sites[1], "shop", fmt.Sprint("web", i), fmt.Sprint("app=web,n=", i))
		ports = append(ports, fmt.Sprintf("{port: %d}", 1000+2*i))
	}
	c.sync()
	// Each flow, with the time at which it was written.
	flows := func() map[string]time.Time {
		written := map[string]time.Time{}
		for line := range strings.Lines(s.Must("ovs-ofctl", "dump-flows", "sluice0", "cookie=0x1500000000000000/0xff00000000000000")) {
			if fields := strings.Fields(line); strings.HasPrefix(fields[0], "cookie=") {
				age, err := time.ParseDuration(strings.TrimSuffix(strings.TrimPrefix(fields[1], "duration="), ","))
				must(t, err)
				written[fields[0]] = time.Now().Add(-age)
			}
		}
		return written
	}
	before := len(flows())
	c.policy("bank", "wide", `{ingress: [{ports: [`+strings.Join(ports, ",")+`], from: [{namespaceSelector: {matchLabels: {name: shop}}}]}]}`)
	c.sync()
	const sum = 4 * size // the peers' endpoints, and the three clauses
	if added := len(flows()) - before; added < sum || added > sum+5 {
		t.Errorf("%d subjects, peers and ports each took %d flows, want about %d", size, added, sum)
	}

	start := time.Now()
	c.describe(c.sites[1], "shop", "web0", "app=other")
	c.sync()
	touched := 0
	for _, written := range flows() {
		if written.After(start.Add(time.Millisecond)) {
			touched++
		}
	}
	if t.Logf("a new label wrote %d flows", touched); touched == 0 || touched > size {
		t.Errorf("a new label wrote %d flows", touched)
	}
}
