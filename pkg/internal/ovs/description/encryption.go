package description

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/firewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wireguard"
)

// wireGuardOverhead is the most that it adds to a packet, which is over IPv6.
const wireGuardOverhead = 80

// routeMTU is where a pod leaves room for WireGuard. Its link must still take the
// packets of pods from before encryption, which the switch would drop without a word.
func routeMTU(shared model.Network, p model.Pod) int {
	switch {
	case shared.Encryption == model.Unencrypted:
		return 0
	case slices.ContainsFunc(p.Addrs(), netip.Addr.Is6):
		return max(p.Link.MTU-wireGuardOverhead, MinIPv6MTU)
	default:
		return p.Link.MTU - wireGuardOverhead
	}
}

// deviceOf takes the largest packet of any pod. One that leaves no room goes out in fragments.
func deviceOf(shared model.Network, key wireguard.PrivateKey, mtu MTU) wireguard.Device {
	return wireguard.Device{Name: model.WireGuardName(shared.Bridge), Key: key, Port: shared.WireGuardPort, MTU: max(mtu.Gateway+links.VXLANOverIPv6, MinIPv6MTU), Up: true}
}

// hasKey reports whether the device can have a peer. The kernel takes none that has the node's own key.
func (t Tunnels) hasKey(p model.Peer) bool { return !p.PublicKey.IsZero() && p.PublicKey != t.OwnKey }

// addEncryption adds the part for some peers. Those with one key share a peer of the
// device, so a node that names another's key takes nothing from that one.
func (n *Node) addEncryption(shared model.Network, t Tunnels) {
	var encrypted []model.Peer
	w, indexOf, taken := &n.WireGuard, map[model.PublicKey]int{}, map[netip.Prefix]bool{}
	for _, name := range slices.Sorted(maps.Keys(t.Peers)) {
		p := t.Peers[name]
		if !t.OtherSelf.IsValid() { // then the peer would know no address from which this node sends in that family
			p.OtherAddress = netip.Addr{}
		}
		if from := t.Sources[p.Address]; from.IsValid() && !slices.Contains(w.Addresses, from) {
			w.Addresses = append(w.Addresses, from)
		}
		encrypts := shared.Encryption == model.RequireEncryption || (shared.Encryption == model.PreferEncrypted && t.hasKey(p))
		if encrypts {
			encrypted = append(encrypted, p)
		}
		allowedIPs := slices.Clone(p.Subnets) // its pods call the node's own address from theirs, if they are not masqueraded
		for _, a := range p.Addresses() {
			if allowedIPs = append(allowedIPs, model.Host(a)); !encrypts {
				continue
			}
			w.Rules, w.Routes = append(w.Rules, wireguard.RuleFor(a)), append(w.Routes, wireguard.Route{Dst: model.Host(a), Metric: 2, Target: wireguard.Unreachable})
			if t.hasKey(p) {
				w.Routes = append(w.Routes, wireguard.Route{Dst: model.Host(a), Metric: 1, Target: wireguard.IntoDevice})
			}
		}
		if !t.hasKey(p) {
			continue
		}
		if _, known := indexOf[p.PublicKey]; !known {
			indexOf[p.PublicKey] = len(w.Peers)
			w.Peers = append(w.Peers, wireguard.Peer{Key: p.PublicKey, Endpoint: netip.AddrPortFrom(p.Address, uint16(shared.WireGuardPort)), Keepalive: wireguard.Keepalive})
		}
		peer := &w.Peers[indexOf[p.PublicKey]]
		for _, allowed := range allowedIPs {
			if !taken[allowed] {
				taken[allowed], peer.AllowedIPs = true, append(peer.AllowedIPs, allowed)
			}
		}
		slices.SortFunc(peer.AllowedIPs, netip.Prefix.Compare)
	}
	if t.OtherSelf.IsValid() && !slices.Contains(w.Addresses, t.OtherSelf) {
		w.Addresses = append(w.Addresses, t.OtherSelf)
	}
	w.Routes, w.Rules = distinct(w.Routes, encryptedRoutes.key), distinct(w.Rules, routingRules.key)
	n.Firewall.Elements = distinct(append(n.Firewall.Elements, firewall.OfEncryptedPeers(encrypted)...), elements.key)
}

// A WireGuardChange is how a [wireguard.Setup] differs.
type WireGuardChange struct {
	Devices   Change[wireguard.Device]
	Addresses Change[netip.Addr]
	Peers     Change[wireguard.Peer]
	Routes    Change[wireguard.Route]
	Rules     Change[wireguard.Rule]
}

func compareWireGuard(want, have wireguard.Setup, all *[]Difference) WireGuardChange {
	return WireGuardChange{
		Devices:   devices.compare(want.Devices, have.Devices, all),
		Addresses: deviceAddresses.compare(want.Addresses, have.Addresses, all),
		Peers:     devicePeers.compare(want.Peers, have.Peers, all),
		Routes:    encryptedRoutes.compare(want.Routes, have.Routes, all),
		Rules:     routingRules.compare(want.Rules, have.Rules, all),
	}
}

var devices = kind[wireguard.Device]{
	name:  KindWireGuard,
	key:   func(d wireguard.Device) string { return d.Name },
	about: func(d wireguard.Device) Difference { return Difference{Name: "the WireGuard device " + d.Name} },
	alterations: func(a *alterations, want, have wireguard.Device) {
		a.note(have.Foreign, "is another kind of link")
		a.note(!have.Up, "is down")
		has(a, "public key", want.Key.Public(), have.Key.Public())
		has(a, "port", want.Port, have.Port)
		has(a, "fwmark", want.Mark, have.Mark)
		a.mtu(want.MTU, have.MTU)
	},
}

var deviceAddresses = kind[netip.Addr]{
	name:  KindWireGuard,
	key:   netip.Addr.String,
	about: func(a netip.Addr) Difference { return Difference{Name: "the WireGuard device's address " + a.String()} },
}

var devicePeers = kind[wireguard.Peer]{
	name:  KindWireGuard,
	key:   func(p wireguard.Peer) string { return p.Key.String() },
	about: func(p wireguard.Peer) Difference { return Difference{Name: "the WireGuard peer " + p.Key.String()} },
	alterations: func(a *alterations, want, have wireguard.Peer) {
		has(a, "allowed IPs", fmt.Sprint(want.AllowedIPs), fmt.Sprint(have.AllowedIPs))
		has(a, "port", want.Endpoint.Port(), have.Endpoint.Port()) // the address follows the peer's own packets
		has(a, "keepalive", want.Keepalive, have.Keepalive)
		a.note(have.HasPresharedKey, "has a preshared key")
	},
}

var encryptedRoutes = kind[wireguard.Route]{
	name: KindWireGuard,
	key:  func(r wireguard.Route) string { return fmt.Sprint(r.Dst, r.Metric) },
	about: func(r wireguard.Route) Difference {
		return Difference{Name: fmt.Sprintf("the encrypted route to %s with metric %d", r.Dst, r.Metric)}
	},
	alterations: func(a *alterations, want, have wireguard.Route) { has(a, "as its target", want.Target, have.Target) },
}

var routingRules = kind[wireguard.Rule]{
	name: KindWireGuard,
	key:  func(r wireguard.Rule) string { return fmt.Sprint(r) },
	about: func(r wireguard.Rule) Difference {
		return Difference{Name: fmt.Sprintf("the %s routing rule %d, for encryption", map[bool]string{false: "IPv4", true: "IPv6"}[r.IPv6], r.Priority)}
	},
}
