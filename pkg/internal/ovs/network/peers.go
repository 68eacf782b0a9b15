package network

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// Nodes returns what [Network.UpdatePeers] has set, by name. One of them may be this node.
func (n *Network) Nodes() (map[string]model.Peer, error) { return n.store().Peers() }

// Peers is [Network.Nodes] without this node.
func (n *Network) Peers() (map[string]model.Peer, error) {
	peers, err := n.Nodes()
	maps.DeleteFunc(peers, func(_ string, p model.Peer) bool { return links.IsLocal(p.Address) })
	return peers, err
}

// CheckPeer returns the reason why a tunnel to a node could not work. It has none for this node itself.
func (n *Network) CheckPeer(p model.Peer) error {
	if links.IsLocal(p.Address) {
		return nil
	}
	err := n.config.Config.CheckPeer(p)
	gateway, _ := links.FindGateway(n.config.Config.Bridge) // without it, no route is ours
	for _, subnet := range p.Subnets {
		err = cmp.Or(err, gateway.CheckSubnet(subnet))
	}
	return err
}

// peers returns the stored peers, and the config's under names that no node can
// have. It also returns the address that either list has for this node, if any.
func (s *session) peers() (peers map[string]model.Peer, self netip.Addr, err error) {
	if peers, err = s.store.Peers(); err != nil {
		return nil, self, err
	}
	self = s.Config.NodeAddress
	for name, p := range peers {
		if s.Config.CheckPeer(p) != nil {
			if delete(peers, name); links.IsLocal(p.Address) {
				self = cmp.Or(s.Config.NodeAddress, p.Address)
			}
		}
	}
	for i, p := range s.Config.Peers {
		peers[fmt.Sprint("config/", i)] = p
	}
	return peers, self, nil
}

func subnetsOf(peers map[string]model.Peer) (subnets []netip.Prefix) {
	for _, p := range peers {
		subnets = append(subnets, p.Subnets...)
	}
	return subnets
}

func addressesOf(peers map[string]model.Peer) (addrs []netip.Addr) {
	for _, p := range peers {
		addrs = append(addrs, p.Address)
	}
	return addrs
}

// UpdatePeers adds, changes and removes peers, and touches no other's flows or
// routes. They are stored first, so after an error from Open vSwitch the next
// repair finishes the job. A peer that cannot work is left out, and named in the error.
func (n *Network) UpdatePeers(ctx context.Context, set map[string]model.Peer, remove []string) error {
	ctx, cancel := context.WithTimeout(ctx, repairLimit)
	defer cancel()
	var errs []error
	set = maps.Clone(set)
	for name, p := range set {
		if err := n.CheckPeer(p); err != nil {
			errs = append(errs, fmt.Errorf("peer %q: %w", name, err))
			delete(set, name)
			remove = append(slices.Clip(remove), name)
		}
	}
	// Asked before the table lock is taken, so that no DEL waits behind a switch that hangs.
	switchErr := bridge.PingSwitch(ctx, n.config.Config.OVSRunDir)
	storeErr, applyErr := n.storePeers(ctx, set, remove, switchErr == nil)
	if err := cmp.Or(storeErr, switchErr); err != nil {
		errs = append(errs, err)
	} else if applyErr != nil {
		if err := n.Repair(ctx).Err; err != nil {
			errs = append(errs, fmt.Errorf("%w; the repair was for this: %w", err, applyErr))
		}
	}
	return errors.Join(errs...)
}

// storePeers also applies the change, unless that takes a repair. Then it leaves the table asking for one.
func (n *Network) storePeers(ctx context.Context, set map[string]model.Peer, remove []string, apply bool) (storeErr, applyErr error) {
	s := n.open(ctx)
	defer s.close()
	table, _, err := s.store.LockTable(ctx)
	if err != nil {
		return err, nil
	}
	ready := table.RepairedFor(s.Fingerprint)
	if err := table.AskForRepair(); err != nil { // in case this process is killed half way
		return err, nil
	}
	old := map[string]model.Peer{}
	for _, name := range slices.AppendSeq(slices.Clone(remove), maps.Keys(set)) {
		p, err := s.store.Peer(name)
		if p.Address.IsValid() {
			old[name] = p
		}
		if p, ok := set[name]; ok && err == nil {
			err = s.store.WritePeer(name, p)
		} else if err == nil {
			err = s.store.RemovePeer(name)
		}
		if err != nil {
			return err, nil
		}
	}
	if !ready || !apply {
		return nil, errNotSetUp
	}
	s.giveUpIfHung()
	if err := s.applyPeers(set, old); err != nil {
		return nil, s.explain(err)
	}
	return table.CancelRepair(), nil
}
