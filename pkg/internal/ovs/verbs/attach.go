package verbs

import (
	"cmp"
	"net/netip"
	"slices"
	"sync"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/cluster"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/reconcile"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
)

func (l lease) shared() model.Network { return l.Shared(model.GatewaysOf(l.pod.Addresses)) }

func (l lease) hasIPv6() bool { return slices.ContainsFunc(l.pod.Addrs(), netip.Addr.Is6) }

// attach applies the pod's part of the description, and returns its interface.
func (l lease) attach() (links.Interface, error) {
	connect := sync.OnceValues(l.connect)
	err := l.orRepair(func() error {
		if err := l.plugIn(connect); err != nil {
			return err
		}
		return l.confirm()
	})
	if err == nil {
		err = l.CheckUpcalls()
	}
	if err != nil {
		return links.Interface{}, err
	}
	return connect()
}

// plugIn gives the pod its flows, its veth and its port. ovs-vswitchd goes over all
// its ports for each batch of work, so its part is sent ahead and the answers
// are collected at the end: the whole then takes one or two of those passes.
func (l lease) plugIn(connect func() (links.Interface, error)) error {
	l.stopwatch.begin(stepSwitch)
	if err := l.OVS.DialFlows(); err != nil {
		return fault{err}
	}
	part := description.OfPod(l.shared(), l.id, l.pod, l.Config.TenantOf(l.pod.Namespace))
	awaitFlows := l.sendFlows(part.Flows)
	l.stopwatch.begin(stepVeth)
	if _, err := connect(); err != nil {
		return err
	}
	if err := l.eachProxy(part.Neighbours, links.Gateway.SetNeighbour); err != nil {
		return fault{err}
	}
	l.stopwatch.begin(stepSwitch)
	// An IPv6 stack sends packets unasked. If one reached the port before the flows,
	// the datapath would cache a drop, and drop the pod's first real packet too.
	if l.hasIPv6() {
		if _, err := awaitFlows(); err != nil {
			return err
		}
	}
	awaitPort := l.OVS.SendPort(part.Ports[0])
	cachedDrops, err := awaitFlows()
	if err != nil {
		return err
	}
	if err := awaitPort(); err != nil {
		return fault{err}
	}
	if err := l.AwaitLinkChanges(); err != nil {
		return fault{err}
	}
	return asFault(l.outwaitCache(cachedDrops))
}

// sendFlows also asks for the bridge's markers, and whether anyone has been sending
// to the pod's addresses. Both come back with the same answer.
func (l lease) sendFlows(flows []openflow.Flow) (await func() (cachedDrops bool, err error)) {
	var lists []openflow.Message
	markers := l.Markers(l.OVS.Start(), model.GatewaysOf(l.pod.Addresses))
	for _, m := range markers {
		lists = append(lists, openflow.List(m.Cookie))
	}
	for _, addr := range l.pod.Addrs() {
		lists = append(lists, pipeline.ListLearned(addr))
	}
	sent := l.OVS.SendFlows(flows, lists)
	return sync.OnceValues(func() (bool, error) {
		found, err := sent.Wait()
		cachedDrops := slices.ContainsFunc(found, pipeline.IsLearned)
		if err != nil || len(slices.DeleteFunc(found, pipeline.IsLearned)) < len(markers) {
			return false, fault{cmp.Or(err, reconcile.ErrNotSetUp)}
		}
		return cachedDrops, nil
	})
}

// connect makes the veth, and sets up the pod's end.
func (l lease) connect() (iface links.Interface, err error) {
	iface = description.InterfaceOf(l.shared(), l.id, l.pod)
	iface.Routes, iface.Egress, iface.Ingress = l.given.Routes, l.asked.egress, l.asked.ingress
	if len(iface.Routes) == 0 {
		var peers cluster.Peers
		if l.before.Shared() {
			if peers, err = new(cluster.Copy).Peers(l.Site); err != nil {
				return iface, err
			}
		}
		iface.Routes = description.RoutesOf(l.shared(), l.pod, l.before, cluster.SubnetsOf(peers.ByName))
	}
	if iface.Routes, err = l.sandbox.Connect(iface, l.before); err != nil {
		return iface, err
	}
	// This comes before the port is made. If the link came up later, the switch would
	// take another pass for that, and in it remove the bandwidth plugin's ingress qdisc.
	return iface, l.sandbox.AwaitReady(l.Ctx, iface)
}
