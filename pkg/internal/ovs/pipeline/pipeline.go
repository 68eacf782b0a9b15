// Package pipeline says which flows a bridge has. This file and conntrack.go are
// the first table in docs/flows.md, stage by stage, and policy.go and replies.go are the second.
//
// The bridge routes by IP address and never floods. Pods and the node each see
// a single neighbour, so no pod's ARP or neighbour discovery reaches another.
package pipeline

import (
	"net"
	"net/netip"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	of "github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
)

// The tables. A packet that matches nothing in one is dropped.
const (
	source       = 0   // is the sender who it says it is?
	arp          = 5   // answer for the gateway and the subnet
	fromPod      = 10  // what pods may not send
	fromTunnel   = 15  // which pod does the other node say that it is from?
	fromGateway  = 20  // whose packet is the node passing on?
	fromPeer     = 25  // is it from a peer's pod, or from the peer itself?
	destination  = 30  // which port, and whose?
	tenancy      = 40  // is it the pod that was meant, and may the two tenants talk?
	toTunnel     = 45  // tell the other node which pod it is from
	track        = 50  // look the connection up
	known        = 55  // send on the packets of a known one
	unknown      = 65  // may the new connection be recorded?
	commit       = 70  // record a new connection
	unalias      = 80  // give the client its address back
	realReceiver = 85  // a subroutine: note the address that an alias stands for
	markers      = 250 // no packet gets here
	learned      = 251 // nor here
	requests     = 252 // see fragments.go
)

var broadcastMAC = net.HardwareAddr{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}

// Shared returns the flows that depend on no pod or peer.
func Shared(n model.Network) []of.Flow {
	b := builder{cookie: SharedCookie}

	b.add(source, 100, fromNode).do(of.Set(srcPod.Is(model.NoPod))).to(fromGateway)
	// Looking at the MAC keeps a cached drop from covering the next pod that the datapath gives this port's number.
	b.add(source, 1, of.EthSrc.MAC(broadcastMAC)).drop(DropSource)
	b.add(source, 0).deny(DropSource)

	b.add(fromPod, 0).to(destination)
	b.add(fromPod, 100, v4.is, v4.dst.In(netip.MustParsePrefix("127.0.0.0/8"))).drop(DropUnsupported) // portmap makes these routable
	b.add(fromPod, 100, v4.icmp(icmpRedirect)...).drop(DropUnsupported)
	for kind := routerSolicitation; kind <= icmp6Redirect; kind++ {
		b.add(fromPod, 100, v6.icmp(kind)...).drop(DropUnsupported)
	}

	b.add(fromGateway, 0).to(destination)
	b.add(fromGateway, 400, v4.icmp(icmpRedirect)...).drop(DropUnsupported)
	b.add(fromGateway, 400, v6.icmp(icmp6Redirect)...).drop(DropUnsupported)

	if !n.Masquerade {
		b.add(fromPeer, 0).to(destination)
	}

	for _, f := range families {
		b.add(fromPod, 100, f.is, f.dst.Addr(f.hairpin)).do(of.Copy(f.src, f.dst)).do(toNode...)

		b.add(destination, 50, fromPeers, f.is).drop(DropNoPod) // a node is no way out for other nodes' pods
		b.add(destination, 20, f.is, f.dst.In(f.multicast)).drop(DropUnsupported)
		b.add(destination, 10, f.udp(n.VXLANPort)...).drop(DropUnsupported) // masqueraded, it would pass for a peer's tunnel packet
		b.add(destination, 0, f.is).do(toNode...)
	}
	for _, g := range n.Gateways {
		b.addGateway(n, g)
	}
	b.addTenants(n)
	b.addTunnel(n)
	b.addConntrack(n)
	b.addDenials(n)
	return b.flows
}

func (b *builder) addGateway(n model.Network, g model.Gateway) {
	f := familyOf(g.Addr)
	// A pod routes even its own subnet through the gateway. A guest in a pod does not, and asks.
	if g.Addr.Is4() {
		b.add(arp, 100, isARP, of.ARPOp.Is(1), of.ARPDstIP.Addr(g.Addr)).do(answerARP...)
		b.add(arp, 50, isARP, of.ARPOp.Is(1), of.ARPDstIP.In(g.Subnet)).do(answerARP...)
	} else {
		// The kernel's datapath cannot turn a solicitation into an advertisement, so the node answers.
		b.add(fromPod, 200, append(v6.icmp(neighbourSolicitation), of.NDTarget.Addr(g.Addr))...).do(of.Output(of.PortLocal))
		// Linux names its MAC for a proxied address only if the solicitation was a multicast.
		b.add(fromPod, 110, append(v6.icmp(neighbourSolicitation), of.NDTarget.In(g.Subnet))...).
			do(of.Set(v6.dst.Addr(netip.IPv6LinkLocalAllNodes()))).do(toNode...)
	}
	b.add(fromGateway, 150, f.is, f.src.Addr(g.Addr)).to(destination)
	if !n.Masquerade {
		// From another node's own address. Our node may have translated the request, and must see the reply.
		b.add(fromPeer, 50, of.TunnelID.Is(model.GlobalTenant), f.is, f.dst.In(g.Subnet)).do(toNode...)
	}
	b.add(destination, 400, f.is, f.dst.Addr(g.Addr)).do(toNode...)
	b.addUnowned(g)
}

