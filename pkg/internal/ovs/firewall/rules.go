// Package firewall is the nftables table that goes with a bridge. Its rules are
// the same for one pod or a thousand, so no ADD or DEL changes them. Subnets and
// peers are elements of sets, so they are the same for any number of those too.
// While there are NetworkPolicies, a second table goes with it.
package firewall

import (
	"math"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// A Table is what a bridge's table holds, or should.
type Table struct {
	Chains   []Chain
	Rules    []Rule
	Sets     []Set
	Elements []Element
}

// A Chain is a base chain, or with no Type one to jump to.
type Chain struct {
	Name     string
	Type     nftables.ChainType
	Hook     nftables.ChainHook
	Priority nftables.ChainPriority
	Drops    bool // by its policy
	Dormant  bool // as its table is
}

// A Rule is one rule of a chain. Its comment names it.
type Rule struct {
	Chain, Comment string
	After          string // the comment of the rule before it
	Exprs          []expr.Any
}

// A Set is a named set of addresses.
type Set struct {
	Name     string
	Type     string // as nft names it
	Interval bool
	Dynamic  bool // packets add its elements, so they are in no description
}

var setTypes = map[string]nftables.SetDatatype{
	nftables.TypeIPAddr.Name: nftables.TypeIPAddr, nftables.TypeIP6Addr.Name: nftables.TypeIP6Addr, nftables.TypeEtherAddr.Name: nftables.TypeEtherAddr,
	ipv4.denialType().Name: ipv4.denialType(), ipv6.denialType().Name: ipv6.denialType(),
}

// An Element is an address in a set. In an interval set it starts a range, or follows one.
type Element struct {
	Set  string
	Addr netip.Addr
	MAC  [6]byte // if it has no Addr
	End  bool
}

func (e Element) key() []byte {
	if e.Addr.IsValid() {
		return e.Addr.AsSlice()
	}
	return e.MAC[:]
}

func (e Element) String() string {
	if e.Addr.IsValid() {
		return e.Addr.String()
	}
	return net.HardwareAddr(e.MAC[:]).String()
}

// IsPeer reports whether it is one of [OfPeers] or [OfEncryptedPeers].
func (e Element) IsPeer() bool {
	return slices.ContainsFunc([]string{peers, encrypted, encryptedPods}, func(set string) bool { return e.Set == setName(set, e.Addr.Is6()) })
}

const masqueradeChain = "postrouting"

// The sets, each of which exists once for each family.
const (
	pods     = "pods"     // this node's pod subnets
	cluster  = "cluster"  // clusterCIDRs
	services = "services" // serviceCIDRs
	peers    = "peers"    // those addresses of other nodes to which pods are not masqueraded anyway
)

func setName(set string, ipv6 bool) string {
	if ipv6 {
		return set + "6"
	}
	return set + "4"
}

// Of returns a network's table, but for the elements of [OfPeers].
func Of(n model.Network) Table {
	b := builder{Table: rulesOf(n)}
	b.addRanges(pods, n.Subnets())
	b.addRanges(cluster, n.ClusterCIDRs)
	if !n.Flat {
		b.addRanges(services, n.ServiceCIDRs)
	}
	for _, f := range families {
		b.Sets = append(b.Sets, Set{Name: f.set(peers), Type: f.setType})
		if n.Encryption >= model.PreferEncrypted {
			b.Sets = append(b.Sets, Set{Name: f.set(encrypted), Type: f.setType}, Set{Name: f.set(encryptedPods), Type: f.setType, Interval: true})
		}
	}
	return b.Table
}

// OfPeers returns the elements for the other nodes at these addresses.
func OfPeers(n model.Network, addrs []netip.Addr) []Element {
	var elements []Element
	exempt := model.SetOf(n.ClusterCIDRs)
	for _, a := range addrs {
		if !n.Masquerade || exempt.Contains(a) {
			elements = append(elements, Element{Set: setName(peers, a.Is6()), Addr: a})
		}
	}
	return elements
}

func rulesOf(n model.Network) Table {
	var b builder
	start, rule := b.startBase, b.rule
	fromPods, toPods := from(n.Bridge), to(n.Bridge)
	elsewhere := link(expr.MetaKeyOIFNAME, expr.CmpOpNeq, n.Bridge+"\x00")

	// The node hears a veth directly on the userspace datapath, and on the kernel's
	// while it is off the bridge. That would be a way round the flow table.
	start("veths", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, -450)
	rule("nothing straight from a veth", link(expr.MetaKeyIIFNAME, expr.CmpOpEq, model.VethPrefix), drop)

	// The pipeline drops these too, but sees neither fragments whole nor what DNAT makes of them.
	start("tunnel", nftables.ChainTypeFilter, nftables.ChainHookForward, 0)
	rule("no VXLAN from pods", fromPods, elsewhere, udpTo(n.VXLANPort), drop)

	// From the gateway's address, a pod's packet for a hostPort or NodePort passes the
	// policy. A pod of another node needs that address too, to get its reply this way.
	start("public", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, -110)
	for _, f := range families {
		if n.Flat {
			rule(f.name+" from local pods", f.within(pods, source), done)
		} else if f.hasAny(n.ServiceCIDRs) {
			rule(f.name+" pods to ClusterIPs", fromPods, f.within(services, destination), setMark(serviceMark))
		}
	}
	rule("pods to node ports", toNodeAddress, sourceBehind(n.Bridge), setMark(publicMark))

	// Masqueraded, as by kube-proxy's masqueradeAll, a pod's packet would be the node's, and reach every tenant.
	if !n.Flat {
		b.startKeepSource(n)
		for _, f := range families {
			if f.hasAny(n.ServiceCIDRs) {
				rule(f.name+" to ClusterIPs", toPods, marked(serviceMark), f.within(pods, source), f.keepSource())
			} else {
				rule(f.name+" through node ports", f.is(), marked(publicMark), translated, done)
				rule(f.name+" to any other address", toPods, f.within(pods, source), f.keepSource())
			}
		}
	}

	// IPVS makes ClusterIPs addresses of the node as well, but translates them by itself.
	start(masqueradeChain, nftables.ChainTypeNAT, nftables.ChainHookPostrouting, 100)
	rule("pods through node ports", toPods, marked(publicMark), translated, masquerade)

	// Another node sends back through the tunnel only what is for our subnets.
	for _, f := range families {
		rule(f.name+" from local pods", toPods, f.within(pods, source), done)
		rule(f.name+" to local pods", toPods, f.within(pods, destination), done)
	}
	rule("services to remote pods", toPods, translated, masquerade)
	rule("node to remote pods", toPods, fromNodeAddress, masquerade)

	for _, f := range families {
		// A peer expects pods' addresses in the tunnel, so strict rp_filter would drop these.
		rule(f.name+" services on peers", elsewhere, translated, f.within(pods, source), f.within(peers, destination), masquerade)
		if n.Masquerade {
			rule(f.name+" within the cluster", f.within(cluster, destination), done)
			rule(f.name+" out of the cluster", f.within(pods, source), elsewhere, link(expr.MetaKeyOIFNAME, expr.CmpOpNeq, "lo\x00"), masquerade)
		}
	}
	if n.Encryption >= model.PreferEncrypted {
		b.addEncryption(n)
	}
	return b.Table
}

// startKeepSource starts a chain that comes before kube-proxy's masquerading. That program's mark then stays on the
// packet, and the kernel's datapath passes it on to the tunnel's packet, which must not be masqueraded either.
func (b *builder) startKeepSource(n model.Network) {
	b.startBase("keep-source", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, 99)
	for _, f := range families {
		b.rule(f.name+" the tunnel", f.is(), marked(math.MaxUint32), udpTo(n.VXLANPort), fromNodeAddress, f.keepSource())
	}
}

func (f family) hasAny(prefixes []netip.Prefix) bool {
	return slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Addr().Is4() == (f == ipv4) })
}

// Masquerades reports whether a table that was read has been masquerading all that another would.
func (t Table) Masquerades(want Table) bool {
	codes := func(t Table) (codes []string) {
		for _, r := range t.Rules {
			if r.Chain == masqueradeChain {
				codes = append(codes, r.Code())
			}
		}
		return codes
	}
	lacks := func(e Element) bool { return e.Set == setName(pods, e.Addr.Is6()) && !slices.Contains(t.Elements, e) }
	return slices.Equal(codes(t), codes(want)) && !slices.ContainsFunc(want.Elements, lacks) && !slices.ContainsFunc(t.Chains, func(c Chain) bool { return c.Dormant })
}
