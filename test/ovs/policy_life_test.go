package ovs_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

// No packet here is sent twice, and the API never learns the new pods' addresses.
func TestPolicyHoldsFromTheFirstPacket(t *testing.T) {
	t.Parallel()
	c := startKube(t, keys{})
	s := c.sites[0]
	near, far, open := c.run(1, "bank", "near", "app=db"), c.run(2, "bank", "far", "app=db"), c.run(2, "zoo", "open", "")
	c.webToDB()
	up, down := c.describe(s, "shop", "up", "app=web"), c.describe(s, "shop", "down", "app=web")
	c.sync()
	started := func(p *kubePod) *kubePod {
		p.start()
		for _, s := range c.sites {
			s.expose(p.Pod)
		}
		resolve(t, c.sites)
		return p
	}
	obeys := func(web *kubePod) {
		c.trial().between(web, open, echoPort, false).between(open, web, echoPort, false).between(web, far, probePort, false).
			between(web, near, echoPort, true).between(web, far, echoPort, true).check()
	}
	obeys(started(up))
	c.stopAgents()
	obeys(started(down))

	// These two the agent has never heard of. A policy might select the first, and none can select the second.
	closed, free := started(c.describe(s, "shop", "closed", "app=web")), started(c.describe(s, "zoo", "free", ""))
	outsideEar := c.lan.overhearOutside()
	r := c.trial().between(closed, near, echoPort, false).between(closed, open, echoPort, false).between(open, closed, echoPort, false).
		between(free, near, echoPort, false).between(free, open, echoPort, true).between(open, free, echoPort, true)
	for _, f := range families {
		r.send(sendUDP, closed, netip.AddrPortFrom(lanAddr(outside, f), probePort), outsideEar, false)
		r.send(sendUDP, free, netip.AddrPortFrom(lanAddr(outside, f), probePort), outsideEar, true)
		talk(t, s, closed.Addr(f), closed.Gateway(f))
	}
	r.check()
	c.agents[0].wantStatus(true, "sluice-agent is not running")
	c.startAgents()
	obeys(closed)
	c.agents[0].awaitDrops("undescribed")
}

// As after a reboot, when the kubelet is up before the agent.
func TestPolicyNotYetKnownClosesEveryPod(t *testing.T) {
	t.Parallel()
	c := newKube(t, keys{"networkPolicy": "true"})
	a, b := c.run(1, "zoo", "a", ""), c.run(1, "zoo", "b", "")
	c.sites[1].MustAdd("zoo", "other")
	r := c.trial().between(a, b, echoPort, false)
	r.send(sendUDP, a.site, netip.AddrPortFrom(b.Addr(v4), echoPort), b.ear, true)
	r.check()
	c.agents[0].wantStatus(true, "every pod is closed")

	c.agents[0].start(rig.BinDir())
	awaitPing(t, a, b.Addr(v4))
	c.agents[0].wantStatus(true, "as it should be", "NetworkPolicies are enforced, and the cluster has 0")
	if left := a.site.sh("nft list tables; ovs-ofctl dump-flows sluice0 table=100"); strings.Contains(left, "policy") || strings.Contains(left, "table=100") {
		t.Errorf("with no policy the node still has %s", left)
	}
}

// The agents are down, so both nodes still take the addresses for those of the pods that have gone.
func TestPolicyGivesAnAddressesNextOwnerNoRights(t *testing.T) {
	t.Parallel()
	c := startKube(t, keys{})
	web, db := c.run(1, "shop", "web", "app=web"), c.run(2, "bank", "db", "app=db")
	oldWeb, oldDB, nearDB := c.run(1, "shop", "old-web", "app=web"), c.run(2, "bank", "old-db", "app=db"), c.run(1, "bank", "near-db", "app=db")
	c.webToDB()
	c.sync()
	c.trial().between(oldWeb, db, echoPort, true).between(web, oldDB, echoPort, true).check()
	c.stopAgents()

	heir := func(old *kubePod) *kubePod {
		old.site.del(old.Pod)
		p := c.describe(old.site, "zoo", "heir-of-"+old.object.Name, "")
		p.Pod = p.site.Pod("zoo", p.object.Name)
		p.Runtime.Args = append(p.Runtime.Args, [2]string{"IP", fmt.Sprint(old.Addr(v4), ",", old.Addr(v6))})
		return p.start()
	}
	newWeb, newDB := heir(oldWeb), heir(oldDB)
	resolve(t, c.sites)
	c.trial().between(newWeb, db, echoPort, false).between(newWeb, nearDB, echoPort, false).between(web, newDB, echoPort, false).
		between(newWeb, newDB, echoPort, true).between(web, db, echoPort, true).check()
	c.startAgents()
	c.agents[1].awaitDrops("other_pod", "ingress")
}

