package reconcile

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/cluster"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/firewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/hostfirewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
)

// readWanted fills in the types of element of which the node has any number that are none of ours.
func (s node) readWanted(v *snapshot) (err error) {
	want, have := v.want, &v.have
	if have.Sysctls, err = links.ReadSysctls(want.Sysctls); err != nil {
		return err
	}
	have.SoftLinks, have.PodMTUs = links.ReadSoftLinks(want.SoftLinks), links.ReadPodMTUs(want.PodMTUs)
	if have.Redirects, err = links.ReadRedirects(want.Redirects); err != nil {
		return err
	}
	have.Timeouts = slices.DeleteFunc(v.rows.Timeouts, func(t bridge.Timeouts) bool {
		return !slices.ContainsFunc(want.Timeouts, func(wanted bridge.Timeouts) bool { return wanted.Zone == t.Zone })
	})
	// Others may lead their own subnets into the gateway, as some do with the service range.
	ours := model.SetOf(destinations(want.Routes))
	have.Routes = slices.DeleteFunc(have.Routes, func(r links.Route) bool { return r.Foreign && !ours.ContainsPrefix(r.Dst) })

	if len(want.TunnelRoutes) > 0 {
		have.TunnelRoutes, err = s.OVS.TunnelRoutes()
	}
	have.TunnelRoutes = slices.DeleteFunc(have.TunnelRoutes, func(r bridge.TunnelRoute) bool {
		_, wanted := slices.BinarySearchFunc(want.TunnelRoutes, r.Peer, func(w bridge.TunnelRoute, peer netip.Addr) int { return w.Peer.Compare(peer) })
		return !wanted
	})
	return err
}

func destinations(routes []links.Route) (all []netip.Prefix) {
	for _, r := range routes {
		all = append(all, r.Dst)
	}
	return all
}

// readNode fills in what the node has.
func (s node) readNode(v *snapshot) (err error) {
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
		s.OVS.CloseFlows() // it may be from before a restart
		have.Flows, v.flowsErr = s.OVS.Flows()
		have.Flows = slices.DeleteFunc(have.Flows, pipeline.IsLearned)
	}
	if v.flowsErr != nil && s.OVS.GaveUp() {
		return v.flowsErr
	}
	v.gateway, v.routes, err = s.readKernel(have)
	return err
}

// readKernel fills in the nftables table and all that is on the gateway. It also returns all of the node's routes.
func (s node) readKernel(have *description.Node) (gateway links.Gateway, routes []links.Route, err error) {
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

// readInputs gathers what the description depends on.
func (s node) readInputs(v *snapshot, why purpose) error {
	inFolder, err := s.Store.ConfigText()
	if err != nil {
		return err
	}
	if inFolder != "" {
		v.have.Records = append(v.have.Records, description.Record{Text: inFolder})
	}
	in := &v.inputs
	in.Record = s.Record
	in.Network, in.Leases, in.Reserved, in.Start = s.Network, v.table.Leases(), s.reservedSlots(v.inventory), s.OVS.Start()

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
	in.SocketDir = s.OVS.SocketDir()
	if in.LinksToRouters, err = links.LinksToRouters(v.routes); err != nil {
		return err
	}
	if in.DroppingChains, v.have.Openings, err = hostfirewall.Read(s.Config.Bridge); err != nil {
		return err
	}
	peers, err := s.cluster.Peers(s.Site)
	if err != nil {
		return err
	}
	suspect := !s.cluster.HasNodes() && (!v.table.Sound() || why == forRepair && s.cluster.Outranked(s.Site)) // the cache may be from a backup
	in.Peers, in.NodeAddress, v.peersLost = peers.ByName, peers.Self, in.Record.StoredPeers && (!peers.Whole || suspect)
	in.OtherAddress = peers.OtherSelf
	in.Record.StoredPeers = v.peersLost || len(in.Peers) > len(s.Config.Peers)
	if in.Uplinks, err = links.ReadUplinks(cluster.AddressesOf(in.Peers), v.routes); err != nil {
		return err
	}
	if in.TSO, err = s.ReadTSO(v.gateway); err != nil {
		return err
	}
	if in.Shapers, err = links.Shapers(); err != nil {
		return err
	}
	if s.Userspace() && slices.ContainsFunc(cluster.AddressesOf(in.Peers), netip.Addr.Is6) {
		in.IgnoresIPv6Source, err = s.OVS.IgnoresIPv6Source()
	}
	return err
}

// readPolicies leaves the switch's as they are if the cache has none. So it does if the cache has
// others while an agent runs, whose copy is the truth: the cache may be from a backup.
func (s node) readPolicies(v *snapshot) (err error) {
	p := &v.inputs.Policies
	if *p, err = s.cluster.Policies(s.Store); err != nil {
		return err
	}
	some, these, isolates := v.have.Policies(p.Version)
	if v.policiesLost = some && !these && !s.cluster.HasPolicies() && (p.Version == 0 || s.cluster.Outranked(s.Site)); v.policiesLost {
		*p, v.have, v.isolates = model.Policies{}, description.WithoutPolicies(v.have), isolates
		return nil
	}
	p.Unknown = p.Unknown || (p.Version == 0 && s.Config.NetworkPolicy)
	v.have.PolicyFirewall, err = firewall.Read(firewall.PolicyName(s.Config.Bridge))
	return err
}

// idleGateways returns the gateways that the node has for an IPAM plugin, beside the given ones.
func (s node) idleGateways(addresses []links.Address, inUse []model.Gateway) (idle []model.Gateway) {
	for _, a := range addresses {
		if s.Config.IPAM != "" && a.Ours && !slices.ContainsFunc(inUse, func(g model.Gateway) bool { return g.Addr == a.Prefix.Addr() }) {
			idle = append(idle, model.Gateway{Addr: a.Prefix.Addr(), Subnet: a.Prefix.Masked()})
		}
	}
	return idle
}
