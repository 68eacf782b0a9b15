package network

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/firewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/hostfirewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
)

// A snapshot is one reading of the node, beside its description.
type snapshot struct {
	inventory
	gateway links.Gateway // zero if it is gone
	routes  []links.Route // all of the node's
	// flowsErr is why the flows could not be read, and so count as gone. Repairing the bridge's rows may cure that.
	flowsErr error
	// peersLost is true if the peers that the agent set have gone with the state folder.
	peersLost bool
	// policiesLost is the same for policies, while the switch still enforces them.
	policiesLost bool

	inputs     description.Inputs
	want, have description.Node
	description.Delta
}

// What a snapshot is taken for.
type purpose int

const (
	forStatus     purpose = iota // describe the caller's config, whichever is in force
	forInspection                // describe the config in force
	forRepair                    // and drop the gateways of ranges that no pod uses
)

func (s *session) takeSnapshot(table *state.Table, why purpose) (v snapshot, err error) {
	if v.inventory, err = s.takeInventory(table); err != nil {
		return v, err
	}
	if err := s.readNode(&v); err != nil {
		return v, err
	}
	if err := s.readInputs(&v, why); err != nil {
		return v, err
	}
	if err := s.readPolicies(&v); err != nil {
		return v, err
	}
	v.want = description.Of(v.inputs)
	if err := s.readWanted(&v); err != nil {
		return v, err
	}
	if v.peersLost {
		v.have = description.WithoutUnknownPeers(v.have, v.want)
	}
	v.Delta = description.Compare(v.want, v.have)
	s.weigh(&v)
	return v, nil
}

// readWanted fills in the types of element of which the node has any number that are none of ours.
func (s *session) readWanted(v *snapshot) (err error) {
	want, have := v.want, &v.have
	if have.Sysctls, err = links.ReadSysctls(want.Sysctls); err != nil {
		return err
	}
	have.SoftLinks = links.ReadSoftLinks(want.SoftLinks)
	if have.Redirects, err = links.ReadRedirects(want.Redirects); err != nil {
		return err
	}
	have.Timeouts = slices.DeleteFunc(v.rows.Timeouts, func(t bridge.Timeouts) bool {
		return !slices.ContainsFunc(want.Timeouts, func(wanted bridge.Timeouts) bool { return wanted.Zone == t.Zone })
	})
	// Others may lead their own subnets into the gateway, as some do with the service range.
	ours := destinations(want.Routes)
	have.Routes = slices.DeleteFunc(have.Routes, func(r links.Route) bool { return r.Foreign && !ours.Covers(r.Dst) })

	if len(want.TunnelRoutes) > 0 {
		have.TunnelRoutes, err = s.ovs.TunnelRoutes()
	}
	have.TunnelRoutes = slices.DeleteFunc(have.TunnelRoutes, func(r bridge.TunnelRoute) bool {
		_, wanted := slices.BinarySearchFunc(want.TunnelRoutes, r.Peer, func(w bridge.TunnelRoute, peer netip.Addr) int { return w.Peer.Compare(peer) })
		return !wanted
	})
	return err
}

func destinations(routes []links.Route) model.PrefixSet {
	var all []netip.Prefix
	for _, r := range routes {
		all = append(all, r.Dst)
	}
	return model.NewPrefixSet(all)
}

// readNode fills in what the node has.
func (s *session) readNode(v *snapshot) (err error) {
	have := &v.have
	have.Settings, have.Ports, have.Listeners = v.rows.Settings, v.ports(s.Config.Bridge), v.rows.Listeners
	if gateway, ok := v.links[s.Config.Bridge]; ok {
		have.Links = append(have.Links, gateway)
	}
	for _, m := range v.members {
		if m.hasVeth {
			have.Links = append(have.Links, v.links[m.id.Name()])
		}
		if text, ok := v.texts[m.id]; ok {
			have.Records = append(have.Records, description.Record{Pod: m.id, Text: text})
		}
	}
	for slot := range v.table.Size() {
		if id := v.table.Holder(slot); id != 0 {
			have.Leases = append(have.Leases, description.Lease{Slot: slot, Pod: id})
		}
	}
	if len(v.rows.Settings) > 0 {
		s.ovs.CloseFlows() // it may be from before a restart
		have.Flows, v.flowsErr = s.ovs.Flows()
		have.Flows = slices.DeleteFunc(have.Flows, pipeline.IsLearned)
	}
	if v.flowsErr != nil && s.ovsCtx.Err() != nil {
		return v.flowsErr
	}
	v.gateway, v.routes, err = s.readKernel(have)
	return err
}

// readKernel fills in the nftables table and all that is on the gateway. It also returns all of the node's routes.
func (s *session) readKernel(have *description.Node) (gateway links.Gateway, routes []links.Route, err error) {
	if gateway, err = links.FindGateway(s.Config.Bridge); err == nil {
		var addressErr error
		have.Addresses, addressErr = gateway.Addresses()
		have.Neighbours, err = gateway.Neighbours()
		err = cmp.Or(addressErr, err)
	}
	if err != nil && !errors.Is(err, links.ErrNoGateway) {
		return gateway, nil, err
	}
	if routes, err = gateway.Routes(); err != nil {
		return gateway, nil, err
	}
	have.Routes = slices.DeleteFunc(slices.Clone(routes), func(r links.Route) bool { return r.Elsewhere })
	have.Firewall, err = firewall.Read(firewall.Name(s.Config.Bridge))
	return gateway, routes, err
}

