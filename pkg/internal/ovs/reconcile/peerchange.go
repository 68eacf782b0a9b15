package reconcile

import (
	"cmp"
	"errors"
	"maps"
	"net/netip"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/cluster"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/firewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wireguard"
)

// applyPeers applies only these peers' part of the description, so that a node
// which joins costs the same in a cluster of any size.
func (s node) applyPeers(gateway links.Gateway, shared model.Network, mtu description.MTU, changed, old map[string]model.Peer) error {
	set := maps.Clone(changed)
	maps.DeleteFunc(set, func(_ string, p model.Peer) bool { return !p.Address.IsValid() })
	name := bridge.TunnelName(s.Config.Bridge)
	rows, err := s.OVS.Read(name)
	if err != nil {
		return err
	}
	if rows.Ports[name].Check(model.TunnelPort) != nil && len(set) > 0 {
		return errNeedsRepair
	}
	var all cluster.Peers
	if s.hasEncryption() || len(old) > 0 {
		if all, err = s.cluster.Peers(s.Site); err != nil {
			return err
		}
	}
	if !s.hasEncryption() {
		maps.Copy(set, sharingWith(slices.Collect(maps.Values(old)), all.ByName, set))
	} else if len(sharingWith(slices.AppendSeq(slices.Collect(maps.Values(set)), maps.Values(old)), all.ByName, set)) > 0 {
		return errNeedsRepair // which gives the device's peers their shares
	}
	tunnels, err := s.tunnelsTo(set, old, all.OtherSelf)
	if err != nil {
		return err
	}
	if s.Userspace() && slices.ContainsFunc(cluster.AddressesOf(set), netip.Addr.Is6) {
		if needsRoutes, err := s.OVS.IgnoresIPv6Source(); err != nil || needsRoutes {
			return cmp.Or(err, errNeedsRepair)
		}
	}
	if s.Config.MTU == 0 && tunnels.MTU != 0 && tunnels.MTU < mtu.Pod {
		return errNeedsRepair
	}

	want := description.OfPeers(shared, tunnels, mtu)
	gone := description.Compare(want, description.OfPeers(shared, description.Tunnels{Peers: old, OwnKey: tunnels.OwnKey, OtherSelf: tunnels.OtherSelf}, mtu))
	w := gone.WireGuard // of which all peers share the addresses and the rules
	w.Rules = description.Change[wireguard.Rule]{Set: want.WireGuard.Rules}
	if err := raise(s.wireGuard(), w); err != nil {
		return err
	}
	var cookies []uint64
	for name := range old {
		cookies = append(cookies, pipeline.PeerCookie(name))
	}
	if err := s.OVS.ReplaceFlows(cookies, want.Flows); err != nil {
		return err
	}
	if len(want.Firewall.Elements)+len(gone.Firewall.Elements.Remove) > 0 {
		err = firewall.UpdatePeers(s.Config.Bridge, want.Firewall.Elements, gone.Firewall.Elements.Remove)
	}
	return errors.Join(err, each(gone.Routes.Remove, gateway.DeleteRoute), each(want.Routes, gateway.SetRoute), lower(s.wireGuard(), w))
}

// sharedNow reads from the gateway what the last repair worked out.
func (s node) sharedNow(gateway links.Gateway) (shared model.Network, mtu description.MTU, err error) {
	var addresses []links.Address
	if s.Config.IPAM != "" {
		addresses, err = gateway.Addresses()
	}
	shared = s.Shared(s.idleGateways(addresses, nil))
	mtu = description.MTU{Pod: gateway.MTU(), Gateway: gateway.MTU()}
	if err == nil && len(shared.Gateways) > 0 {
		mtu.Pod, err = gateway.PodMTU(shared.Gateways[0].Subnet.Addr().Next().Next())
	}
	return shared, mtu, err
}

// tunnelsTo fails if the change is to this node's own entry, or needs a source that is not on record.
func (s node) tunnelsTo(set, old map[string]model.Peer, otherSelf netip.Addr) (description.Tunnels, error) {
	text, err := s.Store.ConfigText()
	if err != nil {
		return description.Tunnels{}, err
	}
	uplinks, err := links.ReadUplinks(append(cluster.AddressesOf(set), cluster.AddressesOf(old)...), nil)
	if err != nil {
		return description.Tunnels{}, err
	}
	record, sound := state.DecodeConfig(text)
	t := description.TunnelsOf(set, uplinks, record.NodeAddress, record.TunnelSources)
	wasSelf := slices.ContainsFunc(cluster.AddressesOf(old), func(a netip.Addr) bool { return a == record.NodeAddress })
	if !sound || wasSelf || len(t.Peers) < len(set) || !slices.Equal(t.Remembered, record.TunnelSources) {
		return t, errNeedsRepair
	}
	if s.hasEncryption() {
		key, _ := s.wireGuard().ReadKey() // inspection reports a file that is damaged
		t.OwnKey, t.OtherSelf = key.Public(), uplinks.IfOwn(otherSelf)
	}
	return t, nil
}

// sharingWith returns those of all, but for the excepted, that have a key, address or subnet of some peers, as a
// replaced node has of its successor. They share that flow or route too, and must not lose it with the other.
func sharingWith(some []model.Peer, all, except map[string]model.Peer) map[string]model.Peer {
	keys, claimed := map[model.PublicKey]bool{}, []netip.Prefix{}
	for _, p := range some {
		keys[p.PublicKey], claimed = !p.PublicKey.IsZero(), append(claimed, p.Subnets...)
		for _, a := range p.Addresses() {
			claimed = append(claimed, model.Host(a))
		}
	}
	index, sharing := model.SetOf(claimed), map[string]model.Peer{}
	for name, p := range all {
		if _, excepted := except[name]; !excepted && (keys[p.PublicKey] || slices.ContainsFunc(p.Addresses(), index.Contains) || slices.ContainsFunc(p.Subnets, index.OverlapsPrefix)) {
			sharing[name] = p
		}
	}
	return sharing
}
