package network

import (
	"context"
	"maps"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/ovsdb"
)

// A member is a pod that the state folder or OVSDB knows of.
type member struct {
	id       model.ID
	pod      model.Pod
	recorded bool      // pod is filled in
	port     ovsdb.Row // nil if it has none
	busy     bool      // an ADD or DEL is at work on it
	leaving  bool
	hasVeth  bool
}

// vanished is true of a pod that went without a DEL, or whose DEL was cut short.
func (m member) vanished() bool { return !m.busy && !m.hasVeth }

// wanted is true of a pod that should have flows.
func (m member) wanted() bool { return m.recorded && !m.leaving && !m.vanished() }

// known returns every pod that anything remembers, each with its port's row or nil.
func (s *session) known(table *state.Table, d database) map[model.ID]ovsdb.Row {
	known := map[model.ID]ovsdb.Row{}
	for _, id := range slices.AppendSeq(s.store.Recorded(), maps.Keys(table.Held())) {
		known[id] = nil
	}
	for _, port := range d.ports {
		if id, ok := model.ParseName(port.String("name")); ok {
			known[id] = port
		}
	}
	return known
}

// recordOf returns whichever copy of a pod's record is sound.
func (s *session) recordOf(id model.ID, port ovsdb.Row) (model.Pod, bool) {
	pod, err := s.store.ReadPod(id)
	if err != nil {
		pod, err = state.Decode(id, []byte(port.Map("external_ids")[podKey]))
	}
	return pod, err == nil
}

// takeCensus for a repair keeps the lock of each pod that has vanished, so that
// no ADD of the same attachment can begin before it is cleared away.
func (s *session) takeCensus(table *state.Table, forRepair bool) ([]member, database, error) {
	d, err := s.readDatabase()
	if err != nil {
		return nil, d, err
	}
	var members []member
	for id, port := range s.known(table, d) {
		m := member{id: id, busy: !s.store.TryLockPod(id), leaving: s.store.IsLeaving(id)}
		m.pod, m.recorded = s.recordOf(id, port)
		if m.hasVeth = !links.IsGone(id.Name()); m.hasVeth || !forRepair {
			s.store.UnlockPod(id)
		}
		members = append(members, m)
	}

	// Read again, for the port of an ADD that ended just before it could count as busy.
	if d, err = s.readDatabase(); err != nil {
		return nil, d, err
	}
	ports := s.known(table, d)
	for i, m := range members {
		members[i].port = ports[m.id]
	}
	return members, d, nil
}

// anyVanished reports whether a repair might free a slot. It tries no pod's
// lock, since whoever holds one may be a repair that is about to free it.
func (n *Network) anyVanished(ctx context.Context) bool {
	s := n.open(ctx)
	defer s.close()
	table := s.store.PeekTable()
	for id := range table.Held() {
		if links.IsGone(id.Name()) {
			return true
		}
	}
	return table.WantsRepair()
}

// checkSubnets refuses subnets under which a slot would stand for another
// address than its pod has, since two pods could then get the same one.
func (n *Network) checkSubnets(members []member) error {
	for _, m := range members {
		if !m.wanted() || !m.hasVeth {
			continue
		}
		for _, now := range n.addressesOf(m.pod.Slot) {
			for _, had := range m.pod.Addresses {
				if now.Gateway.Is4() == had.Gateway.Is4() && (now.Prefix.Addr() != had.Prefix.Addr() || m.pod.Slot >= n.slots()) {
					return cni.BadKey("subnets", "has changed under running pods, such as the one at %s: change it back, or drain the node first", had.Prefix.Addr())
				}
			}
		}
	}
	return nil
}
