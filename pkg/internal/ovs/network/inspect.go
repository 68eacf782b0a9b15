package network

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
)

// An Inspection is how the node differs from its description.
type Inspection struct {
	HasBridge   bool
	Pods        int // that are running
	Differences []description.Difference
	// Advice is what may be wrong with the config on this node, though all is as described.
	Advice   []string
	Hints    []string // on what would make it faster
	Policies PolicyStatus

	flows       int // that the node should have
	peersLost   bool
	wantsRepair bool
	repairs     uint64 // the table's count of them
}

// Harmful returns the differences by which a running pod may lose traffic or isolation.
func (i Inspection) Harmful() []description.Difference {
	return slices.DeleteFunc(slices.Clone(i.Differences), func(d description.Difference) bool { return d.Minor })
}

// Inspect compares the node with what this config describes. It takes no lock and writes nothing.
func (n *Network) Inspect(ctx context.Context) (Inspection, error) { return n.inspect(ctx, forStatus) }

// inspect reads the node while calls go on. So it counts only what two readings
// in a row agree on, and nothing of a pod that came or went, or of policies that changed, meanwhile.
func (n *Network) inspect(ctx context.Context, why purpose) (Inspection, error) {
	first, err := n.inspectOnce(ctx, why)
	if err != nil || len(first.Differences) == 0 {
		return first, err
	}
	second, err := n.inspectOnce(ctx, why)
	seen := map[string]bool{}
	for _, d := range first.Differences {
		seen[d.Name] = true
	}
	second.Differences = slices.DeleteFunc(second.Differences, func(d description.Difference) bool { return !seen[d.Name] })
	return second, err
}

// repairPatience is how long an inspection waits for a repair or change of policies, whose half-done work it would report.
const repairPatience = 5 * time.Second

func (n *Network) inspectOnce(ctx context.Context, why purpose) (Inspection, error) {
	s := n.open(ctx)
	defer s.close()
	s.giveUpIfHung()
	if err := s.ovs.CheckRunning(); err != nil {
		return Inspection{}, err
	}
	policies := s.store.PoliciesStamp()
	before, err := s.tableAfterRepair()
	if err != nil {
		return Inspection{}, err
	}
	v, err := s.takeSnapshot(before, why)
	if err != nil {
		return Inspection{}, s.explain(err)
	}
	after, err := s.store.PeekTable()
	if err != nil {
		return Inspection{}, err
	}
	changed, policiesChanged := after.Changed(before), s.store.PoliciesStamp() != policies
	i := Inspection{
		HasBridge: len(v.rows.Settings) > 0, wantsRepair: !after.RepairedFor(s.Fingerprint), repairs: before.Repairs(), peersLost: v.peersLost,
		Policies: s.policyStatus(v), flows: len(v.want.Flows),
		Differences: slices.DeleteFunc(v.Differences, func(d description.Difference) bool {
			return (d.Policy && policiesChanged) || (d.Pod != 0 && (changed[d.Pod] || s.store.IsBusy(d.Pod)))
		}),
	}
	for _, m := range v.members {
		if m.hasVeth {
			i.Pods++
		}
	}
	s.advise(v, &i)
	return i, nil
}

func (s *session) tableAfterRepair() (*state.Table, error) {
	for giveUp := time.Now().Add(repairPatience); ; pause(s.ctx, 10*time.Millisecond) {
		table, err := s.store.PeekTable()
		underWay := (table.WantsRepair() && s.store.TableIsLocked()) || s.reservations.RepairIsLocked()
		if err != nil || !underWay || time.Now().After(giveUp) || s.ctx.Err() != nil {
			return table, err
		}
	}
}

// advise adds what is wrong around the bridge, and is not ours to change.
func (s *session) advise(v snapshot, i *Inspection) {
	isOwn := func(subnet netip.Prefix) bool {
		return slices.ContainsFunc(v.want.Addresses, func(a links.Address) bool { return a.Prefix.Overlaps(subnet) })
	}
	for _, clash := range links.Clashes(v.routes, destinations(v.want.Routes)) {
		if clash.Shadows {
			i.Differences = append(i.Differences, description.Difference{
				Kind: description.KindRoute, Name: clash.With, Problem: fmt.Sprintf("takes traffic from the pods in %s: remove it", clash.Subnet), Stray: true,
			})
		} else if isOwn(clash.Subnet) {
			i.Advice = append(i.Advice, fmt.Sprintf("the pod subnet %v: drain the node, and give it another", clash))
		}
	}
	if v.peersLost {
		i.Advice = append(i.Advice, "the list of other nodes has gone with the state folder, so their tunnels cannot be repaired: sluice-agent restores it from Kubernetes")
	}
	s.adviseOnOffloads(v, i)
	in := v.inputs
	if fits := description.TunnelsOf(in.Peers, in.Uplinks, in.NodeAddress, nil).MTU; fits != 0 && s.Config.MTU > fits {
		i.Advice = append(i.Advice, fmt.Sprintf(`"mtu" is %d, but only %d fits the tunnel to some peer: lower it, or leave it out`, s.Config.MTU, fits))
	}
}
