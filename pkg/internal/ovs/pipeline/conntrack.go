package pipeline

import (
	"net/netip"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	of "github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
)

// A pod reaches another directly, or relayed by the node, which may have
// translated a service's address. Replies to a relayed connection must go back
// through the node. The pod's kernel sees two destinations and may give both
// connections one port, so by the time that they get here they can look the same.
//
// So every connection is recorded in wireZone as the backend sees it, and the
// tracker gives the later of two that clash another source port. For it to tell
// the two apart, a relayed one first has its source translated to an alias, in a
// zone of its own. wireZone translates the alias back, so it never leaves the bridge.
//
// On the userspace datapath a direct connection takes an alias too, because a
// translation that changes nothing can crash ovs-vswitchd 3.1.0.
const (
	wireZone    = 0x5c01
	relayedZone = 0x5c02
	directZone  = 0x5c03
)

// Zones are the bridge's conntrack zones.
var Zones = []int{OldZone, wireZone, relayedZone, directZone}

// recorded is the mark of every connection. The state would not do: UDP is "new" until it is answered.
const recorded = 1

// unaliased is the mark, in its place, of a relayed connection that has no alias.
const unaliased = 2

var isInvalid = of.CTState.Bits(of.CTTracked|of.CTInvalid, 0)

// The kinds of alias.
const relayedAlias, directAlias = 0, 1

// alias returns an address that no pod can have, from its family's aliases. Its
// last four bytes are a constant, the kind and the pod's port number.
func (f family) alias(kind byte, port int) netip.Addr {
	b := f.aliases.AsSlice()
	b[len(b)-3] |= kind
	b[len(b)-2], b[len(b)-1] = byte(port>>8), byte(port)
	a, _ := netip.AddrFromSlice(b)
	return a
}

func (f family) anyAlias(kind byte) netip.Prefix {
	return netip.PrefixFrom(f.alias(kind, 0), f.aliases.BitLen()-16)
}

// The userspace tracker sends an expired fragment on with any other packet, to any tenant.
func tracksNoFragments(n model.Network) bool { return n.Userspace && !n.Flat }

func (b *builder) addConntrack(n model.Network) {
	b.add(track, 100, fromNode).do(send)
	b.add(known, 100, of.CTMark.Is(recorded)).do(send)
	b.add(known, 100, of.CTState.Bits(of.CTTracked|of.CTReply, 0), of.CTMark.Is(unaliased)).do(toNode...)
	b.add(known, 50, isInvalid).do(of.Set(invalid.Is(1))).to(unknown)
	b.add(known, 0).to(unknown)
	b.add(unknown, 100, invalid.Is(1)).do(send)
	b.add(unknown, 0).to(commit)
	b.add(unalias, 0).do(send)

	for _, f := range families {
		if tracksNoFragments(n) {
			b.add(track, 300, f.is, isFragment).do(send)
		}
		b.add(track, 200, f.is, relayed.Is(1)).do(of.Conntrack{Zone: wireZone, Commit: true, Mark: unaliased}.Action(), send)
		b.add(realReceiver, 0, f.is).do(of.Copy(f.dst, f.register))
		b.add(track, 0, f.is).do(of.Conntrack{Zone: wireZone, NAT: true, Table: known}.Action())

		b.add(known, 200, f.is, f.dst.In(f.anyAlias(relayedAlias))).do(of.Conntrack{Zone: relayedZone, NAT: true}.Action()).do(toNode...)

		// A TCP connection that is met half way is not recorded, since either end might be its client.
		isTCP := []of.Term{f.is, of.IPProto.Is(tcp.number)}
		b.add(unknown, 50, isTCP...).do(of.Move(of.TCPFlags, ackBit, halfWay, 0, 1)).to(commit)
		if b.add(commit, 250, append(isTCP, halfWay.Is(1))...); n.Userspace {
			b.do(of.Conntrack{Zone: directZone, NAT: true, Table: unalias}.Action()) // where it may be known
		} else {
			b.do(send)
		}

		untranslated := of.Conntrack{Zone: wireZone, Commit: true, Mark: recorded}.Action()
		if n.Userspace {
			b.add(known, 200, f.is, f.dst.In(f.anyAlias(directAlias))).do(of.Conntrack{Zone: directZone, NAT: true}.Action(), send)
			b.add(commit, 300, f.is, isFragment).do(send)
			b.add(commit, 200, f.is, of.IPProto.Is(f.icmpProto)).do(untranslated, send) // it has no port to change
		}
		b.add(commit, 0, f.is).do(untranslated, send) // from a peer, which has done the rest
	}
}

// Only a pod's first address in each family has an alias.
func (b *builder) addPodConntrack(n model.Network, p model.Pod) {
	addrs := p.Addrs()
	for i, a := range addrs {
		if i > 0 && a.Is4() == addrs[i-1].Is4() {
			continue
		}
		f := familyOf(a)
		aliased := func(zone uint16, kind byte) of.Action {
			return of.Conntrack{Zone: zone, Commit: true, SNAT: f.alias(kind, p.Port()), Table: unalias}.Action()
		}
		asItself := of.Conntrack{Zone: wireZone, Commit: true, SNAT: a, Mark: recorded}.Action()

		b.add(track, 210, f.is, f.src.Addr(a), relayed.Is(1)).do(aliased(relayedZone, relayedAlias))
		if b.add(commit, 100, f.is, f.src.Addr(a)); n.Userspace {
			b.do(aliased(directZone, directAlias))
		} else {
			b.do(asItself, send)
		}
		b.add(realReceiver, 100, f.is, f.dst.Masked(f.alias(relayedAlias, p.Port()), f.eitherAlias)).do(f.note(a)...)
		b.add(unalias, 100, f.is, f.src.Masked(f.alias(relayedAlias, p.Port()), f.eitherAlias)).do(asItself, send)
	}
}
