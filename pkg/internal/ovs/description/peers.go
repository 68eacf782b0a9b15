package description

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strconv"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/firewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
)

// Tunnels are the ways to some peers.
type Tunnels struct {
	Peers     map[string]model.Peer     // but for any that is the node itself
	Self      netip.Addr                // the node's address in the list, if it is there
	OtherSelf netip.Addr                // likewise, in the other family
	OwnKey    model.PublicKey           // the node's, with encryption
	Sources   map[netip.Addr]netip.Addr // by the peer's address
	// Remembered are the sources that were routing's choice, for next time.
	Remembered []netip.Addr
	MTU        int // that fits every one of them, or 0 if that is not known
}

// TunnelsOf picks the address that each tunnel leaves from. A peer takes packets
// only from the one that it has in its list, and routing may pick any other of
// the uplink's. So it is the node's own entry in that list. Without one it is
// what routing picked at first, for as long as the link has that address.
func TunnelsOf(peers map[string]model.Peer, uplinks links.Uplinks, self netip.Addr, remembered []netip.Addr) Tunnels {
	t := Tunnels{Peers: map[string]model.Peer{}, Sources: map[netip.Addr]netip.Addr{}}
	isLocal := func(a netip.Addr) bool { return uplinks.Addrs[a] != 0 }
	names := slices.Sorted(maps.Keys(peers))
	for _, name := range names {
		if p := peers[name]; isLocal(p.Address) {
			self = cmp.Or(self, p.Address)
		} else {
			t.Peers[name] = p
		}
	}
	t.Self, t.Remembered = self, slices.DeleteFunc(slices.Clone(remembered), func(a netip.Addr) bool { return !isLocal(a) })

	for _, name := range names {
		peer := t.Peers[name].Address
		path, routed := uplinks.Paths[peer]
		if routed {
			t.MTU = min(cmp.Or(t.MTU, path.MTU), path.MTU)
		}
		earlier := slices.IndexFunc(t.Remembered, func(a netip.Addr) bool {
			return a.Is4() == peer.Is4() && uplinks.Addrs[a] == uplinks.Addrs[path.Source] && !isOnOtherSubnet(a, path)
		})
		switch {
		case !peer.IsValid():
		case isLocal(self) && self.Is4() == peer.Is4():
			t.Sources[peer] = self
		case earlier >= 0:
			t.Sources[peer] = t.Remembered[earlier]
		case path.Source.IsGlobalUnicast() && isLocal(path.Source):
			t.Sources[peer], t.Remembered = path.Source, append(t.Remembered, path.Source)
		}
	}
	return t
}

// isOnOtherSubnet is true where one link has several subnets, and routing's choice is in the peer's while a is not.
func isOnOtherSubnet(a netip.Addr, path links.Path) bool {
	return path.Subnet.Contains(path.Source) && !path.Subnet.Contains(a)
}

func (t Tunnels) ipv6Routes(uplinks links.Uplinks) (routes []bridge.TunnelRoute) {
	for _, peer := range slices.SortedFunc(maps.Keys(t.Sources), netip.Addr.Compare) {
		if path := uplinks.Paths[peer]; peer.Is6() && path.Link != "" {
			routes = append(routes, bridge.TunnelRoute{Peer: peer, Link: path.Link, Gateway: path.Gateway, Source: t.Sources[peer]})
		}
	}
	return routes
}

func tunnelPort(shared model.Network) bridge.Port {
	return bridge.Port{
		Name: bridge.TunnelName(shared.Bridge), Type: "vxlan", Requested: model.TunnelPort, Number: model.TunnelPort,
		Options: map[string]string{"remote_ip": "flow", "local_ip": "flow", "key": "flow", "csum": "true", "dst_port": strconv.Itoa(shared.VXLANPort)},
	}
}

// OfPeers returns the part for some peers, but for the tunnel's port, which they share.
func OfPeers(shared model.Network, t Tunnels, mtu MTU) (n Node) {
	addrs := map[netip.Addr]bool{}
	for _, name := range slices.Sorted(maps.Keys(t.Peers)) {
		p := t.Peers[name]
		addrs[p.Address] = true
		n.Flows = append(n.Flows, pipeline.Peer(shared, name, p, t.Sources[p.Address])...)
		for _, subnet := range p.Subnets {
			// The node has no use for a route in a family in which it has no gateway.
			if i := slices.IndexFunc(shared.Gateways, func(g model.Gateway) bool { return g.Addr.Is4() == subnet.Addr().Is4() }); i >= 0 {
				n.Routes = append(n.Routes, route(subnet.Masked(), shared.Gateways[i], mtu))
			}
		}
	}
	n.Firewall.Elements = firewall.OfPeers(shared, slices.SortedFunc(maps.Keys(addrs), netip.Addr.Compare))
	n.Flows = distinct(n.Flows, flows.key)
	if shared.Encryption != model.Unencrypted {
		n.addEncryption(shared, t)
	}
	return n
}

// WithoutUnknownPeers takes out of what a node has all that may be for peers
// which the description lacks, so that it is neither reported nor removed.
func WithoutUnknownPeers(have, want Node) Node {
	have.Flows = withoutStrays(flows, have.Flows, want.Flows, func(f openflow.Flow) bool { return pipeline.IsPeers(f.Cookie) })
	have.Ports = withoutStrays(ports, have.Ports, want.Ports, func(p bridge.Port) bool { return p.Number == model.TunnelPort })
	have.Routes = withoutStrays(routes, have.Routes, want.Routes, func(r links.Route) bool { return !r.Foreign })
	have.Firewall.Elements = withoutStrays(elements, have.Firewall.Elements, want.Firewall.Elements, firewall.Element.IsPeer)
	if h, w := &have.WireGuard, want.WireGuard; len(w.Devices) > 0 {
		h.Addresses, h.Peers = withoutStrays(deviceAddresses, h.Addresses, w.Addresses, nil), withoutStrays(devicePeers, h.Peers, w.Peers, nil)
		h.Routes, h.Rules = withoutStrays(encryptedRoutes, h.Routes, w.Routes, nil), withoutStrays(routingRules, h.Rules, w.Rules, nil)
	}
	return have
}

// withoutStrays takes out those that are picked, or with no picks all.
func withoutStrays[T Element](k kind[T], have, want []T, picks func(T) bool) []T {
	wanted := make(map[string]bool, len(want))
	for _, e := range want {
		wanted[k.key(e)] = true
	}
	return slices.DeleteFunc(slices.Clone(have), func(e T) bool { return (picks == nil || picks(e)) && !wanted[k.key(e)] })
}
