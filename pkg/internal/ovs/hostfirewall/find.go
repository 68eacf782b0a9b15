package hostfirewall

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/google/nftables"
)

// Unknown stands for any link.
const Unknown = "?"

// A Packet stands for the first packets of a kind of connection. An address, protocol or port that is zero may be any.
type Packet struct {
	In, Out  string // the links; "" for the node itself
	From, To netip.Addr
	Protocol uint8
	Port     uint16
}

func (p Packet) hook() nftables.ChainHook {
	switch {
	case p.In == "":
		return *nftables.ChainHookOutput
	case p.Out == "":
		return *nftables.ChainHookInput
	}
	return *nftables.ChainHookForward
}

// A Drop is a rule or policy that stops such packets.
type Drop struct {
	Rule  string // names it
	Total bool   // no earlier rule may let some of them pass
	Base  Chain  // where the packets enter its table
}

// Remedy returns a command that lets a link's packets pass, since a rule in any other table would not. They come in by that link, or go out.
func (d Drop) Remedy(link string, out bool) string {
	c, side := d.Base, map[bool]string{false: "i", true: "o"}[out]
	switch {
	case c.Table == "firewalld":
		return "firewall-cmd --permanent --zone=trusted --add-interface=" + link + " && firewall-cmd --reload"
	case c.ofIPTables():
		return fmt.Sprintf("%s -I %s -%s %s -j ACCEPT", c.program(), c.Name, side, link)
	}
	return fmt.Sprintf("nft insert rule %s %s %s %sifname %s accept", c.family(), c.Table, c.Name, side, link)
}

// An answer is whether a rule applies to such packets: to none, perhaps to some, or to all.
type answer int

const (
	no answer = iota
	maybe
	yes
)

func known(isKnown, holds bool) answer {
	switch {
	case !isKnown:
		return maybe
	case holds:
		return yes
	}
	return no
}

func (a answer) invertedIf(inverted bool) answer {
	if inverted {
		return yes - a
	}
	return a
}

type action int

const (
	goOn action = iota
	accept
	drop
	leave // the chain
	jump
	goTo
)

type rule struct {
	label   string // its text or comment, if known
	applies func(Packet) answer
	action  action
	target  string
}

type chain struct {
	Chain
	hook  *nftables.ChainHook // nil unless it is a base chain
	drops bool                // by its policy
	rules []rule
	load  func() []rule // if rules are yet to be read
}

type table map[string]*chain

// A Ruleset is the node's filter chains, other than ours. It is not safe for concurrent use.
type Ruleset struct{ tables []table }

// Load reads it. What cannot be read may or may not accept a packet.
func Load() *Ruleset {
	r := &Ruleset{tables: nftTables()}
	for _, family := range ipFamilies {
		r.tables = append(r.tables, legacyTable(family))
	}
	return r
}

// Find returns what drops such packets for sure. It passes over the policy of the chains that get an opening.
func (r *Ruleset) Find(p Packet, opened []Chain) (drops []Drop) {
	for _, t := range r.tables {
		for _, name := range slices.Sorted(maps.Keys(t)) {
			c := t[name]
			if c.hook == nil || *c.hook != p.hook() || !c.Carries(p.From.Is6()) {
				continue
			}
			w := walk{table: t, packet: p}
			if ended := w.through(c, true, 0); !ended && c.drops && !slices.Contains(opened, c.Chain) {
				w.dropper = "the policy of " + c.String()
			}
			if w.dropper != "" {
				drops = append(drops, Drop{Rule: w.dropper, Total: !w.somePass, Base: c.Chain})
			}
		}
	}
	return drops
}

// A walk takes a kind of packet through one table.
type walk struct {
	table    table
	packet   Packet
	somePass bool
	dropper  string
}

// maxDepth is the kernel's limit on jumps.
const maxDepth = 16

// through reports whether all that was left of the packets has met a verdict. all is false if only some got to this chain.
func (w *walk) through(c *chain, all bool, depth int) (ended bool) {
	if c == nil || depth > maxDepth {
		return false
	}
	if c.load != nil {
		c.rules, c.load = c.load(), nil
	}
	for i, r := range c.rules {
		applies := no
		if r.action != goOn {
			applies = r.applies(w.packet)
		}
		switch sure := all && applies == yes; {
		case applies == no:
		case r.action == accept && sure:
			return true
		case r.action == accept:
			w.somePass = true
		case r.action == drop && sure:
			if w.dropper = fmt.Sprintf("rule %d of %s", i+1, c); r.label != "" {
				w.dropper += fmt.Sprintf(" (%.200q)", r.label)
			}
			return true
		case r.action == drop:
		case r.action != leave && w.through(w.table[r.target], sure, depth+1):
			return true
		case r.action == jump:
		case applies == yes:
			return false
		default:
			all = false // the others have left the chain
		}
	}
	return false
}
