package reconcile

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/site"
)

// Probe returns an error unless Open vSwitch answers and has the configured
// datapath, and the config's subnets are free on this node. It changes nothing.
func Probe(ctx context.Context, n *site.Network) error {
	s := node{Site: n.Open(ctx)}
	defer s.Close()
	if switchErr, dbErr := s.Ping(ctx); cmp.Or(dbErr, switchErr) != nil {
		return cmp.Or(dbErr, switchErr)
	}
	gateway, err := links.FindGateway(s.Config.Bridge)
	if err != nil && !errors.Is(err, links.ErrNoGateway) {
		return err
	}
	routes, err := gateway.Routes()
	if err != nil {
		return err
	}
	return cmp.Or(s.CheckDatapath(), s.checkEncryption(), s.checkClashes(gateway, routes, s.Config.Subnets, true))
}

// refusal returns the reason why a config must not be applied to this node. It
// has none for the one that running pods have been using.
func (s node) refusal(v snapshot) error {
	if err := checkRevision(v.rows); err != nil && v.hasPods() {
		return err
	}
	applied := v.table.IsFor(s.Fingerprint)
	if !applied {
		if err := cmp.Or(s.checkOwnership(v), s.checkRunningPods(v.members)); err != nil {
			return err
		}
	}
	var inUse, unused []netip.Prefix
	for _, p := range v.inputs.Pods {
		for _, a := range p.Addresses {
			if p.HasVeth {
				inUse = append(inUse, a.Prefix.Masked())
			} else {
				unused = append(unused, a.Prefix.Masked())
			}
		}
	}
	unused = slices.DeleteFunc(append(unused, s.Config.Subnets...), func(p netip.Prefix) bool { return slices.Contains(inUse, p) })
	return s.checkClashes(v.gateway, v.routes, unused, !v.hasPods() || (v.table.Sound() && !applied))
}

// checkOwnership keeps repair from taking over someone else's bridge or interface.
func (s node) checkOwnership(v snapshot) error {
	name := s.Config.Bridge
	if len(v.rows.Settings) == 0 {
		_, isPort := v.rows.Ports[name]
		// The switch leaves its own kinds of interface behind when it loses its database.
		if _, isLink := v.links[name]; isPort || (isLink && !slices.Contains([]string{"openvswitch", "tuntap"}, v.gateway.Kind())) {
			return cni.BadKey("bridge", "names %s, which is another interface of this node: choose another name", name)
		}
		return nil
	}
	foreign := false
	for _, p := range v.rows.Ports {
		foreign = foreign || (!p.Elsewhere && p.Name != name)
	}
	switch owner := v.owner(); {
	case owner == "" && foreign && !slices.ContainsFunc(v.members, func(m member) bool { return m.recorded }):
		return cni.BadKey("bridge", "names %s, which has ports and was not made by Sluice: choose another name", name)
	case v.hasPods() && owner != "" && owner != s.Name:
		return cni.BadKey("bridge", "names %s, which has pods of the network %q: give each network a bridge of its own", name, owner)
	case v.hasPods() && owner != "" && v.rows.Settings[0].Datapath != s.Config.Datapath:
		return cni.BadKey("datapath", "has changed under running pods: change it back, or drain the node first")
	}
	return nil
}

// checkRunningPods refuses subnets in which a running pod's address has no place.
func (s node) checkRunningPods(members []member) error {
	for _, m := range members {
		for _, a := range m.pod.Addresses {
			if m.wanted() && m.hasVeth && !s.Subnets().Keep(a) {
				return cni.BadKey("subnets", "has changed under running pods, such as the one at %s: change it back, or drain the node first", a.Prefix.Addr())
			}
		}
	}
	return nil
}

// checkClashes refuses a subnet that the node uses for something else. It passes
// over one that the node already routes to the bridge.
func (s node) checkClashes(gateway links.Gateway, routes []links.Route, own []netip.Prefix, ofPeersToo bool) error {
	routed := map[netip.Prefix]bool{}
	for _, r := range routes {
		routed[r.Dst] = routed[r.Dst] || (!r.Foreign && !r.Elsewhere)
	}
	unrouted := func(subnets []netip.Prefix) []netip.Prefix {
		return slices.DeleteFunc(slices.Clone(subnets), func(p netip.Prefix) bool { return routed[p] })
	}
	const advice = "choose another range, or if that is left over from another pod network, remove it or reboot"
	if subnets := unrouted(own); len(subnets) > 0 {
		byAddress, err := gateway.AddressClashes(subnets)
		if err != nil {
			return err
		}
		if clashes := append(links.Clashes(routes, subnets), byAddress...); len(clashes) > 0 {
			key := "subnets"
			if s.Config.IPAM != "" {
				key = "ipam"
			}
			return cni.BadKey(key, "does not fit this node: %v; %s", clashes[0], advice)
		}
	}
	if !ofPeersToo {
		return nil
	}
	var remote []netip.Prefix
	for _, p := range s.Config.Peers {
		remote = append(remote, p.Subnets...)
	}
	if clashes := links.Clashes(routes, unrouted(remote)); len(clashes) > 0 {
		return cni.BadKey("peers", "does not fit this node: %v; %s", clashes[0], advice)
	}
	return nil
}
