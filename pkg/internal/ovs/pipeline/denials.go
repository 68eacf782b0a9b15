package pipeline

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	of "github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
)

// For each kind of packet that it denies the switch learns a flow, which then counts them. The agent
// lists those flows. No packet goes to the agent, and no flow depends on a client's port, so a flood
// costs no more than it would with no log. The switch bounds the flows of a cookie, and each sender has its own.
const (
	noteDenial = 150 // put the protocol and the server's port in a register
	notePort   = 151
	learnIt    = 152 // by the sender's cookie
	// Denials is the table of those flows. Its one flow of our own counts what they leave out.
	Denials = 253
)

// denialLife is how long a flow stays with no packet, in seconds. It bridges a restart of the agent.
const denialLife = 60

// sharedCookies is how many the senders share that are no pod of this node, or whose source is false.
const sharedCookies = 16

// deny drops and notes a packet that no policy has judged.
func (b *builder) deny(d Drop) {
	b.do(of.Set(port.Is(0)), of.Set(reason.Is(uint64(d))), of.Resubmit(noteDenial)).drop(d)
}

func (b *builder) addDenials(n model.Network) {
	if !n.LogDrops {
		return
	}
	b.add(Denials, 0, isCounted.Bits(0, 1))
	for _, f := range families {
		b.add(noteDenial, 100, f.is, f.dst.In(f.multicast)) // as every IPv6 stack sends when it starts
		b.add(noteDenial, 90, f.is, isLaterFragment)
		count := []of.Action{of.Load(0, port, 0, replyShift), of.Move(of.IPProto, 0, port, protocolShift, 8), of.Resubmit(notePort), of.Resubmit(learnIt), of.Resubmit(Denials)}
		b.add(noteDenial, 50, f.is, reason.Is(uint64(DropSource))).do(of.Set(cameBy.Is(0)), of.Move(of.InPort, 0, cameBy, 0, 16), of.Copy(cameBy, origin)).do(count...)
		byKey := []of.Action{of.Set(cameBy.Is(0)), of.Copy(srcPod, origin)}
		b.add(noteDenial, 40, f.is, port.Bits(isReply, 0)).do(of.Resubmit(realReceiver), of.Copy(f.register, f.dst)).do(byKey...).do(count...)
		b.add(noteDenial, 0, f.is).do(byKey...).do(count...)
		for _, t := range transports {
			b.add(notePort, 100, f.is, of.IPProto.Is(t.number), port.Bits(isReply, 0)).do(of.Copy(t.src, port))
			b.add(notePort, 0, f.is, of.IPProto.Is(t.number)).do(of.Copy(t.dst, port))
		}
		b.add(learnIt, 50, f.is, origin.Is(model.NoPod)).do(f.learnDenial(sharedCookies))
		for i := range uint64(sharedCookies) {
			b.add(learnIt, 0, f.is, origin.Under(sharedCookies-1, i)).do(f.learnDenial(i))
		}
	}
}

func (b *builder) addPodDenials(n model.Network, id model.ID, p model.Pod) {
	for _, a := range p.Addrs() {
		if f := familyOf(a); n.LogDrops {
			b.add(learnIt, 100, f.is, f.src.Addr(a), srcNamespace.Is(uint64(p.Key().Namespace))).do(f.learnDenial(uint64(id)))
		}
	}
}

func (f family) learnDenial(sender uint64) of.Action {
	specs := []of.Spec{of.MatchTerm(f.is)}
	for _, field := range []of.Field{f.src, f.dst, port, reason, cameBy, srcNamespace, srcPod, dstNamespace, dstPod} {
		specs = append(specs, of.MatchField(field, field))
	}
	return of.Learn{Cookie: cookie(denialKind, sender), Table: Denials, Priority: 1, IdleTimeout: denialLife, Limit: model.DenialsPerSender, Result: isCounted, Specs: specs}.Action()
}

// ReadDenials turns the flows of [Denials] into tallies, and the number of packets that none has counted.
func ReadDenials(flows []of.Flow) (tallies []model.Tally, leftOut uint64) {
	for _, flow := range flows {
		if !IsLearned(flow) {
			leftOut += flow.Packets
			continue
		}
		word := func(register of.Field) uint32 {
			return binary.BigEndian.Uint32(append(slices.Clip(flow.Value(register)), 0, 0, 0, 0))
		}
		party := func(in4, in6, namespace, pod of.Field) model.Party {
			addr, _ := netip.AddrFromSlice(slices.Concat(flow.Value(in4), flow.Value(in6)))
			return model.Party{Addr: addr, Key: model.Key{Namespace: word(namespace), Pod: word(pod)}}
		}
		d := model.Denial{
			From: party(v4.src, v6.src, srcNamespace, srcPod), To: party(v4.dst, v6.dst, dstNamespace, dstPod),
			Protocol: uint8(word(port) >> protocolShift), Port: uint16(word(port)),
		}
		if d.From.Port = int(word(cameBy)); word(port)&isReply != 0 {
			d.From, d.To = d.To, d.From
		}
		add := func(why Drop, audited bool) {
			d.Reason, d.Audited = why.String(), audited
			// The packet from which a flow is learned does not meet it.
			tallies = append(tallies, model.Tally{ID: d.Reason + flow.Key(), Denial: d, Packets: flow.Packets + 1, Age: flow.Age})
		}
		if why := Drop(word(reason)); slices.Contains(Drops, why) {
			add(why, false)
			continue
		}
		for _, s := range sides {
			if model.Directions(word(port)>>auditedShift)&s.direction != 0 {
				add(s.drop, true)
			}
		}
	}
	return tallies, leftOut
}