// readInputs decides which config to describe, and gathers the rest of what the description depends on.
func (s *session) readInputs(v *snapshot, why purpose) error {
	inFolder, err := s.store.ConfigText()
	if err != nil {
		return err
	}
	copies := []string{inFolder}
	if inFolder != "" {
		v.have.Records = append(v.have.Records, description.Record{Text: inFolder})
	}
	for _, settings := range v.rows.Settings {
		copies = append(copies, settings.Config)
	}
	in := &v.inputs
	if s.fallback != nil {
		in.Record = *s.fallback
	} else if in.Record = s.adoptNewest(copies...); why == forStatus && s.Identity() != s.caller.config.Identity() {
		s.Network, in.Record = s.caller.config, s.caller.record(in.Record)
	}
	in.Network, in.Leases, in.Reserved, in.Start = s.Network, v.table.Leases(), s.reservedSlots(v.inventory), s.ovs.Start()

	var addresses []model.Address
	for _, m := range v.members {
		if m.wanted() {
			in.Pods = append(in.Pods, description.Pod{ID: m.id, Pod: m.pod, HasVeth: m.hasVeth})
			addresses = append(addresses, m.pod.Addresses...)
		}
	}
	if why != forRepair {
		in.IdleGateways = s.idleGateways(v.have.Addresses, model.GatewaysOf(addresses))
	}
	in.Conntrack = description.Conntrack{
		UDP: links.ConntrackTimeout("udp_timeout"), UDPStream: links.ConntrackTimeout("udp_timeout_stream"),
		TCPEstablished: links.ConntrackTimeout("tcp_timeout_established"),
	}
	in.SocketDir = s.ovs.SocketDir()
	if in.LinksToRouters, err = links.LinksToRouters(v.routes); err != nil {
		return err
	}
	if in.DroppingChains, v.have.Openings, err = hostfirewall.Read(s.Config.Bridge); err != nil {
		return err
	}
	if in.Peers, in.NodeAddress, err = s.peers(); err != nil {
		return err
	}
	v.peersLost = in.Record.StoredPeers && !s.store.HasPeerList()
	in.Record.StoredPeers = v.peersLost || len(in.Peers) > len(s.Config.Peers)
	if in.Uplinks, err = links.ReadUplinks(addressesOf(in.Peers), v.routes); err != nil {
		return err
	}
	if in.TSO, err = s.readTSO(v.gateway); err != nil {
		return err
	}
	if in.Shapers, err = links.Shapers(); err != nil {
		return err
	}
	if s.userspace() && slices.ContainsFunc(addressesOf(in.Peers), netip.Addr.Is6) {
		in.IgnoresIPv6Source, err = s.ovs.IgnoresIPv6Source()
	}
	return err
}

// readPolicies leaves lost ones in force until the agent stores them again.
func (s *session) readPolicies(v *snapshot) (err error) {
	p := &v.inputs.Policies
	if *p, err = s.store.Policies(); err != nil {
		return err
	}
	if v.policiesLost = p.Version == 0 && v.have.HasStoredPolicies(); v.policiesLost {
		v.have = description.WithoutPolicies(v.have)
		return nil
	}
	p.Unknown = p.Version == 0 && s.Config.NetworkPolicy
	v.have.PolicyFirewall, err = firewall.Read(firewall.PolicyName(s.Config.Bridge))
	return err
}

// idleGateways returns the gateways that the node has for an IPAM plugin, beside the given ones.
func (s *session) idleGateways(addresses []links.Address, inUse []model.Gateway) (idle []model.Gateway) {
	for _, a := range addresses {
		if s.Config.IPAM != "" && a.Ours && !slices.ContainsFunc(inUse, func(g model.Gateway) bool { return g.Addr == a.Prefix.Addr() }) {
			idle = append(idle, model.Gateway{Addr: a.Prefix.Addr(), Subnet: a.Prefix.Masked()})
		}
	}
	return idle
}

// weigh drops the differences of pods that a call is at work on, and says which of the rest are minor.
func (s *session) weigh(v *snapshot) {
	v.Differences = slices.DeleteFunc(v.Differences, func(d description.Difference) bool { return v.member(d.Pod).busy })
	outdated := map[model.ID]bool{}
	for i := range v.Differences {
		d := &v.Differences[i]
		m := v.member(d.Pod)
		outdated[d.Pod] = m.outdated
		switch {
		case d.Stray && d.Kind == description.KindLink:
			d.Problem = "is that of a pod whose records are lost, or whose slot another has: delete the pod"
		case d.Stray && d.Pod != 0 && !m.hasVeth:
			d.Minor = true // it is left of a pod that has gone
		}
	}
	excuseEarlierRelease(v.Differences, s.isOutdated(v.have), outdated)
}

// isOutdated reports whether an earlier release has set the bridge up, for this same config.
func (s *session) isOutdated(have description.Node) bool {
	has := func(marker openflow.Flow) bool {
		return slices.ContainsFunc(have.Flows, func(f openflow.Flow) bool { return f.Cookie == marker.Cookie })
	}
	isolated := slices.ContainsFunc(have.Firewall.Rules, func(r firewall.Rule) bool { return r.Chain == firewall.VethChain })
	start := s.ovs.Start()
	earlier := len(have.Firewall.Sets) == 0 && has(s.FirstReleaseMarker(start, nil)) || has(s.Revision2Marker(start))
	return isolated && earlier && !has(s.Markers(start, nil)[0])
}

// excuseEarlierRelease makes those differences minor that come only from the bridge, or a pod, being of an earlier release.
func excuseEarlierRelease(differences []description.Difference, bridgeIs bool, podIs map[model.ID]bool) {
	for i, d := range differences {
		differences[i].Minor = d.Minor || (d.Newer && (bridgeIs || podIs[d.Pod]))
	}
}
