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

const egressChain = "egress"

// addEgress adds the chain that judges what pods send out of the bridge.
func (b *builder) addEgress(p model.Policies) {
	var unisolated []uint32
	podsOf := map[uint32][]uint32{}
	for _, e := range p.Endpoints {
		if e.Local && e.Isolated&model.Egress == 0 {
			unisolated = append(unisolated, e.Pod)
		} else if e.Local {
			podsOf[e.Identity] = append(podsOf[e.Identity], e.Pod)
		}
	}
	byAddress := slices.DeleteFunc(slices.Clone(p.Rules), func(r model.Rule) bool { return r.Direction != model.Egress || !r.ByAddress() })
	groups := groupBy(byAddress, func(r model.Rule) string { return fmt.Sprint(r.Subjects) })

	b.start(Chain{Name: egressChain})
	b.rule("replies", isReply, accept)
	b.rule("errors", isRelated, accept)
	b.rule("pods that are not isolated", b.addPods(open, unisolated), accept)
	for _, rules := range groups {
		var subjects []uint32
		for _, identity := range rules[0].Subjects {
			subjects = append(subjects, podsOf[identity]...)
		}
		b.rule(nameOf(rules), b.addPods(nameOf(rules)+"-pods", subjects), jump(nameOf(rules)))
	}
	b.rule("denied", terms{&expr.Counter{}}, drop)

	var withChain [][]model.Rule
	for _, rules := range groups {
		b.start(Chain{Name: nameOf(rules)})
		for _, samePorts := range groupBy(rules, func(r model.Rule) string { return fmt.Sprint(r.Ports) }) {
			if b.addAllowed(samePorts) {
				withChain = append(withChain, samePorts)
			}
		}
	}
	for _, rules := range withChain {
		b.start(Chain{Name: nameOf(rules) + "-ports"})
		for i, p := range rules[0].Ports {
			b.rule(fmt.Sprint("ports ", i+1), toPorts(p), accept)
		}
	}
}

// groupBy keeps the rules' order.
func groupBy(rules []model.Rule, key func(model.Rule) string) (groups [][]model.Rule) {
	index := map[string]int{}
	for _, r := range rules {
		k := key(r)
		if _, seen := index[k]; !seen {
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

// addAllowed accepts what some rules with the same ports allow. It reports whether it leaves the ports to a chain of their own.
func (b *builder) addAllowed(rules []model.Rule) (needsChain bool) {
	var blocks []netip.Prefix
	for _, r := range rules {
		blocks = append(blocks, r.Blocks...)
	}
	var places, thens []terms
	name, ports := nameOf(rules), rules[0].Ports
	if len(blocks) > few {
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
		thens = []terms{accept}
	default:
		for _, p := range ports {
			thens = append(thens, slices.Concat(toPorts(p), accept))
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
	return terms{loadSourceMAC(6), &expr.Lookup{SourceRegister: 1, SetName: set}}
}

// Denied returns the counter of the packets that the table has dropped for a policy, or nil if it has none.
func (t Table) Denied() *expr.Counter {
	for _, r := range t.Rules {
		if r.Chain == egressChain && len(r.Exprs) > 0 {
			if counter, ok := r.Exprs[0].(*expr.Counter); ok {
				return counter
			}
		}
	}
	return nil
}
