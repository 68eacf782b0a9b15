package network

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/firewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
)

// repairLimit is the longest that anything holds the table lock.
const repairLimit = time.Minute

// An Outcome is what came of looking after the node once.
type Outcome struct {
	Repaired []description.Difference
	Left     []description.Difference // that are still there
	// PeersLost is true while the peers that were set with [Network.UpdatePeers] need setting again.
	PeersLost bool
	// Err is nil if all running pods have their traffic, and nothing stopped the repair.
	Err error

	flows int // that the node should have
}

// Repair makes the node as described, and the bridge if there is none. While all is well it holds up no call.
func (n *Network) Repair(ctx context.Context) Outcome { return n.repairBeyond(ctx, nil) }

// repairBeyond makes no repair if the only differences are the given ones.
func (n *Network) repairBeyond(ctx context.Context, known []description.Difference) Outcome {
	ctx, cancel := context.WithTimeout(ctx, repairLimit)
	defer cancel()
	found, err := n.inspect(ctx, forInspection)
	if errors.Is(err, bridge.ErrDown) || errors.Is(err, bridge.ErrHung) {
		return Outcome{Err: err}
	}
	var o Outcome
	if err != nil || found.wantsRepair || (len(found.Differences) > 0 && !slices.Equal(found.Differences, known)) {
		var done repairResult
		if done, o.Err = n.repairUnlessDone(ctx, found.repairs); o.Err == nil || done.found != nil {
			found, err = n.inspect(ctx, forInspection)
		}
		if o.Err = cmp.Or(o.Err, err); err == nil {
			left := map[string]bool{}
			for _, d := range found.Differences {
				left[d.Name] = true
			}
			o.Repaired = slices.DeleteFunc(done.found, func(d description.Difference) bool { return left[d.Name] })
		}
	}
	o.Left, o.PeersLost, o.flows = found.Differences, found.peersLost, found.flows
	if harmful := found.Harmful(); o.Err == nil && len(harmful) > 0 {
		o.Err = fmt.Errorf("repair has left this: %s", description.Summary(harmful))
	}
	return o
}

type repairResult struct {
	inForce description.Network
	repairs uint64 // the table's count of them now
	found   []description.Difference
}

// repairUnlessDone is for one who saw a fault when the table counted that many
// repairs. Of a hundred ADDs that find the same fault, the first repairs it and
// the others see that it has.
func (n *Network) repairUnlessDone(ctx context.Context, seen uint64) (repairResult, error) {
	ctx, cancel := context.WithTimeout(ctx, repairLimit)
	defer cancel()
	s := n.open(ctx) // with locks of its own, so that the caller's pod counts as busy
	defer s.close()
	for {
		if err := s.ovs.CheckRunning(); err != nil {
			return repairResult{}, err
		}
		table, _, lockErr := s.store.LockTable(ctx)
		if lockErr != nil && ctx.Err() != nil {
			return repairResult{}, fmt.Errorf("waiting for another repair of the bridge: %w", lockErr)
		} else if lockErr != nil {
			table, _ = s.store.PeekTable() // no ADD can lock it either, and running pods still need their traffic
		}
		if table.Repairs() != seen && table.RepairedFor(s.Fingerprint) {
			return repairResult{inForce: s.Network, repairs: table.Repairs()}, nil
		}
		if err := s.reservations.LockRepair(ctx); err != nil {
			return repairResult{}, err
		}
		s.giveUpIfHung()
		r := repair{session: s, table: table, locked: lockErr == nil, recreated: map[string]bool{}}
		err := r.run()
		if lockErr != nil || s.store.Intact() || ctx.Err() != nil {
			return repairResult{s.Network, table.Repairs(), r.found}, cmp.Or(lockErr, s.explain(err))
		}
		s.reservations.Close() // the state folder was lost meanwhile, and its successor's lock comes first
	}
}

// A repair runs under the table lock. If it is cut short, the table still asks for one.
type repair struct {
	*session
	table  *state.Table
	locked bool

	found     []description.Difference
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

// run falls back on the config that the bridge has, if the newer one is refused. So running pods still get their repair.
func (r *repair) run() error {
	err := r.apply()
	if _, ok := errors.AsType[refused](err); !ok {
		return err
	}
	if rows, _ := r.ovs.Read(r.Config.Bridge); len(rows.Settings) > 0 {
		if record, applied, ok := r.storedConfig([]string{rows.Settings[0].Config}); ok && applied.Identity() != r.Identity() {
			r.Network, r.fallback = applied, &record
			_ = r.apply() // the refusal comes first, and the next inspection shows what is left
		}
	}
	return err
}

func (r *repair) apply() error {
	if err := r.checkDatapath(); err != nil {
		return refused{err}
	}
	if err := r.ovs.Sync(); err != nil {
		return err
	}
	var first snapshot
	for pass := 1; ; pass++ {
		v, err := r.takeSnapshot(r.table, forRepair)
		if err != nil {
			return err
		}
		// Calls in a new state folder would not be in the snapshot, and would look like strays.
		if r.locked && !r.store.Intact() {
			return errStateLost
		}
		if pass == 1 {
			if needed, err := r.begin(v); !needed {
				return err
			}
			first = v
			defer r.markDepartures(v)()
		}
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
	r.found = repairable
	r.note(r.table.AskForRepair())
	// Before any port is removed, since that may hold the only copy of a record, without which an IPAM plugin's lease could never be freed.
	for _, m := range v.members {
		if _, sound := state.Decode(m.id, v.texts[m.id]); m.vanished() && m.recorded && !sound && r.Config.IPAM != "" {
			r.note(r.store.WritePod(m.id, state.Encode(m.id, m.pod)))
		}
	}
	return true, nil
}

// markDepartures is for pods whose departure was never noted, or was noted in a lost
// folder. One mark keeps any flush from counting until the repair has removed them all.
func (r *repair) markDepartures(v snapshot) (unmark func()) {
	if i := slices.IndexFunc(v.members, member.vanished); i >= 0 {
		_, unmark = r.store.MarkLeaving(v.members[i].id, false)
		return unmark
	}
	if !r.table.Sound() && v.hadPodsBefore() {
		r.store.NoteDeparture()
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
	flowsErr := r.applyFlows(v)
	if r.note(flowsErr); flowsErr == nil && v.PolicyFirewall.Differs && len(v.want.PolicyFirewall.Chains) == 0 {
		r.note(firewall.ReplacePolicies(r.Config.Bridge, firewall.Table{}))
	}
	r.note(each(v.TunnelRoutes.Set, r.ovs.SetTunnelRoute))
	r.note(r.applyLeases(first, v))
	r.note(r.applyRecords(v))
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
