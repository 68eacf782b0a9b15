// Package pipeline says which flows a bridge has. This file is the table in
// docs/ovs.md, stage by stage.
//
// The bridge routes by IP address and never floods. Pods and the node each see
// a single neighbour, so no pod's ARP or neighbour discovery reaches another.
package pipeline

import (
	"net/netip"
	"slices"

	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	of "github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
)

// Revision counts changes to these flows, or to anything else that repair sets
// up. A new one makes the first ADD after an upgrade bring the node up to date.
const Revision = 1

// The tables. A packet that matches nothing in one is dropped.
const (
	source      = 0  // is the sender who it says it is?
	arp         = 5  // answer for the gateway
	fromPod     = 10 // what pods may not send
	fromGateway = 20 // whose packet is the node passing on?
	destination = 30 // which port, and whose?
	policy      = 40 // may the two tenants talk?
	service     = 50 // remember and look up connections that the node translated
	reply       = 60 // send their replies back through the node
	seal        = 250
)

// The registers.
const (
	srcTenant = of.Reg0
	dstTenant = of.Reg1
	outPort   = of.Reg2
	relayed   = of.Reg3 // 1 if the node is passing on a local pod's packet
)

// Base returns the flows that depend on no pod or peer.
func Base(c *ovsconfig.Config, gateways []model.Gateway) []of.Flow {
	b := builder{cookie: cookie(baseKind, 0)}
	send := of.OutputTo(outPort)
	fromNode := of.InPort.Is(of.PortLocal)

	b.add(source, 100, fromNode).to(fromGateway)

	b.add(fromPod, 0).to(destination)
	b.add(fromPod, 100, v4.is, v4.dst.In(netip.MustParsePrefix("127.0.0.0/8"))) // portmap makes these routable
	b.add(fromPod, 100, v4.icmp(icmpRedirect)...)
	for kind := routerSolicitation; kind <= icmp6Redirect; kind++ {
		b.add(fromPod, 100, v6.icmp(kind)...)
	}

	b.add(fromGateway, 0).to(destination)
	b.add(fromGateway, 400, v4.icmp(icmpRedirect)...)
	b.add(fromGateway, 400, v6.icmp(icmp6Redirect)...)

	for _, f := range families {
		b.add(fromPod, 100, f.is, f.dst.Addr(f.hairpin)).do(of.Copy(f.src, f.dst)).do(toNode...)

		b.add(destination, 50, of.InPort.Is(TunnelPort), f.is) // a node is no way out for other nodes' pods
		b.add(destination, 20, f.is, f.dst.In(f.multicast))
		b.add(destination, 10, f.udp(c.VXLANPort)...) // masqueraded, it would pass for a peer's tunnel packet
		b.add(destination, 0, f.is).do(toNode...)

		if c.Datapath == ovsconfig.Userspace && len(c.Tenants) > 0 {
			// That conntrack sends an expired fragment on with any other packet, to any tenant.
			b.add(service, 300, f.is, isFragment).do(send)
		}
		b.add(service, 200, f.is, relayed.Is(1)).do(of.Commit(zone, 1), send)
		b.add(service, 0, f.is).do(of.Track(zone, reply))

		// The client now uses the same ports to reach the backend directly.
		b.add(reply, 100, f.is, of.CTState.Bits(of.CTTracked, of.CTReply|of.CTRelated), of.CTMark.Is(1)).do(of.Commit(zone, 0), send)
	}
	b.add(service, 100, fromNode).do(send)
	b.add(reply, 100, of.CTState.Bits(of.CTTracked|of.CTReply, 0), of.CTMark.Is(1)).do(toNode...)
	b.add(reply, 0).do(send)

	strangers := c.ClusterCIDRs
	for _, g := range gateways {
		f := familyOf(g.Addr)
		if g.Addr.Is4() {
			b.add(arp, 100, isARP, of.ARPOp.Is(1), of.ARPDstIP.Addr(g.Addr)).do(answerARP(g.Addr)...)
		} else {
			b.add(fromPod, 200, append(v6.icmp(neighbourSolicitation), of.NDTarget.Addr(g.Addr))...).do(of.Output(of.PortLocal))
		}
		b.add(fromGateway, 150, f.is, f.src.Addr(g.Addr)).to(destination)
		b.add(destination, 400, f.is, f.dst.Addr(g.Addr)).do(toNode...)
		// No pod has it. Reading the address keeps the cached drop from covering its neighbours.
		b.add(destination, 100, f.is, f.dst.In(g.Subnet)).do(of.Copy(f.dst, dstTenant))
		strangers = append(strangers[:len(strangers):len(strangers)], g.Subnet)
	}

	b.add(policy, 100, srcTenant.Is(ovsconfig.GlobalTenant)).to(service)
	if len(c.Tenants) > 0 {
		b.add(policy, 90, dstTenant.Is(ovsconfig.GlobalTenant)).to(service)
		for _, t := range append([]ovsconfig.Tenant{{ID: ovsconfig.UnlistedTenant}}, c.Tenants...) {
			b.add(policy, 80, srcTenant.Is(uint64(t.ID)), dstTenant.Is(uint64(t.ID))).to(service)
		}
		for _, p := range strangers {
			f := familyOf(p.Addr())
			b.add(fromGateway, 100, f.is, f.src.In(p)).do(of.Set(srcTenant.Is(ovsconfig.StrangerTenant))).to(destination)
		}
	} else {
		b.add(policy, 0).to(service) // whatever tenant a peer names
	}
	return b.flows
}

