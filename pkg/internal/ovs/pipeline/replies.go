package pipeline

import (
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	of "github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
)

// addReplies passes a reply only for as long as the policies allow its connection.
// So a change ends one in both directions, though the server's packets keep the tracker's entry alive.
func (b *builder) addReplies() {
	// A reply to another node's pod has only that pod's address, which the agent may not know yet. So the tracker keeps its key.
	keepKey := of.Conntrack{Zone: wireZone, Commit: true, Mark: recorded, Label: []of.Action{of.Move(srcNamespace, 0, of.CTLabel, 32, 32), of.Move(srcPod, 0, of.CTLabel, 0, 32)}}.Action()
	b.add(judgeReply, 300, outPort.Is(model.TunnelPort), port.Bits(0, isReply)).
		do(of.Move(of.CTLabel, 32, dstNamespace, 0, 32), of.Move(of.CTLabel, 0, dstPod, 0, 32), of.Set(port.Is(isReply)), of.Resubmit(judgeReply))
	check := func(priority uint16, flags uint64, match ...of.Term) *builder {
		return b.add(judgeReply, priority, match...).do(of.Set(port.Is(flags | isReply | reversed)))
	}
	check(0, 0).do(checkBothEnds...).to(verdict)
	for _, f := range families {
		b.add(commit, 210, f.is, fromPeers).do(keepKey, send)
		// UDP from a fixed port may go on under the same entry when the client's address has a new owner.
		b.add(known, 110, f.is, of.IPProto.Is(udp.number), of.IPFragment.Bits(0, 1), fromPeers, of.CTState.Bits(of.CTTracked, of.CTReply), of.CTMark.Is(recorded)).do(keepKey, send)
		check(200, laterFragment, f.is, isLaterFragment).do(checkBothEnds...).to(verdict)
		for _, t := range transports {
			check(100, t.number<<protocolShift, f.is, of.IPProto.Is(t.number)).do(of.Copy(t.src, port)).do(checkBothEnds...).to(deniedReply)
		}
		// If the tracker met UDP half way, it may have taken the server for the client. The ports tell.
		b.add(deniedReply, 50, f.is, of.IPProto.Is(udp.number), port.Bits(highPort, 0)).do(of.Copy(udp.dst, port), of.Load(0, port, reversedShift, 1)).to(asRequest)
	}
	b.add(deniedReply, 100, reason.Is(0)).to(verdict)
	b.add(deniedReply, 0).to(verdict)
	b.add(asRequest, 100, port.Bits(0, highPort)).do(checkBothEnds...).do(clearAudited).to(verdict)
	b.add(asRequest, 0).to(verdict)
}

// turn has a packet judged as a reply, by its source port.
func turn(t transport) []of.Action {
	return []of.Action{of.Copy(t.src, port), of.Load(1, port, reversedShift, 1)}
}

// addUnknownReplies is for a connection that the tracker met half way, after an upgrade or a restart of the
// switch. It has no record of TCP, and may take a UDP server for the client. So a denied packet to a
// client's port passes if the opposite connection would, provided that it cannot open one itself.
func (b *builder) addUnknownReplies(n model.Network) {
	toHighPort, established := port.Bits(highPort, 0), of.CTState.Bits(of.CTTracked|of.CTEstablished, of.CTReply)
	// Only an ACK has its source port read, or the datapath could not cache one verdict for a flood of SYNs.
	turnIfACK := of.Move(of.TCPFlags, ackBit, port, reversedShift, 1)

	b.add(denied, 100, reason.Is(0)).to(verdict)
	b.add(denied, 90, fromNode).to(verdict)
	b.add(denied, 0).to(verdict)
	for _, f := range families {
		is := func(t transport, more ...of.Term) []of.Term {
			return append([]of.Term{f.is, of.IPProto.Is(t.number), toHighPort}, more...)
		}
		b.add(asReply, 105, f.is, of.IPProto.Is(tcp.number), port.Bits(reversed, laterFragment)).do(turn(tcp)...).do(checkBothEnds...).to(verdict)
		b.add(denied, 50, is(udp, established)...).do(turn(udp)...).to(asReply)
		if !n.Userspace {
			b.add(denied, 50, is(tcp, resume.Is(unknown))...).do(turnIfACK).to(asReply)
			continue
		}
		// There a local pod's packets are known only under its alias.
		for _, t := range []transport{tcp, udp} {
			b.add(denied, 40, is(t, resume.Is(unknown))...).do(of.Conntrack{Zone: directZone, Table: deniedDirect}.Action())
		}
		b.add(deniedDirect, 50, is(tcp, of.CTState.Bits(of.CTTracked, of.CTEstablished))...).do(turnIfACK).to(asReply)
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

// addAudit keeps such replies out of the log, where they would pass for connections to their clients' ports.
func (b *builder) addAudit(n model.Network) {
	for _, f := range families {
		mayBeReply := func(t transport, opensNone of.Action, match ...of.Term) {
			b.add(audit, 100, append([]of.Term{f.is, of.IPProto.Is(t.number), port.Bits(highPort, 0)}, match...)...).
				do(opensNone, of.Move(t.src, highPortShift, port, fromHighPortShift, 1), of.Resubmit(noteAudited))
		}
		if mayBeReply(tcp, of.Move(of.TCPFlags, ackBit, port, answersShift, 1)); n.Userspace {
			mayBeReply(udp, of.Load(1, port, answersShift, 1), isFragment)
			mayBeReply(sctp, of.Load(1, port, answersShift, 1))
		}
	}
	b.add(audit, 0).do(of.Resubmit(noteDenial))
	b.add(noteAudited, 100, port.Bits(answers, fromHighPort))
	b.add(noteAudited, 0).do(of.Resubmit(noteDenial))
}
