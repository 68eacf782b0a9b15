package description

import (
	"net/netip"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/firewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/hostfirewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
)

// OfShared returns the part that every pod needs, whatever the peers.
func OfShared(network Network, shared model.Network, mtu MTU) Node {
	n := Node{
		Settings: []bridge.Settings{{
			Name: shared.Bridge, Network: network.Name, Revision: Revision, Datapath: network.Config.Datapath,
			FailMode:  "secure", // or a restart would leave a learning switch, with no isolation
			Protocols: []string{"OpenFlow10", "OpenFlow13", "OpenFlow14", "OpenFlow15"},
			MAC:       model.GatewayMAC.String(), NoInBand: true, NoQoS: true,
		}},
		Ports:    []bridge.Port{{Name: shared.Bridge, Type: "internal", Number: bridge.LocalPort, MTU: mtu.Gateway}},
		Flows:    pipeline.Shared(shared),
		Links:    []links.Link{{Name: shared.Bridge, MAC: model.GatewayMAC, MTU: mtu.Gateway, Up: true}},
		Sysctls:  Sysctls(shared),
		Firewall: firewall.Of(shared),
	}
	for i, g := range shared.Gateways {
		if i == 0 || g.Addr != shared.Gateways[i-1].Addr {
			n.Addresses = append(n.Addresses, links.Address{Prefix: netip.PrefixFrom(g.Addr, g.Subnet.Bits()), Ours: true})
		}
		if i == 0 || g.Addr.Is4() != shared.Gateways[i-1].Addr.Is4() {
			n.Neighbours = append(n.Neighbours, links.NextHop(g.Addr))
		}
		n.Routes = append(n.Routes, route(g.Subnet, g, mtu))
	}
	n.Flows = distinct(n.Flows, flows.key)
	return n
}

func route(subnet netip.Prefix, from model.Gateway, mtu MTU) links.Route {
	r := links.Route{Dst: subnet, Via: links.NextHop(from.Addr).Addr, Source: from.Addr}
	if mtu.Pod != mtu.Gateway {
		r.MTU = mtu.Pod
	}
	return r
}

// Sysctls returns the node's settings that the gateways need.
func Sysctls(shared model.Network) (all []links.Sysctl) {
	const loose = "2"
	set := func(path, value string) { all = append(all, links.Sysctl{Path: path, Value: value}) }
	if slices.ContainsFunc(shared.Gateways, func(g model.Gateway) bool { return g.Addr.Is4() }) {
		set("net/ipv4/ip_forward", "1")
		set("net/ipv4/conf/"+shared.Bridge+"/forwarding", "1")
		set("net/ipv4/conf/"+shared.Bridge+"/drop_unicast_in_l2_multicast", "1") // see model.HeldMAC
		if !shared.Masquerade {
			set("net/ipv4/conf/"+shared.Bridge+"/rp_filter", loose) // replies from other nodes' own addresses arrive through the bridge
		}
	}
	if shared.Encryption != model.Unencrypted {
		set("net/ipv4/conf/"+model.WireGuardName(shared.Bridge)+"/rp_filter", loose) // the main table leads to peers by the uplink
	}
	if slices.ContainsFunc(shared.Gateways, func(g model.Gateway) bool { return g.Addr.Is6() }) {
		set("net/ipv6/conf/all/forwarding", "1")
		set("net/ipv6/conf/"+shared.Bridge+"/disable_ipv6", "0")
		set("net/ipv6/conf/"+shared.Bridge+"/forwarding", "1")
		set("net/ipv6/conf/"+shared.Bridge+"/proxy_ndp", "1")
	}
	return all
}

// besideOthers returns the part that depends on what else the node has.
func (in Inputs) besideOthers(shared model.Network) (sysctls []links.Sysctl, openings []hostfirewall.Opening) {
	if slices.ContainsFunc(shared.Gateways, func(g model.Gateway) bool { return g.Addr.Is6() }) {
		for _, link := range in.LinksToRouters {
			sysctls = append(sysctls, links.KeepRouter(link))
		}
	}
	for _, c := range in.DroppingChains {
		if in.Config.AllowForwarding && slices.ContainsFunc(shared.Gateways, func(g model.Gateway) bool { return c.Carries(g.Addr.Is6()) }) {
			openings = append(openings, hostfirewall.Open(c, shared.Masquerade))
		}
	}
	return sysctls, openings
}

// Conntrack is the node's own time-outs in seconds, or zeros.
type Conntrack struct{ UDP, UDPStream, TCPEstablished int }

// timeouts makes the userspace tracker remember a connection for as long as the
// node does, whose translation its replies need. By itself it forgets UDP in 30 s.
func (c Conntrack) timeouts() (all []bridge.Timeouts) {
	const linuxUDPStream, linuxTCPEstablished = 180, 5 * 24 * 60 * 60 // the longest that Linux has had as its default
	udp := max(linuxUDPStream, c.UDP, c.UDPStream)
	for _, zone := range pipeline.Zones {
		all = append(all, bridge.Timeouts{Zone: zone, Seconds: map[string]int{
			"udp_first": udp, "udp_single": udp, "udp_multiple": udp, "tcp_established": max(linuxTCPEstablished, c.TCPEstablished),
		}})
	}
	return all
}