func TestPolicyOutlivesWhatItCameFrom(t *testing.T) {
	t.Parallel()
	c := startKube(t, keys{})
	web, near, far, open := c.run(1, "shop", "web", "app=web"), c.run(1, "bank", "near", "app=db"), c.run(2, "bank", "far", "app=db"), c.run(1, "zoo", "open", "")
	c.webToDB()
	c.policy("bank", "from-web", `{ingress: [{from: [{namespaceSelector: {matchLabels: {name: shop}}}]}]}`)
	c.policy("shop", "to-db", `{policyTypes: [Egress], egress: [{to: [{namespaceSelector: {matchLabels: {name: bank}}}]}]}`)
	c.sync()
	outsideEar := c.lan.overhearOutside()
	holds := func() {
		t.Helper()
		resolve(t, c.sites)
		r := c.trial().between(open, near, echoPort, false).between(open, far, echoPort, false).between(web, open, echoPort, false).
			between(web, near, echoPort, true).between(web, far, echoPort, true)
		r.send(sendUDP, web, netip.AddrPortFrom(lanAddr(outside, v4), probePort), outsideEar, false)
		r.check()
	}
	var idle [][2]net.Conn
	for _, db := range []*kubePod{near, far} {
		for _, f := range families {
			client, server := pairOn(t, web, db, netip.AddrPortFrom(db.Addr(f), uint16([]int{5432, 50051}[f])))
			idle = append(idle, [2]net.Conn{server, client})
		}
	}

	// The agent starts while the API server is down, and the switch comes back while a forbidden stream goes on.
	c.Refuse(http.StatusServiceUnavailable)
	c.stopAgents()
	keepSending(t, open, near.Addr(v4), forbidden+" stream")
	for i, s := range c.sites {
		s.restart(node.VSwitchd)
		c.agents[i].start(rig.BinDir())
		c.agents[i].awaitMetric("sluice_ovs_healthy 1")
	}
	holds()
	for _, ends := range idle { // the server speaks first, on a connection that the userspace tracker has lost
		must(t, errors.Join(say(ends[0], ends[1]), say(ends[1], ends[0]), say(ends[0], ends[1])))
	}

	// With no agent, the next ADD puts them back. One that finds the state folder gone leaves them alone.
	c.stopAgents()
	s := c.sites[0]
	s.restart(node.VSwitchd)
	s.Must("nft", "flush ruleset")
	s.MustAdd("zoo", "first")
	s.expose(web.Pod, near.Pod, far.Pod, open.Pod)
	holds()
	s.sh("rm -r /run/sluice-ovs")
	s.MustAdd("zoo", "second")
	holds()
	c.agents[0].wantStatus(false, "the state folder lacks the policies")

	c.Refuse(0)
	c.startAgents()
	s.sh("rm " + stateDir + "/policies.v1")
	rig.Eventually(t, "the agent to store them again", func() error {
		_, err := os.Stat(s.Path(stateDir + "/policies.v1"))
		return err
	})
	holds()
}

func TestPoliciesThatAreNotEnforcedAreNamed(t *testing.T) {
	t.Parallel()
	c := newKube(t, keys{})
	web, db := c.run(1, "shop", "web", ""), c.run(1, "bank", "db", "")
	c.sites[1].MustAdd("zoo", "other")
	c.policy("bank", "closed", denyAll)
	c.startAgents()
	a := c.agents[0]
	a.wantStatus(true, `set "networkPolicy": true`)
	c.Refuse(http.StatusForbidden)
	a.awaitLog("policies are not being updated")
	c.Refuse(0)

	a.stop()
	a.flags = slices.DeleteFunc(a.flags, func(flag string) bool { return flag == "--network-policy" })
	a.start(rig.BinDir())
	const words = "NetworkPolicies are not enforced, and the cluster has 2"
	a.awaitLog(words)
	awaitPing(t, web, db.Addr(v4))
	a.wantStatus(true, words, "--network-policy")
}

