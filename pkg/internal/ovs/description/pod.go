package description

import (
	"net/netip"
	"slices"

	"github.com/containernetworking/cni/pkg/types"
	"go4.org/netipx"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
)

// A Pod is one that should have flows.
type Pod struct {
	ID model.ID
	model.Pod
	HasVeth bool // false while its ADD has yet to make it
}

// OfPod returns one pod's part. It has one port, one link and one record.
func OfPod(shared model.Network, id model.ID, p model.Pod, tenant int) Node {
	record := state.Encode(id, p)
	return Node{
		Ports:      []bridge.Port{{Name: id.Name(), Requested: p.Port(), Number: p.Port(), NoQoS: true, Bridge: shared.Bridge, Record: record}},
		Flows:      pipeline.Pod(shared, id, p, tenant),
		Links:      []links.Link{vethOf(id, p)},
		Sysctls:    links.VethSysctls(id.Name()),
		Neighbours: ProxiesOf(id, p),
		Records:    []Record{{id, record}},
	}
}

func vethOf(id model.ID, p model.Pod) links.Link {
	return links.Link{Name: id.Name(), MAC: p.VethMAC(), MTU: p.Link.MTU, Up: true, NoARP: true}
}

// ProxiesOf returns the entries by which the gateway answers other pods' solicitations for a pod.
func ProxiesOf(id model.ID, p model.Pod) (proxies []links.Neighbour) {
	for _, a := range p.Addrs() {
		if a.Is6() {
			proxies = append(proxies, links.Neighbour{Addr: a, Pod: id})
		}
	}
	return proxies
}

// InterfaceOf returns a pod's end of its veth, but for its routes and limits.
// That end is the pod's own to change, so CHECK looks at it, and repair only at [SoftLinks] and its MTU.
func InterfaceOf(shared model.Network, id model.ID, p model.Pod) links.Interface {
	offloads := links.AllOffloads
	if p.Link.OffloadsIn != "" {
		offloads = links.LocalOffloads
	} else if shared.Userspace {
		offloads = links.NoOffloads
	}
	return links.Interface{
		Veth:      links.Veth{Host: vethOf(id, p), PodName: p.IfName, PodMAC: p.MAC()},
		Addresses: p.Addresses, RouteMTU: routeMTU(shared, p), Offloads: offloads,
	}
}

// RoutesOf returns a pod's routes where no IPAM plugin gives any. It gets a
// default route in each family unless another network has given it one. Then it
// gets routes to this network's other pods, which leave the other network's alone.
func RoutesOf(shared model.Network, p model.Pod, before links.Routing, peerSubnets []netip.Prefix) (routes []*types.Route) {
	add := func(dst netip.Prefix) { routes = append(routes, &types.Route{Dst: *netipx.PrefixIPNet(dst)}) }
	holdsAnother := func(dst netip.Prefix) bool { return slices.ContainsFunc(before.Addrs, dst.Contains) }
	for _, a := range slices.CompactFunc(slices.Clone(p.Addresses), func(a, b model.Address) bool { return a.Gateway.Is4() == b.Gateway.Is4() }) {
		if !before.HasDefault(a.Gateway) {
			add(netip.PrefixFrom(a.Gateway, 0).Masked())
			continue
		}
		if holdsAnother(a.Prefix) { // it is on this network already
			continue
		}
		ours := slices.DeleteFunc(slices.Clone(shared.ClusterCIDRs), func(c netip.Prefix) bool { return !c.Contains(a.Prefix.Addr()) })
		for _, dst := range model.SetOf(slices.DeleteFunc(append(ours, peerSubnets...), holdsAnother)).Prefixes() {
			if dst.Addr().Is4() == a.Gateway.Is4() {
				add(dst)
			}
		}
	}
	return routes
}
