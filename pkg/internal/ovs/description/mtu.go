package description

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// MinIPv6MTU is the smallest that IPv6 allows a link.
const MinIPv6MTU = 1280

// An MTU is that of new pods, and the gateway's. Where they differ, the node's routes carry the first.
type MTU struct{ Pod, Gateway int }

func (in Inputs) mtu(shared model.Network, tunnels Tunnels) MTU {
	mtu := MTU{Pod: cmp.Or(in.Config.MTU, tunnels.MTU, in.Uplinks.DefaultMTU)}
	mtu.Gateway = mtu.Pod
	if slices.ContainsFunc(shared.Gateways, func(g model.Gateway) bool { return g.Addr.Is6() }) {
		mtu.Gateway = max(mtu.Gateway, MinIPv6MTU)
	}
	// A running pod's link keeps the MTU that it got, and the gateway must still take its packets.
	for _, p := range in.Pods {
		mtu.Gateway = max(mtu.Gateway, p.Link.MTU)
	}
	return mtu
}

// podMTU is for a pod from before the MTU changed. A veth drops a packet that is too large
// without a word, so the pod must send no more than a new one takes, and take all that one sends.
func podMTU(shared model.Network, p Pod, mtu MTU) links.PodMTU {
	m := links.PodMTU{
		Veth: p.ID.Name(), Link: max(p.Link.MTU, mtu.Pod),
		GivenLink: p.Link.MTU, GivenRoute: routeMTU(shared, p.Pod), Outdated: p.Link.MTU != mtu.Pod,
	}
	if p.Link.MTU = min(p.Link.MTU, mtu.Pod); slices.ContainsFunc(p.Addrs(), netip.Addr.Is6) {
		p.Link.MTU = max(p.Link.MTU, MinIPv6MTU)
	}
	m.Route = cmp.Or(routeMTU(shared, p.Pod), p.Link.MTU)
	return m
}

// hostRoutes are for a pod from before the MTU was lowered, which may not follow it, as a guest in a pod does not. By its subnet's route the node
// would refuse its largest packets, and where a service has led the pod to itself, the ICMP error would name a connection that the pod does not know.
func hostRoutes(p model.Pod, mtu MTU) (routes []links.Route) {
	if p.Link.MTU <= mtu.Pod {
		return nil
	}
	for _, a := range p.Addresses {
		routes = append(routes, route(model.Host(a.Prefix.Addr()), model.Gateway{Addr: a.Gateway}, MTU{Pod: p.Link.MTU, Gateway: mtu.Gateway}))
	}
	return routes
}
