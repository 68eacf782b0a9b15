package pipeline

import (
	"math/bits"
	"net/netip"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	of "github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
)

// A clause is the place and match of one flow of a conjunction. Zero fields match anything.
type clause struct {
	table          uint8
	priority       uint16
	subject, peer  uint32
	namespace      uint32
	unknown        unknownPeer
	block          netip.Prefix
	port, portMask uint32
}

// An unknownPeer is a way to be a pod but no endpoint.
type unknownPeer uint8

const (
	inListedNamespace unknownPeer = iota + 1
	onOtherNode                   // at an address that no endpoint has
)

func (c clause) match() (terms []of.Term) {
	switch c.unknown {
	case inListedNamespace:
		return []of.Term{inNamespace(c.namespace), peer.Under(model.MaxIdentity, 0)}
	case onOtherNode:
		return []of.Term{podKey.Is(0), outPort.Is(model.TunnelPort)}
	}
	if c.namespace != 0 {
		terms = append(terms, inNamespace(c.namespace))
	}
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
	inListed := unknownPeer(0)
	if r.Action == model.DenyUndescribed {
		inListed, peers = inListedNamespace, append(peers, clause{table: at.table, priority: at.priority, peer: model.Unlisted})
		if r.Direction == model.Egress {
			peers = append(peers, clause{table: at.table, priority: at.priority, unknown: onOtherNode})
		}
	}
	for _, key := range r.Namespaces {
		peers = append(peers, clause{table: at.table, priority: at.priority, namespace: key, unknown: inListed})
	}
	for _, block := range r.Blocks {
		peers = append(peers, clause{table: at.table, priority: at.priority, block: block})
	}
	if len(r.Ports) == 0 {
		return [][]clause{subjects, peers}
	}

	// A later fragment is of no use without the first, which has the port.
	if r.Action == model.Accept || r.Action == model.Pass {
		ports = append(ports, clause{table: at.table, priority: at.priority, port: laterFragment, portMask: laterFragment})
	}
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
