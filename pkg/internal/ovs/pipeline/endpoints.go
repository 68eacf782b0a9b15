package pipeline

import (
	"encoding/binary"
	"math/bits"
	"net"
	"net/netip"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	of "github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
)

// isolated returns the bits of peer and subject that stand for some directions.
func isolated(d model.Directions) uint64 { return uint64(d) << bits.Len(model.MaxIdentity) }

// undescribed are the identities of pods that are no endpoint.
var undescribed = []uint64{0, model.Unlisted}

func inNamespace(key uint32) of.Term {
	return podKey.Under(0xffffffff<<32, model.Key{Namespace: key}.Number())
}

func (b *builder) addEndpoints(p model.Policies) {
	const podBits, both = 0xffffffff, model.Ingress | model.Egress
	if p.Unknown {
		b.add(endpoints, 0).do(of.Set(peer.Is(isolated(both))))
	} else if p.ClusterWide != 0 {
		b.add(endpoints, 5, inNamespace(0)) // no pod, or one of another node that has only its address to go by
		b.add(endpoints, 0).do(of.Set(peer.Is(isolated(p.ClusterWide) | model.Unlisted)))
	}
	for _, a := range p.Gateways {
		b.add(endpoints, 40, append(addressIn(model.Host(a)), podKey.Is(0))...).do(of.Set(podKey.Is(model.NoPod)))
	}
	for _, ns := range p.Namespaces {
		b.add(endpoints, 10, inNamespace(ns.Key)).do(of.Set(peer.Is(isolated(ns.Isolated))))
	}

	for _, e := range p.Endpoints {
		// What is sent to another node's pod has no namespace. Such a pod has no rules here, so it must never pass for a local one.
		directions, anonymous := both, podKey.Under(podBits, model.Anonymous)
		if e.Local {
			directions, anonymous = e.Judged(), podKey.Is(model.Key{Namespace: e.Namespace}.Number())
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
