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
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
)

// An Enforcer stores a node's policies and applies them. It holds the repair lock
// and not the table lock, so no ADD or DEL waits for it. It is not safe for concurrent use.
type Enforcer struct {
	network *Network

	stored  uint64            // the version that it wrote last
	stamp   string            // of that file
	applied uint64            // the version that it last gave the switch
	effects map[uint64]uint64 // a digest of what each of those flows does, by cookie
	table   firewall.Table
}

// NewEnforcer returns one for this network.
func (n *Network) NewEnforcer() *Enforcer { return &Enforcer{network: n} }

// HasPolicies reports whether any have been stored.
func (n *Network) HasPolicies() bool { return n.store().PoliciesStamp() != "" }

// Lost reports whether what it stored has been removed or changed.
func (e *Enforcer) Lost() bool { return e.network.store().PoliciesStamp() != e.stamp }

// Enforce returns once the policies are in force, and reports whether they were not before.
// They are stored first, so after an error from Open vSwitch the next repair finishes the job.
func (e *Enforcer) Enforce(ctx context.Context, p model.Policies) (changed bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, repairLimit)
	defer cancel()
	var data []byte
	if data, p.Version = state.EncodePolicies(p); p.Version == e.applied && p.Version == e.stored && !e.Lost() {
		return false, nil
	}
	if p.Isolate() && e.applied == 0 && !e.network.config.Config.NetworkPolicy {
		e.awaitTracking(ctx)
	}
	storeErr, applyErr := e.update(ctx, p, data)
	if errors.Is(applyErr, errNotSetUp) && storeErr == nil {
		applyErr = e.network.Repair(ctx).Err
	}
	return true, cmp.Or(storeErr, applyErr)
}

// longestRoundTrip is how long a reply may take, and still get through when policies are first enforced.
const longestRoundTrip = 2 * time.Second

// awaitTracking is for a node whose pods have been running without policies. The first release tracked
// no direct connection, so the replies to what was sent under it would be taken for new connections.
func (e *Enforcer) awaitTracking(ctx context.Context) {
	store := e.network.store()
	if stored, _ := store.Policies(); stored.Enforced {
		return
	}
	if table, _ := store.PeekTable(); len(table.Leases()) > 0 {
		e.network.Repair(ctx) // the update reports whatever stops it
		pause(ctx, longestRoundTrip)
	}
}

func (e *Enforcer) update(ctx context.Context, p model.Policies, data []byte) (storeErr, applyErr error) {
	s := e.network.open(ctx)
	defer s.close()
	// Asked before the lock is taken, so that no repair waits behind a switch that hangs.
	if applyErr = bridge.PingSwitch(ctx, s.Config.OVSRunDir); applyErr == nil {
		if err := s.reservations.LockRepair(ctx); err != nil {
			return err, nil
		}
	}
	if p.Version != e.stored || e.Lost() {
		if e.stored, storeErr = 0, s.store.WritePolicies(data); storeErr == nil {
			e.stored, e.stamp = p.Version, s.store.PoliciesStamp()
		}
	}
	if applyErr != nil {
		return storeErr, applyErr
	}
	s.giveUpIfHung()
	if err := e.apply(s, p); err != nil {
		e.applied = 0
		return storeErr, s.explain(err)
	}
	s.reservations.Close()
	return storeErr, s.explain(s.ovs.Revalidate())
}

