package reconcile

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/cluster"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/site"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
	"github.com/sluice-cni/sluice/pkg/internal/sys/pause"
)

// An Inspection is how the node differs from its description.
type Inspection struct {
	HasBridge   bool
	Pods        int // that are running
	Differences []description.Difference
	// DatapathErr is the one among those that leaves no pod a network, and that no repair ends.
	DatapathErr error
	// Advice is what may be wrong with the config on this node, though all is as described.
	Advice     []string
	Hints      []string // on what would make it faster
	Policies   PolicyStatus
	Encryption EncryptionStatus

	flows       int // that the node should have
	peers       int
	wantsRepair bool
	repairs     uint64 // the table's count of them
}

// Harmful returns the differences by which a running pod may lose traffic or isolation.
func (i Inspection) Harmful() []description.Difference {
	return slices.DeleteFunc(slices.Clone(i.Differences), func(d description.Difference) bool { return d.Minor })
}

// Inspect compares the node with what the network's own config describes, whichever is in force. It takes no lock and writes nothing.
func Inspect(ctx context.Context, n *site.Network) (Inspection, error) {
	return reconciler{n, &cluster.Copy{}}.inspect(ctx, (*site.Site).AsCalled)
}

// asInForce leaves a site as [site.Site.InForce] returns it.
func asInForce(s *site.Site) *site.Site { return s }

// inspect reads the node while calls go on. So it counts only what two readings
// in a row agree on, and nothing of a pod that came or went, or of policies that changed, meanwhile.
func (r reconciler) inspect(ctx context.Context, by func(*site.Site) *site.Site) (Inspection, error) {
	first, err := r.inspectOnce(ctx, by)
	if err != nil || len(first.Differences) == 0 {
		return first, err
	}
	second, err := r.inspectOnce(ctx, by)
	seen := map[string]bool{}
	for _, d := range first.Differences {
		seen[d.Name] = true
	}
	second.Differences = slices.DeleteFunc(second.Differences, func(d description.Difference) bool { return !seen[d.Name] })
	return second, err
}

// glance wants a repair if the bridge has no flows, as after each start of the switch. Pods have
// no traffic then, and two readings of the node would only put the repair off.
func (r reconciler) glance(ctx context.Context) (Inspection, error) {
	s := r.network.Open(ctx).Within(ctx)
	defer s.Close()
	if err := s.OVS.CheckRunning(); err != nil {
		return Inspection{}, err
	}
	table, tableErr := s.Store.PeekTable()
	shared, err := s.OVS.Flows(pipeline.SharedCookie)
	if s.OVS.GaveUp() {
		return Inspection{}, s.OVS.Explain(err)
	}
	bare := err == nil && len(shared) == 0 || errors.Is(err, bridge.ErrDown) // the switch answers a moment before it has the bridge
	return Inspection{wantsRepair: tableErr == nil && bare, repairs: table.Repairs()}, nil
}

// repairPatience is how long an inspection waits for a repair or change of policies, whose half-done work it would report.
const repairPatience = 5 * time.Second

func (r reconciler) inspectOnce(ctx context.Context, by func(*site.Site) *site.Site) (Inspection, error) {
	s := node{r.network.Open(ctx).Within(ctx), r.cluster}
	defer s.Close()
	if err := s.OVS.CheckRunning(); err != nil {
		return Inspection{}, err
	}
	policies := s.Store.PoliciesStamp()
	before, err := s.tableAfterRepair()
	if err != nil {
		return Inspection{}, err
	}
	inForce, err := s.InForce()
	if err != nil {
		return Inspection{}, s.OVS.Explain(err)
	}
	s = node{by(inForce), r.cluster}
	v, err := s.takeSnapshot(before, forInspection)
	if err != nil {
		return Inspection{}, s.OVS.Explain(err)
	}
	after, err := s.Store.PeekTable()
	if err != nil {
		return Inspection{}, err
	}
	changed, policiesChanged := after.Changed(before), s.Store.PoliciesStamp() != policies
	i := Inspection{
		HasBridge: len(v.rows.Settings) > 0, wantsRepair: !after.RepairedFor(s.Fingerprint), repairs: before.Repairs(), peers: len(v.inputs.Peers),
		Policies: s.policyStatus(v), Encryption: s.encryptionStatus(v), flows: len(v.want.Flows),
		Differences: slices.DeleteFunc(v.Differences, func(d description.Difference) bool {
			return (d.Policy && policiesChanged) || (d.Pod != 0 && (changed[d.Pod] || s.Store.IsBusy(d.Pod)))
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

func (s node) tableAfterRepair() (*state.Table, error) {
	for giveUp := time.Now().Add(repairPatience); ; pause.For(s.Ctx, 10*time.Millisecond) {
		table, err := s.Store.PeekTable()
		underWay := (table.WantsRepair() && s.Store.TableIsLocked()) || s.Reservations.RepairIsLocked()
		if err != nil || !underWay || time.Now().After(giveUp) || s.Ctx.Err() != nil {
			return table, err
		}
	}
}

// A View is one reading of the node, for those who explain it.
type View struct {
	Inputs description.Inputs
	Have   description.Node
	Inspection
}

// Read returns one, by the site's config.
func Read(on *site.Site) (View, error) {
	table, err := on.Store.PeekTable()
	if err != nil {
		return View{}, err
	}
	s := node{on, &cluster.Copy{}}
	v, err := s.takeSnapshot(table, forInspection)
	return View{v.inputs, v.have, Inspection{Differences: v.Differences, Policies: s.policyStatus(v)}}, s.OVS.Explain(err)
}
