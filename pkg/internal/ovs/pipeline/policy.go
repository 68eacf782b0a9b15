package pipeline

import (
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	of "github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
)

// Policies only add flows, so no other flow depends on them, and an ADD reads none.
// A few flows in the tracking tables send a packet here, unless it is an error that is
// related to a connection. If it is allowed it goes back to the table that it came from.
const (
	judge        = 100 // note the port, and check the two ends
	judgeReply   = 101 // check a reply's connection
	deniedReply  = 102 // might it be a request, of a connection that conntrack has the wrong way round?
	asRequest    = 103 // then check it as one
	denied       = 105 // might it be a reply that conntrack does not know as one?
	deniedDirect = 106 // the same, after a lookup in directZone
	asReply      = 107 // then check the two ends the other way round
	verdict      = 110 // drop it, or send it back

	// These are subroutines.
	audit       = 111 // might what audit mode lets through be a reply?
	noteAudited = 112 // if not, log it
	sender      = 120 // if it is a pod of this node, apply its rules
	receiver    = 121 // likewise
	endpoints   = 125 // look a pod up
	expectFor   = 134 // call the next, for some subjects
	expect      = 135 // tell the other node which pod the packet is for
	mark        = 140 // tell this node's firewall which pod it is from
)

// A side is the tables that have one direction's rules, by tier.
type side struct {
	direction model.Directions
	tables    [3]uint8
	drop      Drop
}

var (
	ingress = side{model.Ingress, [3]uint8{model.Admin: 128, model.Namespaced: 130, model.Baseline: 132}, DropIngress}
	egress  = side{model.Egress, [3]uint8{model.Admin: 129, model.Namespaced: 131, model.Baseline: 133}, DropEgress}
	sides   = []side{ingress, egress}
)

func (s side) apply(tier model.Tier) of.Action { return of.Resubmit(s.tables[tier]) }

var (
	isFirstFragment = of.IPFragment.Is(1)
	isLaterFragment = of.IPFragment.Is(3)
	clearAudited    = of.Load(0, port, auditedShift, 2)
	checkBothEnds   = []of.Action{of.Set(reason.Is(0)), clearAudited, of.Resubmit(receiver), of.Resubmit(sender)}
)

// PolicyMarkerCookie is on the flow of [PolicyMarker].
const PolicyMarkerCookie = cookieVersion<<60 | policyKind<<ownerBits

// PolicyMarker returns the flow that says which version of the stored policies the bridge has.
func PolicyMarker(version uint64) of.Flow {
	return of.Flow{Cookie: PolicyMarkerCookie, Table: markers, Priority: 1, Match: []of.Term{of.TunnelID.Is(version)}}
}

// Policy returns the flows that enforce some policies.
func Policy(n model.Network, p model.Policies) []of.Flow {
	var b builder
	if p.Isolate() {
		b.addEntries(n)
		b.addJudge()
		b.addReplies()
		b.addUnknownReplies(n)
		b.addAudit(n)
		b.addEndpoints(p)
		b.addTiers(p)
		b.addRules(p.Rules)
	}
	for i, f := range b.flows {
		if f.Cookie == 0 {
			b.flows[i].Cookie = cookie(policyKind, digest.Of(f.Key()))
		}
	}
	if p.Version != 0 {
		b.flows = append(b.flows, PolicyMarker(p.Version))
	}
	return b.flows
}

// addEntries adds the ways in, and back out.
func (b *builder) addEntries(n model.Network) {
	enter := func(table uint8, priority uint16, match ...of.Term) *builder {
		return b.add(table, priority, append(match, resume.Is(0))...).do(of.Set(resume.Is(uint64(table))))
	}
	// The bridge does not track what the node sends. The node does.
	enter(track, 900, fromNode).to(judge)
	enter(known, 150, of.CTState.Bits(of.CTTracked, of.CTReply|of.CTRelated), of.CTMark.Is(recorded)).to(judge)
	enter(known, 205, of.CTState.Bits(of.CTTracked|of.CTReply, of.CTRelated)).to(judgeReply)
	enter(unknown, 150).to(judge)
	for _, f := range families {
		enter(track, 1000, fromNode, f.is, of.IPTTL.Is(model.VouchedTTL)).do(of.Resubmit(track))
		enter(track, 990, fromNode, f.is, f.src.Addr(f.hairpin)).do(of.Resubmit(track))
		if n.Userspace { // whose tracker reads no ports in SCTP, and takes any packet the other way for a reply
			enter(known, 210, f.is, of.IPProto.Is(sctp.number), of.CTState.Bits(of.CTTracked|of.CTReply, of.CTRelated)).to(judge)
		}
		if tracksNoFragments(n) {
			enter(track, 800, f.is, isFragment).to(judge)
		}
		b.add(fromPod, 10, f.is).do(f.lookUpSender()...).do(of.Resubmit(mark)).to(destination)
	}
	for _, table := range []uint8{track, known, unknown} {
		b.add(verdict, 100, reason.Is(0), resume.Is(uint64(table))).do(of.Resubmit(table))
	}
	for _, d := range policyDrops {
		b.add(verdict, 50, reason.Is(uint64(d))).do(of.Resubmit(noteDenial)).drop(d)
	}
	for i, s := range sides {
		b.add(verdict, 110+uint16(i), reason.Is(0), port.Bits(uint64(s.direction)<<auditedShift, 0)).do(of.Resubmit(audit), clearAudited, of.Resubmit(verdict))
	}

	// Only the node knows where a packet for a service goes, so it judges what does not come back to the bridge.
	marked := of.Set(of.EthSrc.MAC(model.MarkedMAC(model.Anonymous)))
	for _, identity := range undescribed {
		b.add(mark, 20, peer.Under(model.MaxIdentity|isolated(model.Egress), identity|isolated(model.Egress))).do(marked)
		b.add(mark, 10, peer.Under(model.MaxIdentity, identity))
	}
	b.add(mark, 0).do(marked, of.Move(podKey, 0, of.EthSrc, 0, 32))
	b.addHeld(n)
}

