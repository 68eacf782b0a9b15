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
	if s.hasEncryption() {
		err = s.checkOwnKeys(set, old)
	} else {
		set, err = s.withOverlapping(set, old)
	}
	if err != nil {
		return err
	}
	tunnels, err := s.tunnelsTo(set, old)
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
func (s node) tunnelsTo(set, old map[string]model.Peer) (description.Tunnels, error) {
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
		var all cluster.Peers
		all, err = s.cluster.Peers(s.Site)
		t.OwnKey, t.OtherSelf = key.Public(), uplinks.IfOwn(all.OtherSelf)
	}
	return t, err
}

// withOverlapping adds the peers that share an address or subnet with an old one,
// as a replaced node does with its successor. They share that flow or route too,
// and must not lose it with the old one.
func (s node) withOverlapping(set, old map[string]model.Peer) (map[string]model.Peer, error) {
	if len(old) == 0 {
		return set, nil
	}
	freed := cluster.SubnetsOf(old)
	for _, p := range old {
		freed = append(freed, model.Host(p.Address))
	}
	index := model.SetOf(freed)
	all, err := s.cluster.Peers(s.Site)
	peers := all.ByName
	maps.DeleteFunc(peers, func(_ string, p model.Peer) bool {
		return !index.Contains(p.Address) && !slices.ContainsFunc(p.Subnets, index.OverlapsPrefix)
	})
	if err == nil {
		maps.Copy(peers, set)
	}
	return peers, err
}
