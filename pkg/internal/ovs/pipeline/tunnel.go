package pipeline

import (
	"net"
	"net/netip"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	of "github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
)

// The bridge routes by IP address, so the MACs of a packet in the tunnel are free to
// carry the sender's model.Key.
//
//	source       12:5c                  the key's Pod
//	destination  the expected receiver  the key's Namespace
//
// A sender knows another node's pod only by its address, which may have changed hands.
// If an egress rule lets the packet out for that pod's sake, the first two bytes
// hold 14 bits of that pod's key, and the other node gives it to no other pod.
const (
	keyedMAC   = 0x125c << 32
	macStart   = 0xffff << 32 // the mask of the first two bytes
	expecting  = 0x0200       // in those, the bit of a locally administered address
	expectBits = 0xfcff       // all but that and the multicast bit
)

// expectReceiver takes the receiver's key from the last lookup of an endpoint.
var expectReceiver = []of.Action{of.Move(podKey, 0, of.EthDst, 32, 16), of.Load(expecting>>8, of.EthDst, 40, 2)}

var asExpected = []of.Action{of.Set(expected.Is(0)), of.Resubmit(tenancy)}

func (b *builder) addTunnel(n model.Network) {
	b.add(toTunnel, 0).do(of.Set(of.EthSrc.Is(keyedMAC)), of.Copy(srcPod, of.EthSrc),
		of.Set(of.EthDst.MAC(make(net.HardwareAddr, 6))), of.Copy(srcNamespace, of.EthDst)).to(track)

	next := uint8(destination)
	if !n.Masquerade {
		next = fromPeer
	}
	keyed := of.EthSrc.Under(macStart, keyedMAC)
	takeKey := []of.Action{of.Copy(of.EthSrc, srcPod), of.Copy(of.EthDst, srcNamespace), of.Set(of.EthSrc.MAC(model.GatewayMAC))}
	b.add(fromTunnel, 110, keyed, of.EthDst.Bits(expecting<<32, 0)).do(takeKey...).do(of.Move(of.EthDst, 32, expected, 0, 16)).to(next)
	b.add(fromTunnel, 100, keyed).do(takeKey...).to(next)
	b.add(fromTunnel, 0).to(next)

	b.add(tenancy, 210, expected.Bits(expecting, 0), dstPod.Is(model.Anonymous)).do(asExpected...)
	b.add(tenancy, 200, expected.Bits(expecting, 0)).deny(DropOtherPod)
}

func (b *builder) addExpected(p model.Pod) {
	if p.Link.PodKey != model.Anonymous {
		b.add(tenancy, 220, outPort.Is(uint64(p.Port())), expected.Is(uint64(p.Link.PodKey)&expectBits|expecting)).do(asExpected...)
	}
}

// encrypt has the node route a packet through WireGuard if it is for a peer's own address, as the tunnel's are.
func encrypt(n model.Network) []of.Action {
	if n.Encryption < model.PreferEncrypted {
		return nil
	}
	return []of.Action{of.Load(1, of.PacketMark, model.EncryptedMarkShift, 1)}
}

// Peer returns the flows to and from another node, which keeps tenants apart in
// what it receives. The tunnel leaves from the given address if that is valid,
// and else from whichever routing picks.
func Peer(n model.Network, name string, p model.Peer, from netip.Addr) []of.Flow {
	b := builder{cookie: PeerCookie(name)}
	underlay := familyOf(p.Address)
	fromIt := []of.Term{fromPeers, underlay.tunnelSrc.Addr(p.Address)}
	if n.Encryption == model.RequireEncryption {
		fromIt = append(fromIt, of.PacketMark.Bits(model.EncryptedMark, 0))
	}
	b.add(source, 100, fromIt...).do(of.Copy(of.TunnelID, srcTenant)).to(fromTunnel)
	for _, subnet := range p.Subnets {
		f := familyOf(subnet.Addr())
		if !n.Masquerade {
			b.add(fromPeer, 100, f.is, f.src.In(subnet)).to(destination)
		}
		b.add(destination, 200, f.is, f.dst.In(subnet)).do(of.Copy(srcTenant, of.TunnelID), of.Set(underlay.tunnelDst.Addr(p.Address)))
		if from.IsValid() {
			b.do(of.Set(underlay.tunnelSrc.Addr(from)))
		}
		b.do(encrypt(n)...).do(of.Set(outPort.Is(model.TunnelPort))).to(toTunnel)
	}
	return b.flows
}
