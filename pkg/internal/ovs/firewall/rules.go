// Package firewall is the nftables table that goes with a bridge. Its rules are
// the same for one pod or a thousand, so no ADD or DEL changes them. Subnets and
// peers are elements of sets, so they are the same for any number of those too.
package firewall

import (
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

// A Chain is a base chain.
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
	IPv6     bool
	Interval bool
}

// An Element is an address in a set. In an interval set it starts a range, or follows one.
type Element struct {
	Set  string
	Addr netip.Addr
	End  bool
}

// IsPeer reports whether it is one of [OfPeers].
func (e Element) IsPeer() bool { return e.Set == setName(peers, e.Addr.Is6()) }

// VethChain is the chain that isolation rests on. Every release has it.
const VethChain = "veths"

// The sets, each of which exists once for each family.
const (
	pods    = "pods"    // this node's pod subnets
	cluster = "cluster" // clusterCIDRs
	peers   = "peers"   // those addresses of other nodes to which pods are not masqueraded anyway
)

func setName(set string, ipv6 bool) string {
	if ipv6 {
		return set + "6"
	}
	return set + "4"
}

// Of returns a network's table, but for the elements of [OfPeers].
func Of(n model.Network) Table {
	t := rulesOf(n)
	for _, ipv6 := range []bool{false, true} {
		t.Sets = append(t.Sets, Set{setName(pods, ipv6), ipv6, true}, Set{setName(cluster, ipv6), ipv6, true}, Set{setName(peers, ipv6), ipv6, false})
	}
	t.Elements = append(ranges(pods, n.Subnets()), ranges(cluster, n.ClusterCIDRs)...)
	return t
}

// OfPeers returns the elements for the other nodes at these addresses.
func OfPeers(n model.Network, addrs []netip.Addr) []Element {
	var elements []Element
	exempt := model.NewPrefixSet(n.ClusterCIDRs)
	for _, a := range addrs {
		if !n.Masquerade || exempt.Covers(model.Host(a)) {
			elements = append(elements, Element{Set: setName(peers, a.Is6()), Addr: a})
		}
	}
	return elements
}

// ranges joins prefixes that overlap or touch, since the kernel refuses the former.
func ranges(set string, prefixes []netip.Prefix) (elements []Element) {
	for _, p := range model.NewPrefixSet(prefixes) {
		name := setName(set, p.Addr().Is6())
		if last := len(elements) - 1; last >= 0 && elements[last] == (Element{name, p.Addr(), true}) {
			elements = elements[:last]
		} else {
			elements = append(elements, Element{name, p.Addr(), false})
		}
		if end := model.Last(p).Next(); end.IsValid() {
			elements = append(elements, Element{name, end, true})
		}
	}
	return elements
}

func rulesOf(n model.Network) (t Table) {
	var chain, previous string
	start := func(name string, kind nftables.ChainType, hook *nftables.ChainHook, priority nftables.ChainPriority) {
		t.Chains = append(t.Chains, Chain{Name: name, Type: kind, Hook: *hook, Priority: priority})
		chain, previous = name, ""
	}
	rule := func(comment string, parts ...terms) {
		t.Rules = append(t.Rules, Rule{Chain: chain, Comment: comment, After: previous, Exprs: slices.Concat(parts...)})
		previous = comment
	}
	fromPods := link(expr.MetaKeyIIFNAME, expr.CmpOpEq, n.Bridge+"\x00")
	toPods := link(expr.MetaKeyOIFNAME, expr.CmpOpEq, n.Bridge+"\x00")
	elsewhere := link(expr.MetaKeyOIFNAME, expr.CmpOpNeq, n.Bridge+"\x00")

	// The node hears a veth directly on the userspace datapath, and on the kernel's
	// while it is off the bridge. That would be a way round the flow table.
	start(VethChain, nftables.ChainTypeFilter, nftables.ChainHookPrerouting, -450)
	rule("nothing straight from a veth", link(expr.MetaKeyIIFNAME, expr.CmpOpEq, model.VethPrefix), drop)

	// The pipeline drops these too, but sees neither fragments whole nor what DNAT makes of them.
	start("tunnel", nftables.ChainTypeFilter, nftables.ChainHookForward, 0)
	rule("no VXLAN from pods", fromPods, elsewhere, udpTo(n.VXLANPort), drop)

	// From the gateway's address, a pod's packet for a hostPort or NodePort passes the
	// policy. A pod of another node needs that address too, to get its reply this way.
	start("public", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, -110)
	for _, f := range families {
		if len(n.Tenants) == 0 {
			rule(f.name+" from local pods", f.within(pods, source), done)
		}
	}
	rule("pods to node ports", toNodeAddress, sourceBehind(n.Bridge), setMark)

	// IPVS makes ClusterIPs addresses of the node as well, but translates them by itself.
	start("postrouting", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, 100)
	rule("pods through node ports", toPods, marked, translated, masquerade)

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
	return t
}
