package pipeline

import (
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	of "github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
)

// Policies only add flows, so no other flow depends on them, and an ADD reads none.
// A few flows in the tracking tables send a packet here, unless it is a reply or
// related to a connection. If it is allowed it goes back to the table that it came from.
const (
	judge        = 100 // note the port, and check the two ends
	denied       = 105 // might it be a reply that conntrack does not know as one?
	deniedDirect = 106 // the same, after a lookup in directZone
	asReply      = 107 // then check the two ends the other way round
	verdict      = 110 // drop it, or send it back

	// These are subroutines.
	sender       = 120 // if it is a pod of this node, apply its rules
	receiver     = 121 // likewise
	endpoints    = 125 // look a pod up
	ingressRules = 130
	egressRules  = 131
	expect       = 135 // tell the other node which pod the packet is for
	mark         = 140 // tell this node's firewall which pod it is from
)

var (
	isFirstFragment = of.IPFragment.Is(1)
	isLaterFragment = of.IPFragment.Is(3)
	checkBothEnds   = []of.Action{of.Set(reason.Is(0)), of.Resubmit(receiver), of.Resubmit(sender)}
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
		b.addReplies(n)
		b.addEndpoints(p)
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
		b.add(fromPod, 10, f.is).do(lookUp(f, srcNamespace, srcPod, f.src)...).do(of.Resubmit(mark)).to(destination)
	}
	for _, table := range []uint8{track, known, unknown} {
		b.add(verdict, 100, reason.Is(0), resume.Is(uint64(table))).do(of.Resubmit(table))
	}
	for _, d := range policyDrops {
		b.add(verdict, 50, reason.Is(uint64(d))).drop(d)
	}

	// Only the node knows where a packet for a service goes, so it judges what does not come back to the bridge.
	marked := of.Set(of.EthSrc.MAC(model.MarkedMAC(model.Anonymous)))
	b.add(mark, 20, peer.Under(model.MaxIdentity|isolated(model.Egress), isolated(model.Egress))).do(marked)
	b.add(mark, 10, peer.Under(model.MaxIdentity, 0))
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

func lookUp(f family, namespace, pod, address of.Field) []of.Action {
	return []of.Action{of.Move(namespace, 0, podKey, 32, 32), of.Copy(pod, podKey), of.Copy(address, f.register), of.Set(peer.Is(0)), of.Resubmit(endpoints)}
}

// addJudge puts the port in a register, since a match sees none in a first fragment.
func (b *builder) addJudge() {
	b.add(judge, 0).do(of.Set(port.Is(0))).do(checkBothEnds...).to(denied)
	b.add(sender, 100, fromPeers)
	b.add(sender, 100, fromNode, relayed.Is(0))
	b.add(receiver, 100, outPort.Is(model.TunnelPort))
	b.add(expect, 100, outPort.Is(model.TunnelPort), port.Bits(0, reversed)).do(expectReceiver...)
	for _, f := range families {
		b.add(judge, 200, f.is, isLaterFragment).do(of.Set(port.Is(laterFragment | highPort))).do(checkBothEnds...).to(denied)
		for _, t := range []transport{tcp, udp, sctp} {
			b.add(judge, 100, f.is, of.IPProto.Is(t.number)).do(of.Set(port.Is(t.number<<protocolShift)), of.Copy(t.dst, port)).do(checkBothEnds...).to(denied)
		}
		src, dst, asSubject := lookUp(f, srcNamespace, srcPod, f.src), lookUp(f, dstNamespace, dstPod, f.dst), []of.Action{of.Copy(peer, subject)}
		b.add(sender, 50, f.is, port.Bits(0, reversed)).do(slices.Concat(src, asSubject, dst)...).do(of.Resubmit(egressRules))
		b.add(sender, 50, f.is, port.Bits(reversed, 0)).do(slices.Concat(src, asSubject, dst)...).do(of.Resubmit(ingressRules))
		b.add(receiver, 50, f.is, port.Bits(0, reversed)).do(slices.Concat(dst, asSubject, src)...).do(of.Resubmit(ingressRules))
		b.add(receiver, 50, f.is, port.Bits(reversed, 0)).do(slices.Concat(dst, asSubject, src)...).do(of.Resubmit(egressRules))
	}
}

// turn has a packet judged as a reply, by its source port.
func turn(t transport) []of.Action {
	return []of.Action{of.Copy(t.src, port), of.Load(1, port, reversedShift, 1)}
}

// addReplies is for a connection that the tracker met half way, after an upgrade or a restart of the
// switch. It has no record of TCP, and may take a UDP server for the client. So a denied packet to a
// client's port passes if the opposite connection would, provided that it cannot open one itself.
func (b *builder) addReplies(n model.Network) {
	toHighPort, established := port.Bits(highPort, 0), of.CTState.Bits(of.CTTracked|of.CTEstablished, of.CTReply)
	turnTCP := []of.Action{of.Copy(tcp.src, port), of.Move(of.TCPFlags, ackBit, port, reversedShift, 1)}

	b.add(denied, 100, reason.Is(0)).to(verdict)
	b.add(denied, 90, fromNode).to(verdict)
	b.add(denied, 0).to(verdict)
	for _, f := range families {
		is := func(t transport, more ...of.Term) []of.Term {
			return append([]of.Term{f.is, of.IPProto.Is(t.number), toHighPort}, more...)
		}
		b.add(denied, 50, is(udp, established)...).do(turn(udp)...).to(asReply)
		if !n.Userspace {
			b.add(denied, 50, is(tcp, resume.Is(unknown))...).do(turnTCP...).to(asReply)
			continue
		}
		// There a local pod's packets are known only under its alias.
		for _, t := range []transport{tcp, udp} {
			b.add(denied, 40, is(t, resume.Is(unknown))...).do(of.Conntrack{Zone: directZone, Table: deniedDirect}.Action())
		}
		b.add(deniedDirect, 50, is(tcp, of.CTState.Bits(of.CTTracked, of.CTEstablished))...).do(turnTCP...).to(asReply)
		b.add(deniedDirect, 50, is(udp, established)...).do(turn(udp)...).to(asReply)
		b.add(denied, 50, is(sctp, of.CTState.Bits(of.CTTracked|of.CTReply, 0))...).do(turn(sctp)...).to(asReply)
		if b.addFragmentedRequests(f); tracksNoFragments(n) {
			b.add(denied, 70, f.is, isLaterFragment).do(of.Set(port.Is(laterFragment | reversed))).to(asReply)
			b.add(denied, 60, is(udp, isFragment)...).do(turn(udp)...).to(asReply)
		}
	}
	if n.Userspace {
		b.add(deniedDirect, 0).to(verdict)
	}
	// UDP from a client's port may be a connection that a policy has just cut.
	b.add(asReply, 110, port.Under(0xff<<protocolShift|highPort, udp.number<<protocolShift|highPort)).to(verdict)
	b.add(asReply, 100, port.Bits(reversed, 0)).do(checkBothEnds...).to(verdict)
	b.add(asReply, 0).to(verdict)
}
