package firewall

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// The kernel finds a set or a chain by walking a list, so the cost of a table grows with the square
// of their number. Rules with the same pods share a chain, and those with the same ports too share a set.

const (
	egressChain     = "egress"
	namespacedChain = "egress-namespaced" // after the Admin tier
	baselineChain   = "egress-baseline"
	deniedChain     = "egress-denied"
)

// addEgress adds the chains that judge what pods send out of the bridge, one for each tier.
func (b *builder) addEgress(n model.Network, p model.Policies) {
	var unjudged, unisolated, audited []uint32
	podsOf := map[uint32][]uint32{}
	for _, e := range p.Endpoints {
		switch {
		case !e.Local:
			continue
		case e.Judged()&model.Egress == 0:
			unjudged = append(unjudged, e.Pod)
			continue
		case e.Isolated&model.Egress == 0:
			unisolated = append(unisolated, e.Pod)
		case e.Audited:
			unisolated, audited = append(unisolated, e.Pod), append(audited, e.Pod)
		}
		podsOf[e.Identity] = append(podsOf[e.Identity], e.Pod)
	}
	var groups [][]model.Rule
	jumpToRulesOf := func(tier model.Tier) {
		own := slices.DeleteFunc(slices.Clone(p.Rules), func(r model.Rule) bool {
			return r.Tier != tier || r.Direction != model.Egress || (!r.ByAddress() && r.Action != model.DenyUndescribed)
		})
		for _, rules := range groupBy(own, func(r model.Rule) string { return fmt.Sprint(r.Subjects) }) {
			var subjects []uint32
			for _, identity := range rules[0].Subjects {
				subjects = append(subjects, podsOf[identity]...)
			}
			b.rule(nameOf(rules), b.addPods(nameOf(rules)+"-pods", subjects), jump(nameOf(rules)))
			groups = append(groups, rules)
		}
	}

	b.start(Chain{Name: egressChain})
	b.rule("replies", isReply, accept)
	b.rule("errors", isRelated, accept)
	b.rule("pods that are not isolated", b.addPods(open, unjudged), accept)
	jumpToRulesOf(model.Admin)
	b.rule("the next tier", goTo(namespacedChain))

	b.start(Chain{Name: namespacedChain})
	jumpToRulesOf(model.Namespaced)
	if n.LogDrops {
		b.rule("audit mode", b.addPods("audited", audited), jump(auditedLog))
	}
	b.rule("the next tier", b.addPods("baseline", unisolated), goTo(baselineChain))
	b.rule("denied", goTo(deniedChain))

	b.start(Chain{Name: baselineChain})
	jumpToRulesOf(model.Baseline)
	b.rule("the rest", accept)

	if b.start(Chain{Name: deniedChain}); n.LogDrops {
		b.rule("for the log", jump(deniedLog))
	}
	if b.rule("denied", terms{&expr.Counter{}}, drop); n.LogDrops {
		b.addLogs()
	}
	b.addRuleChains(n, groups)
}

// addRuleChains adds one for each group of rules with the same pods.
func (b *builder) addRuleChains(n model.Network, groups [][]model.Rule) {
	var withChain [][]model.Rule
	for _, rules := range groups {
		b.start(Chain{Name: nameOf(rules)})
		for _, alike := range groupBy(rules, func(r model.Rule) string { return fmt.Sprint(r.Action, r.Ports) }) {
			if b.addMatches(n, alike) {
				withChain = append(withChain, alike)
			}
		}
	}
	for _, rules := range withChain {
		b.start(Chain{Name: nameOf(rules) + "-ports"})
		for i, p := range rules[0].Ports {
			b.rule(fmt.Sprint("ports ", i+1), toPorts(p), verdictOf(rules[0]))
		}
	}
}

func verdictOf(r model.Rule) terms {
	switch {
	case r.Action == model.Pass && r.Tier == model.Admin:
		return goTo(namespacedChain)
	case r.Action == model.Pass || r.Action == model.Accept:
		return accept
	}
	return goTo(deniedChain)
}

// groupBy keeps the rules' order. Those of a ClusterNetworkPolicy share a group only with their neighbours.
func groupBy(rules []model.Rule, key func(model.Rule) string) (groups [][]model.Rule) {
	index := map[string]int{}
	for _, r := range rules {
		k := key(r)
		if at, seen := index[k]; !seen || (r.Tier != model.Namespaced && at < len(groups)-1) {
			index[k], groups = len(groups), append(groups, nil)
		}
		groups[index[k]] = append(groups[index[k]], r)
	}
	return groups
}

// nameOf names a group after its first rule.
func nameOf(rules []model.Rule) string { return fmt.Sprint("rule-", rules[0].ID) }

// few blocks need no set, and few pairs of a block and a port need no chain.
const few = 16

// addMatches adds some rules with the same action and ports. It reports whether it leaves the ports to a chain of their own.
func (b *builder) addMatches(n model.Network, rules []model.Rule) (needsChain bool) {
	var blocks []netip.Prefix
	for _, r := range rules {
		blocks = append(blocks, r.Blocks...)
	}
	var places, thens []terms
	name, ports := nameOf(rules), rules[0].Ports
	if rules[0].Action == model.DenyUndescribed { // what is masqueraded to a pod, which might be any
		places = []terms{to(n.Bridge)}
	} else if len(blocks) > few {
		b.addRanges(name+"-to", blocks)
		places = []terms{ipv4.within(name+"-to", destination), ipv6.within(name+"-to", destination)}
	} else {
		for _, block := range blocks {
			places = append(places, toBlock(block))
		}
	}
	switch needsChain = len(places)*len(ports) > few; {
	case needsChain:
		thens = []terms{jump(name + "-ports")}
	case len(ports) == 0:
		thens = []terms{verdictOf(rules[0])}
	default:
		for _, p := range ports {
			thens = append(thens, slices.Concat(toPorts(p), verdictOf(rules[0])))
		}
	}
	for i, place := range places {
		for j, then := range thens {
			b.rule(fmt.Sprint(name, " ", i+1, ".", j+1), place, then)
		}
	}
	return needsChain
}

func toBlock(p netip.Prefix) terms {
	f := ipv4
	if p.Addr().Is6() {
		f = ipv6
	}
	mask := net.CIDRMask(p.Bits(), p.Addr().BitLen())
	return append(f.is(), f.load(destination), bitwise(mask, make([]byte, len(mask))), compare(expr.CmpOpEq, p.Masked().Addr().AsSlice()))
}

// addPods adds a set of pods, and returns the match for their packets.
func (b *builder) addPods(set string, keys []uint32) terms {
	b.Sets = append(b.Sets, Set{Name: set, Type: nftables.TypeEtherAddr.Name})
	for _, key := range keys {
		b.Elements = append(b.Elements, Element{Set: set, MAC: [6]byte(model.MarkedMAC(key))})
	}
	return sourceMAC(&expr.Lookup{SourceRegister: 1, SetName: set})
}
