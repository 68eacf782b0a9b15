package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/firewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/hostfirewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
)

// These apply the difference between a snapshot and its description.
//
// A pod is busy while its ADD or DEL runs. An ADD may have made its port and flows
// just before they were lost, so those are put back. Nothing else of a busy pod is touched.

func (r *repair) applyFirewall(v snapshot) {
	if v.Firewall.Differs {
		r.note(firewall.Replace(firewall.Name(r.Config.Bridge), v.want.Firewall))
		if v.hasPods() && !v.have.Firewall.Masquerades(v.want.Firewall) {
			r.note(links.ForgetUnanswered(model.SetOf(destinations(v.want.Routes))))
		}
	}
	// One that is to go must outlast the flows that leave packets to it.
	if v.PolicyFirewall.Differs && len(v.want.PolicyFirewall.Chains) > 0 {
		r.note(firewall.ReplacePolicies(r.Config.Bridge, v.want.PolicyFirewall))
	}
	for _, o := range v.Openings.Set {
		r.note(o.Set(r.Config.Bridge))
	}
	for _, o := range v.Openings.Remove {
		r.note(hostfirewall.Opening{Chain: o.Chain}.Set(r.Config.Bridge))
	}
}

// applyRows changes OVSDB and the veths, waits for the switch, and reports whether it had anything to change.
func (r *repair) applyRows(v snapshot, mayChange bool) (changed bool, err error) {
	ch := r.portChanges(v)
	ch.Settings, ch.Timeouts = v.Settings.Set, v.Timeouts.Set
	if _, hasLink := v.links[r.Config.Bridge]; !hasLink && len(v.rows.Settings) > 0 && !r.restarted {
		ch.Restart, ch.Settings, r.restarted = true, v.want.Settings, true
	}
	if !v.Listeners.Empty() {
		ch.Listeners = v.want.Listeners
	}
	veths := slices.DeleteFunc(slices.Clone(v.Links.Set), func(l links.Link) bool { return l.Name == r.Config.Bridge || v.memberNamed(l.Name).busy })
	if !mayChange || (ch.Empty() && len(veths) == 0) {
		return false, nil
	}
	for _, veth := range veths {
		r.note(veth.Fix())
	}
	// As in an ADD, a new port must get nothing that was cached for a pod which has left.
	if len(ch.Ports)+len(ch.Contended) > 0 && len(v.have.Flows) > 0 && !v.rows.Waits && !r.Store.Departures().Flushed && r.OVS.DialFlows() == nil {
		r.note(r.OVS.Revalidate())
	}
	if err := r.OVS.Apply(v.rows, ch); err != nil {
		return false, err
	}
	// The switch takes one more pass for a link that has changed, and in it removes the bandwidth plugin's ingress qdisc.
	return true, r.OVS.Sync()
}

func (r *repair) portChanges(v snapshot) (ch bridge.Change) {
	for _, p := range v.Ports.Remove {
		if !v.memberNamed(p.Name).busy {
			ch.Remove = append(ch.Remove, p)
		}
	}
	for _, want := range v.Ports.Set {
		have, there := v.rows.Ports[want.Name]
		switch busy := v.memberNamed(want.Name).busy; {
		case !there && busy:
			ch.Contended = append(ch.Contended, want)
		case busy:
		case there && (have.Elsewhere || have.SameRow(want)):
			// A port whose row is right may still be broken, and the switch opens it anew only if it is removed first.
			if !r.recreated[have.Name] {
				r.recreated[have.Name], ch.Remove = true, append(ch.Remove, have)
			}
		default:
			ch.Ports = append(ch.Ports, want)
		}
	}
	return ch
}

// renewTimeouts is for a switch that has just started, which the lack of its marker shows, or has just been given time-outs.
func (r *repair) renewTimeouts(first, v snapshot) error {
	if len(v.want.Timeouts) == 0 || (first.Timeouts.Empty() && !slices.ContainsFunc(v.Flows.Set, pipeline.IsMarker)) {
		return nil
	}
	return r.OVS.RenewTimeouts(v.rows, v.want.Timeouts)
}

