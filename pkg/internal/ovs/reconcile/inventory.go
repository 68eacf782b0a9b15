package reconcile

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/site"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
)

// A member is a pod that the state folder, OVSDB or the kernel knows of.
type member struct {
	id       model.ID
	pod      model.Pod
	recorded bool // pod is filled in, and its slot is its own
	busy     bool // an ADD or DEL is at work on it
	leaving  bool
	hasVeth  bool
}

// vanished is true of a pod that went without a DEL, or whose DEL was cut short.
func (m member) vanished() bool { return !m.busy && !m.hasVeth }

// wanted is true of a pod that should have flows.
func (m member) wanted() bool { return m.recorded && !m.leaving && !m.vanished() }

// An inventory is the pods of a bridge, and where they were found.
type inventory struct {
	members []member // in order of ID
	table   *state.Table
	texts   map[model.ID]string // the state folder's records
	rows    bridge.Rows
	links   map[string]links.Link
}

// takeInventory looks at each pod's lock before it reads OVSDB and the links.
// So of a pod that does not count as busy, it sees all that its ADD has made.
func (s node) takeInventory(table *state.Table) (inv inventory, err error) {
	inv.table = table
	if inv.texts, err = s.Store.PodTexts(); err != nil {
		return inv, err
	}
	members := map[model.ID]member{}
	meet := func(id model.ID) {
		if _, met := members[id]; !met {
			members[id] = member{id: id, busy: s.Store.IsBusy(id), leaving: s.Store.IsLeaving(id)}
		}
	}
	for _, id := range slices.AppendSeq(slices.Collect(maps.Keys(inv.texts)), maps.Values(table.Leases())) {
		meet(id)
	}
	if inv.rows, err = s.OVS.Read(); err != nil {
		return inv, err
	}
	for _, port := range inv.rows.Ports {
		if id, ok := model.ParseName(port.Name); ok && (!port.Elsewhere || port.Bridge == s.Config.Bridge) {
			meet(id)
		}
	}
	var names []string
	for id := range members {
		names = append(names, id.Name())
	}
	if inv.links, err = links.Read(s.Config.Bridge, names); err != nil {
		return inv, err
	}
	// A veth's MAC tells the pod's address, and so its bridge, even if both its records are lost.
	for name, link := range inv.links {
		_, hasPort := inv.rows.Ports[name]
		if id, ok := model.ParseName(name); ok && !hasPort {
			if _, ours := s.slotOfVeth(link); ours {
				meet(id)
			}
		}
	}

	for _, id := range slices.Sorted(maps.Keys(members)) {
		m := members[id]
		veth, hasVeth := inv.links[id.Name()]
		m.pod, m.recorded = state.DecodeEither(id, inv.texts[id], inv.rows.Ports[id.Name()].Record)
		if m.hasVeth = hasVeth; m.pod.Link.MTU == 0 { // the oldest records have none
			m.pod.Link.MTU = veth.MTU
		}
		inv.members = append(inv.members, m)
	}
	inv.settleSlots()
	return inv, nil
}

// ErrOtherNetwork is the error for a bridge that serves another CNI network than the caller's.
var ErrOtherNetwork = errors.New("the bridge has another network's pods")

// Pods returns every pod that the state folder, OVSDB or the kernel knows of.
func Pods(s *site.Site) (ids []model.ID, err error) {
	table, err := s.Store.PeekTable()
	if err != nil {
		return nil, err
	}
	inv, err := node{Site: s}.takeInventory(table)
	if owner := inv.owner(); err == nil && owner != "" && owner != s.Name {
		return nil, ErrOtherNetwork
	}
	err = cmp.Or(err, checkRevision(inv.rows))
	for _, m := range inv.members {
		ids = append(ids, m.id)
	}
	return ids, s.OVS.Explain(err)
}

func (s node) slotOfVeth(veth links.Link) (int, bool) {
	addr, _ := model.AddrOfVeth(veth.MAC)
	return s.Subnets().SlotOf(addr)
}

// settleSlots leaves a slot to one pod, where a lost or outdated state folder has
// led two to it. The one with the port comes first, and then the table's holder.
func (inv *inventory) settleSlots() {
	rank := func(m member) (rank int) {
		if inv.table.Holder(m.pod.Slot) == m.id {
			rank++
		}
		if inv.rows.Ports[m.id.Name()].Number == m.pod.Port() {
			rank += 2
		}
		return rank
	}
	holders := map[int]*member{}
	for i := range inv.members {
		m := &inv.members[i]
		if !m.wanted() {
			continue
		}
		if other := holders[m.pod.Slot]; other != nil && rank(*other) >= rank(*m) {
			m.recorded = false
			continue
		} else if other != nil {
			other.recorded = false
		}
		holders[m.pod.Slot] = m
	}
}

// reservedSlots returns the slots of pods that get no flows, but may still have their address.
func (s node) reservedSlots(inv inventory) map[int]model.ID {
	reserved := map[int]model.ID{}
	for _, m := range inv.members {
		if m.wanted() || m.vanished() {
			continue
		}
		if slot, ok := s.slotOfVeth(inv.links[m.id.Name()]); ok {
			reserved[slot] = m.id
		} else if m.recorded {
			reserved[m.pod.Slot] = m.id
		}
	}
	for slot, id := range inv.table.Leases() {
		if m := inv.member(id); m.busy || (m.hasVeth && !m.wanted()) {
			reserved[slot] = id
		}
	}
	return reserved
}

// member returns the zero member for a pod that nothing knows of.
func (inv inventory) member(id model.ID) member {
	if i, found := slices.BinarySearchFunc(inv.members, id, func(m member, id model.ID) int { return cmp.Compare(m.id, id) }); found {
		return inv.members[i]
	}
	return member{}
}

// memberNamed is member for the name of a veth or port.
func (inv inventory) memberNamed(name string) member {
	if id, ok := model.ParseName(name); ok {
		return inv.member(id)
	}
	return member{}
}

func (inv inventory) hasPods() bool {
	return slices.ContainsFunc(inv.members, func(m member) bool { return m.hasVeth })
}

// owner returns the CNI network that the bridge serves, if it is ours.
func (inv inventory) owner() string {
	if len(inv.rows.Settings) == 0 {
		return ""
	}
	return inv.rows.Settings[0].Network
}

// ports returns those that are ours to keep or remove. Others may add ports of their own, which get no packets.
func (inv inventory) ports(bridgeName string) (ports []bridge.Port) {
	for _, name := range slices.Sorted(maps.Keys(inv.rows.Ports)) {
		p := inv.rows.Ports[name]
		named := strings.HasPrefix(name, model.VethPrefix) || strings.HasPrefix(name, bridge.TunnelPrefix)
		if name == bridgeName || name == bridge.TunnelName(bridgeName) || (named && !p.Elsewhere) || inv.memberNamed(name).id != 0 {
			ports = append(ports, p)
		}
	}
	return ports
}