// Flows returns the pod's flows.
func (p Pod) Flows() []of.Flow {
	b := builder{cookie: PodCookie(p.ID)}
	tenant, mac := uint64(p.Tenant), model.MAC(p.Addrs)
	itself := []of.Term{of.InPort.Is(uint64(p.Port)), of.EthSrc.MAC(mac), of.VLAN.Is(0)}
	for _, a := range p.Addrs {
		f := familyOf(a)
		b.add(source, 100, append(itself, f.is, f.src.Addr(a))...).do(of.Set(srcTenant.Is(tenant))).to(fromPod)
		if a.Is4() {
			b.add(source, 100, append(itself, isARP, of.ARPSrcIP.Addr(a), of.ARPSrcMAC.MAC(mac))...).to(arp)
		}
		// A service led the pod to itself, and it would drop a packet from its own address.
		b.add(fromGateway, 300, f.is, f.src.Addr(a), f.dst.Addr(a)).do(of.Set(f.src.Addr(f.hairpin))).to(destination)
		b.add(fromGateway, 200, f.is, f.src.Addr(a)).do(of.Set(srcTenant.Is(tenant)), of.Set(relayed.Is(1))).to(destination)
		b.add(destination, 300, f.is, f.dst.Addr(a)).
			do(of.Set(dstTenant.Is(tenant)), of.Set(outPort.Is(uint64(p.Port))), of.Set(of.EthDst.MAC(mac))).to(policy)
	}
	return b.flows
}

// Peer returns the flows to and from another node, which applies the policy to
// what it receives.
func Peer(name string, p model.Peer) []of.Flow {
	b := builder{cookie: PeerCookie(name)}
	underlay := familyOf(p.Address)
	b.add(source, 100, of.InPort.Is(TunnelPort), underlay.tunnelSrc.Addr(p.Address)).do(of.Copy(of.TunnelID, srcTenant)).to(destination)
	for _, subnet := range p.Subnets {
		f := familyOf(subnet.Addr())
		b.add(destination, 200, f.is, f.dst.In(subnet)).
			do(of.Copy(srcTenant, of.TunnelID), of.Set(underlay.tunnelDst.Addr(p.Address)), of.Set(outPort.Is(TunnelPort))).to(service)
	}
	return b.flows
}

// Seal returns a flow that no packet reaches. Repair adds it last, so one look
// for its cookie tells that the bridge is whole and set up for that fingerprint.
func Seal(fingerprint uint64) of.Flow {
	return of.Flow{Cookie: cookie(sealKind, fingerprint), Table: seal, Match: []of.Term{of.TunnelID.Is(fingerprint)}}
}

// Essential returns the base flows that a bridge has whatever its config.
func Essential() []of.Flow {
	return slices.DeleteFunc(Base(&ovsconfig.Config{}, nil), func(f of.Flow) bool { return f.Table == policy && f.Priority == 0 })
}
