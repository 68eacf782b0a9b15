package ovs_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

// keepSpiesOut has Deny rules, to which a pod that a node has not heard of must not be an exception.
const keepSpiesOut = `{tier: Admin, subject: {namespaces: {matchLabels: {name: bank}}},
	ingress: [{action: Deny, from: [{namespaces: {matchLabels: {name: zoo}}}, {pods: {namespaceSelector: {matchLabels: {name: shop}}, podSelector: {matchLabels: {app: spy}}}}]}],
	egress: [{action: Deny, to: [{pods: {podSelector: {matchLabels: {app: spy}}}}]}]}`

func TestClusterPolicyHoldsFromTheFirstPacket(t *testing.T) {
	t.Parallel()
	c := startKube(t, keys{})
	db, web, old := c.run(1, "bank", "db", ""), c.run(2, "shop", "web", "app=web"), c.run(2, "shop", "old", "app=web")
	c.namespace("park", "")
	c.policy("bank", "all", `{policyTypes: [Ingress, Egress], ingress: [{}], egress: [{}]}`) // which cannot undo it
	c.clusterPolicy("spies", keepSpiesOut)                                                   // and the CRD comes with it
	c.sync()
	c.stopAgents()

	// The agents have heard of none of these. The last has the address of a pod that db may reach.
	unheard := func(node int, namespace, name string) *kubePod {
		return c.describe(c.sites[node-1], namespace, name, "app=spy")
	}
	old.site.del(old.Pod)
	heir := unheard(2, "shop", "heir")
	heir.Pod = heir.site.Pod("shop", "heir")
	heir.Runtime.Args = append(heir.Runtime.Args, [2]string{"IP", fmt.Sprint(old.Addr(v4), ",", old.Addr(v6))})
	spies := []*kubePod{unheard(1, "shop", "near"), unheard(2, "shop", "far"), unheard(2, "zoo", "ape"), heir}
	for _, p := range spies {
		c.report(p.start())
	}
	visitor, newcomer, teller := unheard(2, "park", "visitor").start(), unheard(2, "unheard-of", "newcomer").start(), unheard(2, "bank", "teller").start()
	c.report(visitor, newcomer, teller)
	resolve(t, c.sites)
	holds := func() *trial {
		r := c.trial().between(web, db, echoPort, true).between(db, web, echoPort, true).between(visitor, db, echoPort, true).between(db, visitor, echoPort, false)
		for _, spy := range spies {
			r.between(spy, db, echoPort, false).between(db, spy, echoPort, false).between(spy, teller, echoPort, false).between(web, spy, echoPort, true)
		}
		return r
	}
	holds().between(newcomer, db, echoPort, false).between(web, teller, echoPort, false).check()

	// With no agent, the next ADD puts them back.
	c.sites[0].restart(node.VSwitchd)
	c.sites[0].MustAdd("zoo", "next")
	resolve(t, c.sites)
	holds().check()

	c.namespace("unheard-of", "")
	c.startAgents()
	holds().between(newcomer, db, echoPort, true).between(web, teller, echoPort, true).check()
	talk(t, db.site, db.Addr(v4), db.Gateway(v4))
	talkUDP(t, web, db.Addr(v4), 4000)
}

func TestClusterPolicyAndTheNodes(t *testing.T) {
	t.Parallel()
	c := startKube(t, keys{})
	p := c.run(1, "bank", "db", "")
	var ears []*ear
	for _, s := range c.sites {
		ears = append(ears, listen(t, s, probePort))
		c.Put("nodes", &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: s.name(), Labels: map[string]string{"name": s.name()}},
			Spec:       corev1.NodeSpec{PodCIDRs: decodeList(t, subnetsOf(s.number))},
			Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: lanAddr(s.number, v4).String()}}},
		})
	}
	c.clusterPolicy("spies", keepSpiesOut)
	for denied, s := range c.sites {
		c.clusterPolicy("nodes", `{tier: Baseline, subject: {namespaces: {}}, egress: [{action: Deny, to: [{nodes: {matchLabels: {name: `+s.name()+`}}}]}]}`)
		c.sync()
		r := c.trial()
		for i, s := range c.sites {
			for _, to := range []netip.Addr{lanAddr(s.number, v4), netip.AddrFrom4([4]byte{10, 128, byte(s.number), 1})} {
				r.send(sendUDP, p, netip.AddrPortFrom(to, probePort), ears[i], i != denied)
			}
		}
		r.check()
	}
}

