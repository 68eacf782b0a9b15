// Package reconcile makes a node as it is described. It reads the node, compares that with
// the description, and applies the difference. [Inspect] stops after the comparison.
//
// The agent runs the one [Loop] that does so again and again. A change in the cluster, a restart of the
// switch, a change to the firewall and the passing of time are all events of that loop.
//
// What cannot be read is unknown, and never empty: its flows and rules stay, and the inspection says so.
package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/cluster"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/site"
)

// ErrNotSetUp is the error of those who need a bridge that has been repaired for their config.
var ErrNotSetUp = errors.New("the bridge is not set up for this config: see whether another config names the same one")

// A reconciler is a network with the cluster's inputs.
type reconciler struct {
	network *site.Network
	cluster *cluster.Copy
}

// An Outcome is what came of looking after the node once.
type Outcome struct {
	Repaired  []description.Difference
	Left      []description.Difference // that are still there
	New       bool                     // the node had nothing of the network, so that Repaired is all of it
	ForPeers  bool                     // a change of the cluster's nodes called for the repair
	PublicKey model.PublicKey          // of the WireGuard device, if that was seen
	// Err is nil if all running pods have their traffic, and nothing stopped the repair.
	Err error

	flows, peers int // that the node should have
}

// Repair makes the node as described, and the bridge if there is none. While all is well it holds up no call.
func Repair(ctx context.Context, n *site.Network) Outcome {
	return RepairWith(ctx, n, cluster.Update{})
}

// RepairWith is [Repair] with inputs that take the place of the stored ones.
func RepairWith(ctx context.Context, n *site.Network, inputs cluster.Update) Outcome {
	r := reconciler{n, &cluster.Copy{}}
	r.cluster.Apply(inputs)
	store := n.NewStore()
	_ = r.cluster.Save(store) // even if the switch is down; the repair tries again, and reports a failure
	store.Close()
	return r.repairBeyond(ctx, nil)
}

// repairBeyond makes no repair if the only differences are the given ones.
func (r reconciler) repairBeyond(ctx context.Context, known []description.Difference) Outcome {
	ctx, cancel := context.WithTimeout(ctx, site.LockLimit)
	defer cancel()
	found, err := r.glance(ctx)
	if err == nil && !found.wantsRepair {
		found, err = r.inspect(ctx, asInForce)
	}
	if errors.Is(err, bridge.ErrDown) || errors.Is(err, bridge.ErrHung) {
		return Outcome{Err: err}
	}
	var o Outcome
	if err != nil || found.wantsRepair || (len(found.Differences) > 0 && !slices.Equal(found.Differences, known)) {
		var done Repaired
		if done, o.Err = r.repairOnce(ctx, found.repairs); o.Err == nil || done.found != nil {
			found, err = r.inspect(ctx, asInForce)
		}
		if o.Err = cmp.Or(o.Err, err); err == nil {
			left := map[string]bool{}
			for _, d := range found.Differences {
				left[d.Name] = true
			}
			o.New = done.isNew
			o.Repaired = slices.DeleteFunc(done.found, func(d description.Difference) bool { return left[d.Name] })
		}
	}
	o.Left, o.PublicKey, o.flows, o.peers = found.Differences, found.Encryption.PublicKey, found.flows, found.peers
	if harmful := found.Harmful(); o.Err == nil && len(harmful) > 0 {
		o.Err = fmt.Errorf("repair has left this: %s", description.Summary(harmful))
	}
	return o
}

// Repaired is what [RepairOnce] has left.
type Repaired struct {
	InForce description.Network
	Repairs uint64 // the table's count of them
	found   []description.Difference
	isNew   bool
}

// RepairOnce is for one who saw a fault when the table counted that many
// repairs. Of a hundred ADDs that find the same fault, the first repairs it and
// the others see that it has.
func RepairOnce(ctx context.Context, n *site.Network, seen uint64) (Repaired, error) {
	return reconciler{n, &cluster.Copy{}}.repairOnce(ctx, seen)
}

func (r reconciler) repairOnce(ctx context.Context, seen uint64) (Repaired, error) {
	ctx, cancel := context.WithTimeout(ctx, site.LockLimit)
	defer cancel()
	s := r.network.Open(ctx) // with locks of its own, so that the caller's pod counts as busy
	defer s.Close()
	for {
		if err := s.OVS.CheckRunning(); err != nil {
			return Repaired{}, err
		}
		table, _, lockErr := s.Store.LockTable(ctx)
		if lockErr != nil && ctx.Err() != nil {
			return Repaired{}, fmt.Errorf("waiting for another repair of the bridge: %w", lockErr)
		} else if lockErr != nil {
			table, _ = s.Store.PeekTable() // no ADD can lock it either, and running pods still need their traffic
		}
		if table.Repairs() != seen && table.RepairedFor(s.Fingerprint) {
			return Repaired{InForce: s.Network, Repairs: table.Repairs()}, nil
		}
		if err := s.Reservations.LockRepair(ctx); err != nil {
			return Repaired{}, err
		}
		done, err := repairSite(node{s.Within(ctx), r.cluster}, table, lockErr == nil)
		if lockErr != nil || s.Store.Intact() || ctx.Err() != nil {
			return done, cmp.Or(lockErr, s.OVS.Explain(err))
		}
		s.Reservations.Close() // the state folder was lost meanwhile, and its successor's lock comes first
	}
}
