package pipeline

import (
	of "github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
)

// The userspace tracker records no UDP that comes in fragments, so it would take the reply for
// a new connection. The bridge therefore learns a flow for each such request that policies allow.
// A reply that matches one passes for as long as they still allow the request.

const (
	requestLife = 180 // seconds, as for tracked UDP
	maxRequests = 10_000
)

func (b *builder) addFragmentedRequests(f family) {
	isUDP := func(more ...of.Term) []of.Term { return append([]of.Term{f.is, of.IPProto.Is(udp.number)}, more...) }
	notePorts := func(client, server of.Field) []of.Action {
		return []of.Action{of.Move(client, 0, bothPorts, 16, 16), of.Move(server, 0, bothPorts, 0, 16)}
	}
	learn := of.Learn{Cookie: LearnedCookie, Table: requests, IdleTimeout: requestLife, Limit: maxRequests, Specs: []of.Spec{
		of.MatchTerm(f.is), of.MatchField(f.src, f.dst), of.MatchField(f.dst, f.src), of.MatchField(bothPorts, bothPorts), of.SetBit(port, answersShift),
	}}
	b.add(denied, 110, isUDP(isFirstFragment, reason.Is(0))...).do(notePorts(udp.src, udp.dst)...).do(learn.Action()).to(verdict)

	b.add(denied, 80, isUDP(port.Bits(0, laterFragment|lookedUp))...).do(notePorts(udp.dst, udp.src)...).
		do(of.Load(1, port, lookedUpShift, 1), of.Resubmit(requests), of.Resubmit(denied))
	b.add(denied, 75, isUDP(port.Bits(answers, 0))...).do(turn(udp)...).do(checkBothEnds...).to(verdict)
	b.add(denied, 70, f.is, isLaterFragment).do(of.Set(port.Is(laterFragment | reversed))).to(asReply)
}