func decodeList(t *testing.T, text string) (list []string) {
	must(t, json.Unmarshal([]byte(text), &list))
	return list
}

func TestClusterPolicyByDomainNameFailsClosed(t *testing.T) {
	t.Parallel()
	c := startKube(t, keys{})
	web, db, ape := c.run(1, "shop", "web", ""), c.run(2, "bank", "db", ""), c.run(1, "zoo", "ape", "")
	c.clusterPolicy("accepts", `{tier: Admin, subject: {namespaces: {matchLabels: {name: shop}}}, egress: [
		{action: Accept, to: [{domainNames: [example.com]}]}, {action: Accept, to: [{namespaces: {matchLabels: {name: bank}}}]}, {action: Deny, to: [{networks: [0.0.0.0/0, "::/0"]}]}]}`)
	c.clusterPolicy("passes", `{tier: Admin, subject: {namespaces: {matchLabels: {name: zoo}}}, egress: [{action: Pass, to: [{}]}]}`)
	c.sync()
	r := c.trial().between(web, db, echoPort, true).between(ape, db, echoPort, false).between(db, ape, echoPort, true)
	r.send(sendUDP, web, netip.AddrPortFrom(lanAddr(outside, v4), probePort), c.lan.overhearOutside(), false)
	r.check()
	c.agents[0].wantStatus(true, "ClusterNetworkPolicy accepts is not enforced as written: egress rule 1 accepts nothing", "domainNames", "egress rule 1 denies all")
	rig.Eventually(t, "the Event", func() error {
		if !slices.ContainsFunc(c.Events(), func(e string) bool {
			return strings.Contains(e, `"kind":"ClusterNetworkPolicy"`) && strings.Contains(e, "domainNames")
		}) {
			return errors.New("there is none")
		}
		return nil
	})
}

// The receiver would put the header together again, with the port that the rule denies.
func TestClusterPolicyDeniesAHeaderThatIsCutShort(t *testing.T) {
	t.Parallel()
	c := startKube(t, keys{"tenants": `[{"id": 1, "namespaces": ["shop", "bank"]}]`})
	web, db := c.run(1, "shop", "web", ""), c.run(1, "bank", "db", "")
	c.clusterPolicy("sql", `{tier: Admin, subject: {namespaces: {}}, ingress: [{action: Deny, from: [{namespaces: {}}], protocols: [{tcp: {destinationPort: {number: 5432}}}]}]}`)
	c.sync()
	var segments *net.IPConn
	must(t, db.Do(func() (err error) {
		segments, err = net.ListenIP("ip4:tcp", nil)
		return err
	}))
	r, e := c.trial(), newEar(t, segments)
	const start, cut, moreFragments = 14 + 20, 8, 0x2000
	segment := slices.Concat(u16(20000), u16(5432), make([]byte, 8), []byte{5 << 4, 2}, make([]byte, 6), labelled(forbidden))
	whole := ipFrame(macOf(web.Pod), gatewayMAC, web.Addr(v4), db.Addr(v4), unix.IPPROTO_TCP, segment, 16)
	for place, part := range map[int][]byte{moreFragments: whole[start:][:cut], cut / 8: whole[start+cut:]} {
		header := slices.Concat(whole[14:16], u16(20+len(part)), u16(1), u16(place), whole[22:24], u16(0), whole[26:start])
		copy(header[10:], checksum(header))
		inject(t, web.Pod, slices.Concat(whole[:14], header, part))
	}
	r.send(sendSYN, web, netip.AddrPortFrom(db.Addr(v4), echoPort), e, true)
	r.check()
}