func (b *builder) addTenants(n model.Network) {
	b.add(tenancy, 100, srcTenant.Is(model.GlobalTenant)).to(track)
	if n.Flat {
		b.add(tenancy, 0).to(track) // whatever tenant a peer names
		return
	}
	b.add(tenancy, 90, dstTenant.Is(model.GlobalTenant)).to(track)
	for _, id := range append([]int{model.UnlistedTenant}, n.Tenants...) {
		b.add(tenancy, 80, srcTenant.Is(uint64(id)), dstTenant.Is(uint64(id))).to(track)
	}
	b.add(tenancy, 0).deny(DropTenant)
	for _, p := range slices.Concat(n.ClusterCIDRs, n.Subnets()) {
		f := familyOf(p.Addr())
		b.add(fromGateway, 100, f.is, f.src.In(p)).do(of.Set(srcTenant.Is(model.NoTenant))).to(destination)
	}
}

// Pod returns a pod's flows.
func Pod(n model.Network, id model.ID, p model.Pod, tenant int) []of.Flow {
	b := builder{cookie: PodCookie(id)}
	mac, port, key := p.MAC(), uint64(p.Port()), p.Key()
	itself := []of.Term{of.InPort.Is(port), of.EthSrc.MAC(mac), of.VLAN.Is(0)}
	sentByIt := []of.Action{of.Set(srcTenant.Is(uint64(tenant))), of.Set(srcNamespace.Is(uint64(key.Namespace))), of.Set(srcPod.Is(uint64(key.Pod)))}
	addrs := p.Addrs()
	for i, a := range addrs {
		f := familyOf(a)
		b.add(source, 100, append(itself, f.is, f.src.Addr(a))...).do(sentByIt...).do(encrypt(n)...).to(fromPod)
		if a.Is4() {
			b.add(source, 100, append(itself, isARP, of.ARPSrcIP.Addr(a), of.ARPSrcMAC.MAC(mac))...).to(arp)
			b.add(arp, 200, isARP, of.ARPSrcIP.Addr(a), of.ARPDstIP.Addr(a)) // an answer to its announcement would be a conflict
		} else if i == slices.IndexFunc(addrs, netip.Addr.Is6) {
			// A guest checks on its neighbours from its link-local address, to which nothing leads back.
			b.add(source, 110, slices.Concat(itself, v6.icmp(neighbourSolicitation), []of.Term{v6.src.In(linkLocal)})...).
				do(of.Set(v6.src.Addr(a))).to(fromPod)
		}
		// A service led the pod to itself, and it would drop a packet from its own address.
		b.add(fromGateway, 300, f.is, f.src.Addr(a), f.dst.Addr(a)).do(of.Set(f.src.Addr(f.hairpin))).to(destination)
		b.add(fromGateway, 200, f.is, f.src.Addr(a)).do(sentByIt...).do(of.Set(relayed.Is(1))).to(destination)
		b.add(destination, 300, f.is, f.dst.Addr(a)).
			do(of.Set(dstTenant.Is(uint64(tenant))), of.Set(outPort.Is(port)), of.Set(of.EthDst.MAC(mac))).
			do(of.Set(dstNamespace.Is(uint64(key.Namespace))), of.Set(dstPod.Is(uint64(key.Pod)))).to(tenancy)
	}
	if model.IsNamespaceTenant(tenant) {
		b.add(tenancy, 70, outPort.Is(port), srcTenant.Is(uint64(tenant)), srcNamespace.Is(uint64(key.Namespace))).to(track)
	}
	b.addExpected(p)
	b.addPodConntrack(n, p)
	b.addPodDenials(n, id, p)
	return b.flows
}

// Marker returns a flow that no packet reaches. Repair adds it in one bundle with
// the rest, so one look for its cookie tells that the bridge is set up for
// whatever the digest stands for.
func Marker(digest uint64) of.Flow {
	return of.Flow{Cookie: cookie(markerKind, digest), Table: markers, Match: []of.Term{of.TunnelID.Is(digest)}}
}

// IsMarker reports whether a flow is in the table that no packet reaches.
func IsMarker(f of.Flow) bool { return f.Table == markers }
