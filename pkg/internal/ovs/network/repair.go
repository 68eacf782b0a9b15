package network

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/firewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/ovsdb"
)

// Repair makes the bridge, or whatever of it is missing, and reports whether
// there was anything to do. While all is well it holds up no call.
func (n *Network) Repair(ctx context.Context) (repaired bool, err error) {
	s := n.open(ctx)
	table := s.store.PeekTable()
	whole := s.inspect(table, nil) == nil
	s.close()
	if whole {
		return false, nil
	}
	repairs, err := n.repairAfter(ctx, table.Repairs(), nil)
	return err == nil && repairs != table.Repairs(), err
}

// repairAfter is for one who saw a fault when the table counted that many
// repairs, and returns the count now. Of a hundred ADDs that find the same
// fault, the first repairs it and the others see that it has.
func (n *Network) repairAfter(ctx context.Context, seen uint64, addresses []model.Address) (uint64, error) {
	s := n.open(ctx) // with locks of its own, so that the caller's pod counts as busy
	defer s.close()
	if err := s.dialDB(); err != nil {
		return 0, err
	}
	table, _, err := s.store.LockTable(ctx)
	if err != nil {
		return 0, err
	}
	if (table.Repairs() == seen || !table.RepairedFor(n.fingerprint)) && s.inspect(table, addresses) != nil {
		s.hangUp()
		err = s.repair(table)
	}
	return table.Repairs(), err
}

// repair runs under the table's lock. If it is cut short, the table still asks for one.
func (s *session) repair(table *state.Table) error {
	if err := s.probe(); err != nil {
		return err
	}
	members, d, err := s.takeCensus(table, true)
	if err != nil {
		return err
	}
	hasPods := slices.ContainsFunc(members, func(m member) bool { return m.hasVeth })
	p, err := s.makePlan(members)
	if err := cmp.Or(err, s.checkOwnership(d, hasPods), s.checkSubnets(members)); err != nil {
		return err
	}
	if !table.Sound() && d.bridge != nil {
		s.store.NoteDeparture() // the time of the last one may have been lost with the table
	}
	for _, step := range []func() error{
		table.AskForRepair,
		func() error { return firewall.Apply(s.config, p.subnets()) },
		func() error { return s.restoreRecords(p) },
		func() error { return s.restorePorts(d, p) },
		s.restoreListeners,
		s.outlastLinkNews,
		func() error { return s.restoreLeases(table, p) },
		func() error { return s.restoreGateway(p) },
		func() error { return links.RestoreRedirects(s.name, p.containers()) },
		func() error { return s.restoreFlows(p) },
		func() error { return s.forgetVanished(p) },
		func() error { return s.checkTunnel(len(p.peers) > 0) },
		func() error { return table.Repaired(s.fingerprint) },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// restoreRecords comes before any port is deleted, since a port may hold the only
// copy of a record, without which an IPAM plugin's lease could never be freed.
func (s *session) restoreRecords(p plan) error {
	for _, m := range p.members {
		if _, err := s.store.ReadPod(m.id); err != nil && m.recorded {
			if err := s.store.WritePod(m.id, m.pod); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *session) restorePorts(d database, p plan) error {
	var firstPeer netip.Addr
	if len(p.peers) > 0 {
		firstPeer = p.peers[slices.Min(slices.Collect(maps.Keys(p.peers)))].Address
	}
	ops := s.bridgeOps(d, cmp.Or(s.config.MTU, links.TunnelMTU(firstPeer)), len(p.peers) > 0)
	var contended [][]ovsdb.Op
	for _, m := range p.members {
		switch missing := m.port == nil && m.wanted() && m.hasVeth; {
		case m.vanished() && m.port != nil:
			ops = append(ops, s.deletePort(m.port.UUID("_uuid")))
		case missing && m.busy:
			contended = append(contended, s.insertPod(m.id, m.pod))
		case missing:
			ops = append(ops, s.insertPod(m.id, m.pod)...)
		}
	}
	if _, err := s.db.Transact(ops...); err != nil {
		return err
	}
	for _, ops := range contended { // its own ADD may get there first
		if _, err := s.db.Transact(ops...); err != nil && !ovsdb.IsRefused(err) {
			return err
		}
	}
	if err := s.sync(); err != nil {
		return err
	}
	return s.dialFlows()
}

func (s *session) restoreLeases(table *state.Table, p plan) error {
	before, held := table.Held(), map[model.ID]int{}
	for _, m := range p.members {
		switch slot, leased := before[m.id]; {
		case m.vanished():
		case m.recorded:
			held[m.id] = m.pod.Slot
		case leased:
			held[m.id] = slot
		}
	}
	return table.Rebuild(s.slots(), held)
}

func (s *session) restoreGateway(p plan) error {
	gateway, err := links.FindGateway(s.config.Bridge)
	if err != nil {
		return err
	}
	return gateway.Configure(s.ctx, p.gateways, p.remote())
}

// restoreFlows replaces the whole table at once, so that pods which still had
// their flows lose no packet.
func (s *session) restoreFlows(p plan) error {
	changes := append([]openflow.Message{openflow.DeleteAll()}, additions(s.flowsOf(p))...)
	if err := s.flows.Apply(changes...); err != nil {
		return err
	}
	if !slices.ContainsFunc(p.members, func(m member) bool { return m.hasVeth || m.port != nil }) {
		return nil // no pod has sent anything to be cached
	}
	return s.settle(s.seal(nil))
}

// forgetVanished keeps the record of a pod whose IPAM plugin would not free its
// address, so that the next repair tries again.
func (s *session) forgetVanished(p plan) error {
	for _, m := range p.members {
		if !m.vanished() {
			continue
		}
		s.store.NoteDeparture()
		if m.recorded && s.ipam.release(s.ctx, m.pod) != nil {
			continue
		}
		if err := s.store.RemovePod(m.id); err != nil {
			return err
		}
	}
	return nil
}
