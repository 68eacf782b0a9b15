package pipeline

import (
	"net/netip"
	"slices"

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
	learn := func(ports of.Spec) of.Action {
		return of.Learn{Cookie: LearnedCookie, Table: requests, IdleTimeout: requestLife, Limit: 2 * maxRequests, Specs: []of.Spec{
			of.MatchTerm(f.is), of.MatchField(f.src, f.dst), of.MatchField(f.dst, f.src), ports, of.SetBit(port, answersShift),
		}}.Action()
	}
	// Each of these two steps begins by noting the ports, and then comes back to this table.
	first, noted, again := port.Bits(0, portsNoted), of.Load(1, port, portsNotedShift, 1), of.Resubmit(denied)
	noPorts := bothPorts.Is(0) // for later fragments

	allowed := isUDP(isFirstFragment, reason.Is(0))
	b.add(denied, 130, append(slices.Clip(allowed), first)...).do(notePorts(udp.src, udp.dst)...).do(noted, again)
	b.add(denied, 120, append(slices.Clip(allowed), bothPorts.Bits(highPort, highPort<<16))...).to(verdict) // from a server's port to a client's, so it is a reply
	b.add(denied, 110, allowed...).do(learn(of.MatchField(bothPorts, bothPorts)), learn(of.MatchTerm(noPorts))).to(verdict)

	b.add(denied, 85, f.is, isLaterFragment, first).do(of.Set(noPorts), noted, of.Resubmit(requests), again)
	// The source port is read only if the two addresses have a request, so that the datapath caches one verdict for a flood.
	b.add(denied, 82, isUDP(port.Bits(0, portsNoted|pairNoted))...).do(of.Set(noPorts), of.Load(1, port, pairNotedShift, 1), of.Resubmit(requests), again)
	b.add(denied, 80, isUDP(port.Bits(answers, portsNoted))...).do(of.Load(0, port, answersShift, 1)).do(notePorts(udp.dst, udp.src)...).do(noted, of.Resubmit(requests), again)
	// The tracker must not record the reply, or it would take the server for the client.
	untracked, isAnswer := of.Set(invalid.Is(1)), port.Bits(answers, 0)
	b.add(denied, 76, f.is, isLaterFragment, isAnswer).do(untracked, of.Set(port.Is(laterFragment|reversed))).to(asReply)
	b.add(denied, 75, isUDP(isAnswer)...).do(untracked).do(turn(udp)...).do(checkBothEnds...).to(verdict)
}

// ForgetRequests removes the learned flows of those that an address has sent or received.
func ForgetRequests(a netip.Addr) []of.Message {
	f := familyOf(a)
	return []of.Message{of.Delete(LearnedCookie, f.is, f.src.Addr(a)), of.Delete(LearnedCookie, f.is, f.dst.Addr(a))}
}
