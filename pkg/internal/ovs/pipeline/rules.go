package pipeline

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"net"
	"net/netip"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	of "github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
)

// The flows that grow with the policies: one for each endpoint and each of its
// addresses, and one for each subject, peer and port that any rule has.

// isolated returns the bits of peer and subject that stand for some directions.
func isolated(d model.Directions) uint64 { return uint64(d) << bits.Len(model.MaxIdentity) }

func (b *builder) addEndpoints(p model.Policies) {
	const namespaceBits, podBits, both = 0xffffffff << 32, 0xffffffff, model.Ingress | model.Egress
	if p.Unknown {
		b.add(endpoints, 0).do(of.Set(peer.Is(isolated(both))))
	}
	for _, ns := range p.Namespaces {
		b.add(endpoints, 10, podKey.Under(namespaceBits, model.Key{Namespace: ns.Key}.Number())).do(of.Set(peer.Is(isolated(ns.Isolated))))
	}

	for _, e := range p.Endpoints {
		// What is sent to another node's pod has no namespace. Such a pod has no rules here, so it must never pass for a local one.
		directions, anonymous := both, podKey.Under(podBits, model.Anonymous)
		if e.Local {
			directions, anonymous = e.Isolated, podKey.Is(model.Key{Namespace: e.Namespace}.Number())
		}
		found := of.Set(peer.Is(isolated(directions) | uint64(e.Identity)))
		b.add(endpoints, 100, podKey.Is(e.Number())).do(found)
		for _, a := range e.Addrs {
			b.add(endpoints, 50, append(addressIn(model.Host(a)), anonymous)...).do(found, of.Set(podKey.Is(e.Number())))
		}
	}
}

// addressIn matches the address in a family's register.
func addressIn(p netip.Prefix) []of.Term {
	address, mask := p.Addr().AsSlice(), net.CIDRMask(p.Bits(), p.Addr().BitLen())
	terms := append(make([]of.Term, 0, 6), familyOf(p.Addr()).is)
	for i, word := range addressWords[4-len(address)/4:] {
		if m := binary.BigEndian.Uint32(mask[4*i:]); m != 0 {
			terms = append(terms, word.Under(uint64(m), uint64(binary.BigEndian.Uint32(address[4*i:]))))
		}
	}
	return terms
}

// The lowest priorities of rules. Those by address come first, since they need not ask for a certain receiver.
const byPod, byAddress = 1000, 20000

// rulesPerPriority keeps the flow of a subject or port that is in every rule within the size of an OpenFlow message.
const rulesPerPriority = 2000

// addRules makes each rule a conjunction. Rules share the flows of their clauses.
func (b *builder) addRules(rules []model.Rule) {
	for _, side := range []struct {
		table     uint8
		direction model.Directions
		drop      Drop
	}{{ingressRules, model.Ingress, DropIngress}, {egressRules, model.Egress, DropEgress}} {
		closed := isolated(side.direction)
		b.add(side.table, 20, subject.Under(closed|model.MaxIdentity, closed)).do(of.Set(reason.Is(uint64(DropUndescribed))))
		b.add(side.table, 10, subject.Bits(closed, 0)).do(of.Set(reason.Is(uint64(side.drop))))
	}

	priorities := uint32(1) << bits.Len(uint(len(rules)/rulesPerPriority))
	shared := map[clause]int{}
	for _, r := range rules {
		c := clause{table: ingressRules, priority: byPod + uint16(r.ID%priorities)}
		if r.Direction == model.Egress {
			c.table = egressRules
		}
		if r.ByAddress() {
			c.priority += byAddress - byPod
		}
		if b.add(c.table, c.priority, of.ConjunctionID.Is(uint64(r.ID))); c.table == egressRules && !r.ByAddress() {
			b.do(of.Resubmit(expect))
		}
		clauses := clausesOf(r, c)
		for i, alternatives := range clauses {
			action := of.Conjunction(r.ID, i, len(clauses))
			for _, c := range alternatives {
				at, there := shared[c]
				if !there {
					at, shared[c] = len(b.flows), len(b.flows)
					b.add(c.table, c.priority, c.match()...)
				}
				if f := &b.flows[at]; !there || !bytes.Equal(f.Actions[len(f.Actions)-1], action) { // ranges of ports may overlap
					f.Actions = append(f.Actions, action)
				}
			}
		}
	}
}

// A clause is the place and match of one flow of a conjunction. Zero fields match anything.
type clause struct {
	table          uint8
	priority       uint16
	subject, peer  uint32
	block          netip.Prefix
	port, portMask uint32
}

func (c clause) match() (terms []of.Term) {
	if c.block.IsValid() {
		terms = addressIn(c.block)
	}
	if c.subject != 0 {
		terms = append(terms, subject.Under(model.MaxIdentity, uint64(c.subject)))
	}
	if c.peer != 0 {
		terms = append(terms, peer.Under(model.MaxIdentity, uint64(c.peer)))
	}
	if c.portMask != 0 {
		terms = append(terms, port.Under(uint64(c.portMask), uint64(c.port)))
	}
	return terms
}

// clausesOf returns a rule's subjects, its peers and, unless it allows all, its ports.
func clausesOf(r model.Rule, at clause) [][]clause {
	var subjects, peers, ports []clause
	for _, identity := range r.Subjects {
		subjects = append(subjects, clause{table: at.table, priority: at.priority, subject: identity})
	}
	for _, identity := range r.Peers {
		peers = append(peers, clause{table: at.table, priority: at.priority, peer: identity})
	}
	for _, block := range r.Blocks {
		peers = append(peers, clause{table: at.table, priority: at.priority, block: block})
	}
	if len(r.Ports) == 0 {
		return [][]clause{subjects, peers}
	}

	// A later fragment is of no use without the first, which has the port.
	ports = append(ports, clause{table: at.table, priority: at.priority, port: laterFragment, portMask: laterFragment})
	for _, p := range r.Ports {
		c := at
		if r.Direction == model.Ingress {
			c.subject = p.Identity
		} else {
			c.peer = p.Identity
		}
		// A match takes a mask and no range, so this is split into aligned powers of two.
		for first, last := uint32(p.First), uint32(p.Last); first <= last; {
			size := uint32(1) << min(bits.TrailingZeros32(first), bits.Len32(last-first+1)-1)
			c.port, c.portMask = uint32(p.Protocol)<<protocolShift|first, (laterFragment-1)&^(size-1)
			ports, first = append(ports, c), first+size
		}
	}
	return [][]clause{subjects, peers, ports}
}