// applyKernel sets up the gateway, and the bandwidth limits that the switch has removed.
func (r *repair) applyKernel(v snapshot) error {
	if v.gateway == (links.Gateway{}) {
		return fmt.Errorf("the switch has not made the gateway interface %s: look in the log of ovs-vswitchd", r.Config.Bridge)
	}
	var errs []error
	for _, l := range v.Links.Set {
		if l.Name == r.Config.Bridge {
			errs = append(errs, l.Fix())
		}
	}
	for _, l := range v.SoftLinks.Set {
		// A pod that is out of reach must not keep others from starting. Inspection goes on naming it.
		if err := l.Set(); l.NetNS == "" {
			errs = append(errs, err)
		}
	}
	links.SetPodMTUs(slices.DeleteFunc(slices.Clone(v.PodMTUs.Set), func(m links.PodMTU) bool { return v.memberNamed(m.Veth).busy }))
	// Changing the link or an address may take routes and neighbours along.
	routes, neighbours := v.Routes.Set, v.Neighbours.Set
	ipv6WasOff := slices.ContainsFunc(v.Sysctls.Set, func(s links.Sysctl) bool { return strings.HasSuffix(s.Path, "/disable_ipv6") })
	if len(errs) > 0 || !v.Addresses.Empty() || ipv6WasOff || len(v.Routes.Remove) > 0 {
		routes, neighbours = v.want.Routes, v.want.Neighbours
	}
	addAddress := func(a links.Address) error { return v.gateway.AddAddress(r.Ctx, a) }
	errs = append(errs, each(v.Sysctls.Set, links.Sysctl.Set), each(v.Addresses.Set, addAddress))
	if len(v.Addresses.Remove) > 0 {
		errs = append(errs, each(v.Addresses.Remove, v.gateway.DeleteAddress), each(v.want.Addresses, addAddress))
	}
	return errors.Join(append(errs,
		each(v.Neighbours.Remove, v.gateway.DeleteNeighbour), each(neighbours, v.gateway.SetNeighbour),
		each(v.Routes.Remove, v.gateway.DeleteRoute), each(routes, v.gateway.SetRoute),
		each(v.Redirects.Set, links.Redirect.Set))...)
}

// each goes on past a failure, and returns the first.
func each[T description.Element](all []T, apply func(T) error) (first error) {
	for _, one := range all {
		first = cmp.Or(first, apply(one))
	}
	return first
}

// applyFlows writes anew, in one bundle, all the flows of each cookie under which anything differs.
func (r *repair) applyFlows(v snapshot) error {
	if v.flowsErr != nil {
		return v.flowsErr
	}
	cookies := map[uint64]bool{}
	for _, f := range slices.Concat(v.Flows.Set, v.Flows.Was, v.Flows.Remove) {
		cookies[f.Cookie] = true
	}
	if len(cookies) == 0 {
		return nil
	}
	// An ADD under way may have sent its flows since the snapshot, by the config from before.
	for _, m := range v.members {
		if m.busy {
			cookies[pipeline.PodCookie(m.id)] = true
		}
	}
	if cookies[pipeline.DropIngress.Cookie()] && len(v.have.Flows) > 0 && v.inputs.Policies.Isolate() {
		r.note(r.purgeBeforeFirstPolicies())
	}
	flows := slices.DeleteFunc(slices.Clone(v.want.Flows), func(f openflow.Flow) bool { return !cookies[f.Cookie] })
	if err := r.OVS.ReplaceFlows(slices.Sorted(maps.Keys(cookies)), flows); err != nil {
		return err
	}
	if len(v.members) == 0 || !slices.ContainsFunc(v.members, func(m member) bool { return m.hasVeth || !m.busy }) {
		return nil // no pod has sent anything to be cached
	}
	return r.OVS.Revalidate()
}

func (r *repair) applyLeases(first, v snapshot) error {
	leases, size := map[int]model.ID{}, r.Subnets().Slots()
	for _, l := range v.want.Leases {
		leases[l.Slot], size = l.Pod, max(size, l.Slot+1)
	}
	// Under other subnets, a slot that was never used may stand for an address that was.
	mayBeUsed := len(first.Addresses.Remove) > 0 || (!r.table.Sound() && first.hadPodsBefore()) || (!r.table.IsFor(r.Fingerprint) && !r.Store.Departures().Last.IsZero())
	if r.table.Size() < size || (mayBeUsed && !r.table.IsFor(r.Fingerprint)) {
		return r.table.Rebuild(size, leases, mayBeUsed)
	}
	var err error
	for _, l := range v.Leases.Remove {
		err = cmp.Or(err, r.table.Free(l.Slot))
	}
	for _, l := range v.Leases.Set {
		err = cmp.Or(err, r.table.Take(l.Slot, l.Pod))
	}
	return err
}

// releaseLimit is how long an IPAM plugin that hangs may hold up the calls that wait for the table lock.
const releaseLimit = 5 * time.Second

// applyRecords keeps the record of a pod whose IPAM plugin would not free its address, so that the next repair tries again.
func (r *repair) applyRecords(v snapshot) (err error) {
	stalled := false
	release := func(pod model.Pod) bool {
		ctx, cancel := context.WithTimeout(r.Ctx, releaseLimit)
		defer cancel()
		released := !stalled && r.Caller.Plugin.Release(ctx, pod) == nil
		stalled = stalled || ctx.Err() != nil
		return released
	}
	for _, record := range v.Records.Set {
		if record.Pod == 0 {
			err = cmp.Or(err, r.Store.WriteConfig(record.Text))
		} else {
			err = cmp.Or(err, r.Store.WritePod(record.Pod, record.Text))
		}
	}
	for _, record := range v.Records.Remove {
		if m := v.member(record.Pod); m.vanished() && (!m.recorded || release(m.pod)) {
			err = cmp.Or(err, r.Store.RemovePod(m.id))
		}
	}
	return err
}