// apply sends only the flows that differ from those it sent last, if the bridge still has those.
func (e *Enforcer) apply(s *session, p model.Policies) error {
	gateway, err := links.FindGateway(s.Config.Bridge)
	if err = cmp.Or(err, s.ovs.DialFlows()); err != nil {
		return fmt.Errorf("%w: %w", errNotSetUp, err)
	}
	shared, _, err := s.sharedNow(gateway)
	if err != nil {
		return fmt.Errorf("%w: %w", errNotSetUp, err)
	}
	setUp := s.Markers(s.ovs.Start(), nil)[0]
	markers, err := s.ovs.Flows(setUp.Cookie, pipeline.PolicyMarkerCookie)
	if err != nil {
		return err
	}
	has := func(marker openflow.Flow) bool {
		return slices.ContainsFunc(markers, func(f openflow.Flow) bool { return f.Key() == marker.Key() })
	}
	if !has(setUp) {
		return errNotSetUp
	}
	removals := []openflow.Message{openflow.Delete(pipeline.PolicyMarkerCookie)}
	known := has(pipeline.PolicyMarker(e.applied))
	if !known {
		removals, e.effects = pipeline.DeletePolicy(p), nil
	}

	// The firewall comes first: it drops the packets of a pod that the flows mark and it does not know.
	want := description.OfPolicies(shared, p)
	differs := !known || description.Compare(description.Node{Firewall: want.PolicyFirewall}, description.Node{Firewall: e.table}).Firewall.Differs
	if differs && p.Isolate() {
		if err := firewall.ReplacePolicies(s.Config.Bridge, want.PolicyFirewall); err != nil {
			return err
		}
	}
	effects := make(map[uint64]uint64, len(want.Flows))
	changed := slices.DeleteFunc(want.Flows, func(f openflow.Flow) bool {
		effects[f.Cookie] = digest.Of(f.Effect())
		return !pipeline.IsMarker(f) && e.effects[f.Cookie] == effects[f.Cookie]
	})
	for cookie := range e.effects {
		if _, stays := effects[cookie]; !stays {
			removals = append(removals, openflow.Delete(cookie))
		}
	}
	e.applied, e.effects, e.table = p.Version, effects, want.PolicyFirewall
	if err := s.ovs.ChangeFlows(removals, changed); err != nil || !differs || p.Isolate() {
		return err
	}
	// A table that is to go must outlast the flows that leave packets to it.
	if err := s.ovs.Revalidate(); err != nil {
		return err
	}
	return firewall.ReplacePolicies(s.Config.Bridge, firewall.Table{})
}

// A PolicyStatus says what has become of the cluster's NetworkPolicies on this node.
type PolicyStatus struct {
	Enforced bool
	Count    int // of those that are
	Warnings []string
}

func (s *session) policyStatus(v snapshot) PolicyStatus {
	p := v.inputs.Policies
	status := PolicyStatus{Enforced: p.Enforced, Count: p.Count, Warnings: p.Warnings}
	warn := func(text string) { status.Warnings = append(status.Warnings, text) }
	switch {
	case v.policiesLost:
		warn("the policies have gone with the state folder; they stay in force until the switch restarts, and sluice-agent stores them again")
	case p.Unknown:
		warn(`every pod is closed to all but this node until sluice-agent has read the policies: look in its log, or take "networkPolicy" out of the config`)
	case p.Enforced && !s.reservations.AgentRuns():
		warn("sluice-agent is not running: changes to policies and labels do not apply, and a new pod is closed if its namespace has a policy")
	case p.Enforced && !s.Config.NetworkPolicy:
		warn(`after a reboot pods are open until sluice-agent has read the policies: set "networkPolicy": true in the sluice-ovs entry`)
	}
	return status
}

// Drops returns how many packets the bridge has dropped, by reason. A restart of the switch sets them back.
func (n *Network) Drops(ctx context.Context) (map[string]uint64, error) {
	s := n.open(ctx)
	defer s.close()
	flows, err := s.ovs.Flows(pipeline.DropCookies()...)
	if err != nil {
		return nil, err
	}
	drops := map[string]uint64{}
	for _, d := range pipeline.Drops {
		drops[d.String()] = 0
	}
	for _, f := range flows {
		drops[pipeline.DropOf(f.Cookie).String()] += f.Packets
	}
	drops[pipeline.DropEgress.String()] += firewall.CountDenied(s.Config.Bridge)
	return drops, nil
}