// While a base chain is being replaced, a packet can miss its rules or meet them twice.
func TestFirewallKeepsItsBaseChains(t *testing.T) {
	t.Parallel()
	c := startKube(t, keys{})
	c.run(1, "shop", "web", "app=web")
	c.webToDB()
	c.sync()
	s, a := c.sites[0], c.agents[0]
	baseChains := func() string {
		return s.sh(`for name in sluice-sluice0 sluice-sluice0.policy; do nft --handle list table inet $name; done | grep -B1 -e ^table -e ' hook ' | grep -e ^table -e chain`)
	}
	before := baseChains()
	a.stop()
	a.configure(s.wrapped(keys{"clusterCIDRs": `["10.128.0.0/13", "fd00:128::/32"]`, "networkPolicy": "true"}))
	a.start(rig.BinDir())
	c.sync()
	a.awaitStatus()
	if diff := cmp.Diff(before, baseChains()); diff != "" || !strings.Contains(before, ".policy") {
		t.Errorf("a new config and a restart of the agent have replaced chains (-before +after):\n%s", diff)
	}
}

// The policies were there all along, and the first release did not enforce them.
func TestUpgradeToPoliciesDropsNothingAllowed(t *testing.T) {
	t.Parallel()
	c, released := newKube(t, keys{}), rig.ReleasedDir(t)
	run := func(node int, namespace, name, labels string) *kubePod {
		p := c.describe(c.sites[node-1].using(released), namespace, name, labels).start()
		c.report(p)
		return p
	}
	web, near, far, open := run(1, "shop", "web", "app=web"), run(1, "bank", "near", "app=db"), run(2, "bank", "far", "app=db"), run(2, "zoo", "open", "")
	c.webToDB()
	c.policy("bank", "sql", `{ingress: [{ports: [{port: 50051, endPort: 50060}]}]}`)
	c.policy("shop", "sql", `{policyTypes: [Egress], egress: [{ports: [{port: 50051, endPort: 50060}]}]}`)
	resolve(t, c.sites)

	var streams errgroup.Group
	var idle [][2]net.Conn
	ctx, stop := context.WithCancel(t.Context())
	for _, db := range []*kubePod{near, far} {
		for i, to := range []netip.Addr{db.Addr(v4), db.Addr(v6), serviceOf(db.Addr(v4)), serviceOf(db.Addr(v6))} {
			client, server := pairOn(t, web, db, netip.AddrPortFrom(to, uint16(50051+i)))
			idle = append(idle, [2]net.Conn{server, client})
			conn, err := dial(web, "udp", netip.AddrPortFrom(to, echoPort))
			must(t, errors.Join(err, echo(conn, 100)))
			streams.Go(func() error { return keepEchoing(ctx, conn) })
		}
	}
	// The tracker meets this one at a reply, and so takes the server for the client.
	c.sites[0].sh("echo 1800 >/proc/sys/net/netfilter/nf_conntrack_udp_timeout") // a slow machine idles it for more than the usual 30 s
	var server *net.UDPConn
	must(t, near.Do(func() (err error) {
		server, err = net.ListenUDP("udp4", &net.UDPAddr{Port: 53})
		return err
	}))
	c.policy("bank", "dns", `{ingress: [{ports: [{port: 53, protocol: UDP}]}]}`)
	c.policy("shop", "dns", `{policyTypes: [Egress], egress: [{ports: [{port: 53, protocol: UDP}]}]}`)
	client, err := dial(web, "udp", netip.AddrPortFrom(near.Addr(v4), 53))
	must(t, err)
	reply := func() {
		_, err := server.WriteTo([]byte("."), client.LocalAddr())
		must(t, errors.Join(err, client.SetReadDeadline(time.Now().Add(rig.Patience))))
		_, err = client.Read(make([]byte, 1))
		must(t, errors.Join(err, say(client, server)))
	}
	repairer := c.sites[0].startAgent()
	repairer.awaitMetric("sluice_ovs_healthy 1")
	repairer.stop()
	reply()

	for _, a := range c.agents { // one node at a time
		a.start(rig.BinDir())
		a.awaitMetric("sluice_ovs_healthy 1")
		rig.Eventually(t, "the policies", func() error {
			_, err := a.site.Run(t.Context(), "sh", "-c", "ovs-ofctl dump-flows sluice0 table=130 | grep -q conj_id")
			return err
		})
	}
	c.sync()
	reply()
	for _, ends := range idle {
		must(t, errors.Join(say(ends[0], ends[1]), say(ends[1], ends[0]), say(ends[0], ends[1])))
	}
	c.trial().between(open, near, echoPort, false).between(open, far, echoPort, false).between(web, open, echoPort, false).between(web, far, echoPort, true).check()
	stop()
	must(t, streams.Wait())
}
