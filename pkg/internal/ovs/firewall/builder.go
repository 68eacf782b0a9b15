package firewall

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"go4.org/netipx"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// A builder adds rules to the chain that was started last.
type builder struct {
	Table
	chain, previous string
}

func (b *builder) start(c Chain) {
	b.Chains = append(b.Chains, c)
	b.chain, b.previous = c.Name, ""
}

func (b *builder) startBase(name string, kind nftables.ChainType, hook *nftables.ChainHook, priority nftables.ChainPriority) {
	b.start(Chain{Name: name, Type: kind, Hook: *hook, Priority: priority})
}

func (b *builder) rule(comment string, parts ...terms) {
	b.Rules = append(b.Rules, Rule{Chain: b.chain, Comment: comment, After: b.previous, Exprs: slices.Concat(parts...)})
	b.previous = comment
}

// addRanges adds a set for each family. It joins prefixes that overlap or touch, since the kernel refuses the former.
func (b *builder) addRanges(set string, prefixes []netip.Prefix) {
	for _, f := range families {
		b.Sets = append(b.Sets, Set{Name: f.set(set), Type: f.setType, Interval: true})
	}
	for _, r := range model.SetOf(prefixes).Ranges() {
		b.Elements = append(b.Elements, elementsOf(set, r)...)
	}
}

func elementsOf(set string, r netipx.IPRange) []Element {
	name := setName(set, r.From().Is6())
	elements := []Element{{Set: name, Addr: r.From()}}
	if end := r.To().Next(); end.IsValid() {
		elements = append(elements, Element{Set: name, Addr: end, End: true})
	}
	return elements
}
