package network

import (
	"cmp"
	"errors"
	"maps"
	"net/netip"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/firewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
)

var errSharedPartChanges = errors.New("the change of peers alters the tunnel's address, routes or MTU")

// applyPeers applies only these peers' part of the description, so that a node
// which joins costs the same in a cluster of any size.
func (s *session) applyPeers(set, old map[string]model.Peer) error {
	name := bridge.TunnelName(s.Config.Bridge)
	rows, err := s.ovs.Read(name)
	if err != nil {
		return err
	}
	if err := rows.Ports[name].Check(model.TunnelPort); err != nil && len(set) > 0 {
		return err
	}
	gateway, err := links.FindGateway(s.Config.Bridge)
	if err != nil {
		return err
	}
	shared, mtu, err := s.sharedNow(gateway)
	if err != nil {
		return err
	}
	if set, err = s.withOverlapping(set, old); err != nil {
		return err
	}
	tunnels, err := s.tunnelsTo(set, old)
	if err != nil {
		return err
	}
	if s.userspace() && slices.ContainsFunc(addressesOf(set), netip.Addr.Is6) {
		if needsRoutes, err := s.ovs.IgnoresIPv6Source(); err != nil || needsRoutes {
			return cmp.Or(err, errSharedPartChanges)
		}
	}
	if s.Config.MTU == 0 && tunnels.MTU != 0 && tunnels.MTU < mtu.Pod {
		return errSharedPartChanges
	}

	want := description.OfPeers(shared, tunnels, mtu)
	gone := description.Compare(want, description.OfPeers(shared, description.Tunnels{Peers: old}, mtu))
	var cookies []uint64
	for name := range old {
		cookies = append(cookies, pipeline.PeerCookie(name))
	}
	if err := s.ovs.ReplaceFlows(cookies, want.Flows); err != nil {
		return err
	}
	if len(want.Firewall.Elements)+len(gone.Firewall.Elements.Remove) > 0 {
		err = firewall.UpdatePeers(s.Config.Bridge, want.Firewall.Elements, gone.Firewall.Elements.Remove)
	}
	return errors.Join(err, each(gone.Routes.Remove, gateway.DeleteRoute), each(want.Routes, gateway.SetRoute))
}

// sharedNow reads from the gateway what the last repair worked out.
func (s *session) sharedNow(gateway links.Gateway) (shared model.Network, mtu description.MTU, err error) {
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
func (s *session) tunnelsTo(set, old map[string]model.Peer) (description.Tunnels, error) {
	text, err := s.store.ConfigText()
	if err != nil {
		return description.Tunnels{}, err
	}
	uplinks, err := links.ReadUplinks(append(addressesOf(set), addressesOf(old)...), nil)
	if err != nil {
		return description.Tunnels{}, err
	}
	record, sound := state.DecodeConfig(text)
	t := description.TunnelsOf(set, uplinks, record.NodeAddress, record.TunnelSources)
	wasSelf := slices.ContainsFunc(addressesOf(old), func(a netip.Addr) bool { return a == record.NodeAddress })
	if !sound || wasSelf || len(t.Peers) < len(set) || !slices.Equal(t.Remembered, record.TunnelSources) {
		return t, errSharedPartChanges
	}
	return t, nil
}

// withOverlapping adds the peers that share an address or subnet with an old one,
// as a replaced node does with its successor. They share that flow or route too,
// and must not lose it with the old one.
func (s *session) withOverlapping(set, old map[string]model.Peer) (map[string]model.Peer, error) {
	if len(old) == 0 {
		return set, nil
	}
	freed := subnetsOf(old)
	for _, p := range old {
		freed = append(freed, model.Host(p.Address))
	}
	index := model.NewPrefixSet(freed)
	peers, _, err := s.peers()
	maps.DeleteFunc(peers, func(_ string, p model.Peer) bool {
		return !slices.ContainsFunc(append(slices.Clip(p.Subnets), model.Host(p.Address)), func(q netip.Prefix) bool {
			_, shares := index.Overlapping(q)
			return shares
		})
	})
	if err == nil {
		maps.Copy(peers, set)
	}
	return peers, err
}