// addHeld keeps a pod closed if the node loses that table. Each flow comes just before one that gives the node a packet.
func (b *builder) addHeld(n model.Network) {
	hold := func(priority uint16, f family, match ...of.Term) {
		// A sysctl has the node refuse such a packet for itself, but in IPv6 it would do so before any table has seen it.
		// With its addresses swapped, a packet is not for the node.
		if b.add(destination, priority, append([]of.Term{f.is, peer.Bits(isolated(model.Egress), 0)}, match...)...); f.hairpin.Is6() {
			b.do(of.Copy(f.src, f.register), of.Copy(f.dst, f.src), of.Copy(f.register, f.dst))
		}
		b.do(of.Set(of.EthDst.MAC(model.HeldMAC)), of.Output(of.PortLocal))
	}
	for _, f := range families {
		hold(1, f)
	}
	for i, g := range n.Gateways {
		if f := familyOf(g.Addr); i == 0 || g.Addr != n.Gateways[i-1].Addr {
			hold(401, f, f.dst.Addr(g.Addr))
		}
	}
}

// lookUp needs the pod's address in the family's register.
func lookUp(namespace, pod of.Field) []of.Action {
	return []of.Action{of.Move(namespace, 0, podKey, 32, 32), of.Copy(pod, podKey), of.Set(peer.Is(0)), of.Resubmit(endpoints)}
}

func (f family) lookUpSender() []of.Action {
	return append([]of.Action{of.Copy(f.src, f.register)}, lookUp(srcNamespace, srcPod)...)
}

// addJudge puts the port in a register, since a match sees none in a first fragment.
func (b *builder) addJudge() {
	b.add(judge, 0).do(of.Set(port.Is(0))).do(checkBothEnds...).to(denied)
	b.add(sender, 100, fromPeers)
	b.add(sender, 100, fromNode, relayed.Is(0))
	b.add(receiver, 100, outPort.Is(model.TunnelPort))
	b.add(expect, 200, peer.Under(model.MaxIdentity, 0)) // it is no pod that is known
	b.add(expect, 100, outPort.Is(model.TunnelPort), port.Bits(0, reversed)).do(expectReceiver...)
	for _, f := range families {
		b.add(judge, 200, f.is, isLaterFragment).do(of.Set(port.Is(laterFragment | highPort))).do(checkBothEnds...).to(denied)
		for _, t := range transports {
			b.add(judge, 100, f.is, of.IPProto.Is(t.number)).do(of.Set(port.Is(t.number<<protocolShift)), of.Copy(t.dst, port)).do(checkBothEnds...).to(denied)
		}
		src, dst, asSubject := f.lookUpSender(), append([]of.Action{of.Resubmit(realReceiver)}, lookUp(dstNamespace, dstPod)...), []of.Action{of.Copy(peer, subject)}
		b.add(sender, 50, f.is, port.Bits(0, reversed)).do(slices.Concat(src, asSubject, dst)...).do(of.Resubmit(expectFor), egress.apply(model.Admin))
		b.add(sender, 50, f.is, port.Bits(reversed, 0)).do(slices.Concat(src, asSubject, dst)...).do(ingress.apply(model.Admin))
		b.add(receiver, 50, f.is, port.Bits(0, reversed)).do(slices.Concat(dst, asSubject, src)...).do(ingress.apply(model.Admin))
		b.add(receiver, 50, f.is, port.Bits(reversed, 0)).do(slices.Concat(dst, asSubject, src)...).do(egress.apply(model.Admin))
	}
}
