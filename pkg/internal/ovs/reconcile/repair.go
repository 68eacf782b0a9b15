package reconcile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/firewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/site"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
)

// A repair runs under the table lock. If it is cut short, the table still asks for one.
type repair struct {
	node
	table  *state.Table
	locked bool

	found     []description.Difference
	isNew     bool            // the node showed no sign of an earlier set-up
	recreated map[string]bool // the ports that it has removed, to add them anew
	restarted bool            // the bridge, for want of its gateway interface
	errs      []error         // that have not stopped it
}

// maxPasses bounds the readings of the node. Changing the bridge's rows changes
// its links and may empty its flow table, so the node is read again after that.
const maxPasses = 5

var errStateLost = errors.New("the state folder was removed during a repair")

// A refused is the reason why a config must not be applied to this node.
type refused struct{ error }

func (r refused) Unwrap() error { return r.error }

// repairSite falls back on the config that the bridge has, if the newer one is refused. So running pods still get their repair.
func repairSite(s node, table *state.Table, locked bool) (Repaired, error) {
	inForce, err := s.InForce()
	if err == nil {
		inForce, err = prepareMigration(inForce, table)
	}
	if err != nil {
		return Repaired{}, err
	}
	by := func(config *site.Site) (Repaired, error) {
		r := repair{node: node{config, s.cluster}, table: table, locked: locked, recreated: map[string]bool{}}
		err := r.apply()
		return Repaired{config.Network, table.Repairs(), r.found, r.isNew}, err
	}
	done, err := by(inForce)
	if _, ok := errors.AsType[refused](err); ok {
		text, _ := s.OVS.ConfigText()
		if applied, ok := s.Stored(text); ok && applied.Fingerprint != inForce.Fingerprint {
			done, _ = by(applied) // the refusal comes first, and the next inspection shows what is left
		}
	}
	return done, err
}

func (r *repair) apply() error {
	if err := cmp.Or(r.CheckDatapath(), r.checkEncryption()); err != nil {
		return refused{err}
	}
	if err := r.OVS.Sync(); err != nil {
		return err
	}
	var first snapshot
	for pass := 1; ; pass++ {
		v, err := r.takeSnapshot(r.table, forRepair)
		if err != nil {
			return err
		}
		// Calls in a new state folder would not be in the snapshot, and would look like strays.
		if r.locked && !r.Store.Intact() {
			return errStateLost
		}
		if pass == 1 {
			if needed, err := r.begin(v); !needed {
				return err
			}
			first = v
			defer r.markDepartures(v)()
		}
		if r.removeStrayRules(v) && pass < maxPasses {
			continue
		}
		r.note(r.raiseEncryption(v))
		r.applyFirewall(v)
		if changed, err := r.applyRows(v, pass < maxPasses); err != nil {
			return err
		} else if !changed {
			return r.finish(first, v)
		}
	}
}

func (r *repair) note(err error) {
	if err != nil && !slices.ContainsFunc(r.errs, func(seen error) bool { return seen.Error() == err.Error() }) {
		r.errs = append(r.errs, err)
	}
}

// begin reports whether there is anything to do, and it may be done.
func (r *repair) begin(v snapshot) (needed bool, err error) {
	// A veth that belongs to no pod is not ours to delete: its address would be handed out while its pod still claims it.
	repairable := slices.DeleteFunc(slices.Clone(v.Differences), func(d description.Difference) bool { return d.Stray && d.Kind == description.KindLink })
	if len(repairable) == 0 && v.flowsErr == nil && r.table.RepairedFor(r.Fingerprint) {
		return false, nil
	}
	if err := r.refusal(v); err != nil {
		return false, refused{err}
	}
	r.found, r.isNew = repairable, !v.hadPodsBefore() && len(v.members) == 0
	r.note(r.table.AskForRepair())
	// Before any port is removed, since that may hold the only copy of a record, without which an IPAM plugin's lease could never be freed.
	for _, m := range v.members {
		if _, sound := state.Decode(m.id, v.texts[m.id]); m.vanished() && m.recorded && !sound && r.Config.IPAM != "" {
			r.note(r.Store.WritePod(m.id, state.Encode(m.id, m.pod)))
		}
	}
	return true, nil
}

// markDepartures is for pods whose departure was never noted, or was noted in a lost
// folder. One mark keeps any flush from counting until the repair has removed them all.
func (r *repair) markDepartures(v snapshot) (unmark func()) {
	if slices.ContainsFunc(v.members, member.vanished) {
		return r.Store.LeaveFlush()
	}
	if !r.table.Sound() && v.hadPodsBefore() {
		r.Store.NoteDeparture()
	}
	return func() {}
}

// hadPodsBefore reports whether the node shows any sign of an earlier set-up.
func (v snapshot) hadPodsBefore() bool {
	return len(v.rows.Settings) > 0 || len(v.have.Firewall.Chains) > 0
}

// finish restores the traffic first, which needs no free disk, and goes on past any failure.
func (r *repair) finish(first, v snapshot) error {
	r.note(r.applyKernel(v))
	r.note(r.renewTimeouts(first, v))
	flowsErr := r.applyFlows(v)
	if r.note(flowsErr); flowsErr == nil && v.PolicyFirewall.Differs && len(v.want.PolicyFirewall.Chains) == 0 {
		r.note(firewall.ReplacePolicies(r.Config.Bridge, firewall.Table{}))
	}
	if flowsErr == nil {
		r.note(lower(r.wireGuard(), v.WireGuard))
	}
	r.note(each(v.TunnelRoutes.Set, r.OVS.SetTunnelRoute))
	r.note(r.applyLeases(first, v))
	r.note(r.applyRecords(v))
	r.note(r.cluster.Save(r.Store))
	r.note(r.checkTunnel(v))
	if len(r.errs) > 0 {
		return errors.Join(r.errs...)
	}
	return r.table.Repaired(r.Fingerprint)
}

func (r *repair) checkTunnel(v snapshot) error {
	name := bridge.TunnelName(r.Config.Bridge)
	if i := slices.IndexFunc(v.Ports.Set, func(p bridge.Port) bool { return p.Name == name }); i >= 0 {
		if err := v.rows.Ports[name].Check(v.Ports.Set[i].Number); err != nil {
			return fmt.Errorf("there is no tunnel to other nodes: %w; if another tunnel has UDP port %d, set vxlanPort on every node", err, r.Config.VXLANPort)
		}
	}
	return nil
}
