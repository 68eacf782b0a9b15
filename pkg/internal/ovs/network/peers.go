package network

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
)

// Peers returns the peers that [Network.UpdatePeers] has set, by name.
func (n *Network) Peers() (map[string]model.Peer, error) {
	return state.Open(n.config.StateDir, n.config.Bridge).Peers()
}

// allPeers adds the config's own, under names that no node can have.
func (n *Network) allPeers() (map[string]model.Peer, error) {
	peers, err := n.Peers()
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(peers, func(_ string, p model.Peer) bool { return n.config.CheckPeer(p) != nil })
	for i, p := range n.config.Peers {
		peers[fmt.Sprint("config/", i)] = p
	}
	return peers, nil
}

// UpdatePeers adds, changes and removes peers, and touches no other's flows or
// routes. They are stored first, so after an error from Open vSwitch the next
// repair finishes the job. A peer that cannot work is left out, and named in the error.
func (n *Network) UpdatePeers(ctx context.Context, set map[string]model.Peer, remove []string) error {
	var refused []error
	set = maps.Clone(set)
	for name, p := range set {
		if err := n.config.CheckPeer(p); err != nil {
			refused = append(refused, fmt.Errorf("peer %q: %w", name, err))
			delete(set, name)
			remove = append(slices.Clip(remove), name)
		}
	}
	applied, err := n.storePeers(ctx, set, remove)
	if err == nil && !applied {
		_, err = n.Repair(ctx)
	}
	return errors.Join(append(refused, err)...)
}

// storePeers also applies the change, if the bridge is ready for it.
func (n *Network) storePeers(ctx context.Context, set map[string]model.Peer, remove []string) (applied bool, err error) {
	s := n.open(ctx)
	defer s.close()
	table, _, err := s.store.LockTable(ctx)
	if err != nil {
		return false, err
	}
	ready := table.RepairedFor(n.fingerprint)
	if err := table.AskForRepair(); err != nil { // in case we are killed half way
		return false, err
	}

	old := map[string]model.Peer{}
	for _, name := range slices.AppendSeq(slices.Clone(remove), maps.Keys(set)) {
		if p, ok := s.store.Peer(name); ok {
			old[name] = p
		}
		if p, ok := set[name]; ok {
			err = s.store.WritePeer(name, p)
		} else {
			err = s.store.RemovePeer(name)
		}
		if err != nil {
			return false, err
		}
	}
	// With an IPAM plugin the gateways are known only from a census.
	if !ready || n.config.IPAM != "" || s.applyPeers(set, old) != nil {
		return false, nil
	}
	return true, table.CancelRepair()
}

func (s *session) applyPeers(set, old map[string]model.Peer) error {
	if err := errors.Join(s.dialDB(), s.dialFlows()); err != nil {
		return err
	}
	if err := s.checkTunnel(len(set) > 0); err != nil {
		return err
	}
	set, err := s.withHeirs(set, old)
	if err != nil {
		return err
	}

	var changes []openflow.Message
	var stale, fresh []netip.Prefix
	for name, p := range old {
		changes, stale = append(changes, openflow.Delete(pipeline.PeerCookie(name))), append(stale, p.Subnets...)
	}
	for name, p := range set {
		changes, fresh = append(changes, additions(pipeline.Peer(name, p))...), append(fresh, p.Subnets...)
	}
	if err := s.flows.Apply(changes...); err != nil {
		return err
	}
	gateway, err := links.FindGateway(s.config.Bridge)
	if err != nil {
		return err
	}
	stale = slices.DeleteFunc(stale, func(p netip.Prefix) bool { return slices.Contains(fresh, p) })
	return errors.Join(gateway.DeleteRoutes(stale), gateway.AddRoutes(gatewaysOf(s.addressesOf(0)), fresh))
}

// withHeirs adds the peers that share an address or subnet with an old one, as
// a replaced node does with its successor. They share that flow or route too.
func (s *session) withHeirs(set, old map[string]model.Peer) (map[string]model.Peer, error) {
	if len(old) == 0 {
		return set, nil
	}
	peers, err := s.allPeers()
	maps.DeleteFunc(peers, func(name string, p model.Peer) bool {
		for _, o := range old {
			if o.Address == p.Address || ovsconfig.Overlap(o.Subnets, p.Subnets) {
				return false
			}
		}
		_, changed := set[name]
		return !changed
	})
	return peers, err
}
