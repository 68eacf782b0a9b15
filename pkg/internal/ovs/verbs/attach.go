package verbs

import (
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

// plugIn gives the pod its veth, its flows and its port, in that order.
//
// The switch hears that the link is up no later than the turn in which it takes the flows. If it
// heard that after making the port, it would remove the bandwidth plugin's ingress qdisc. And a
// packet that reached the port before the flows would have the datapath cache a drop.
func (l lease) plugIn(connect func() (links.Interface, error)) error {
	l.stopwatch.begin(stepSwitch)
	if err := l.OVS.DialFlows(); err != nil {
		return fault{err}
	}
	part := description.OfPod(l.shared(), l.id, l.pod, l.Config.TenantOf(l.pod.Namespace))
	l.stopwatch.begin(stepVeth)
	if _, err := connect(); err != nil {
		return err
	}
	if err := l.eachProxy(part.Neighbours, links.Gateway.SetNeighbour); err != nil {
		return fault{err}
	}
	l.stopwatch.begin(stepSwitch)
	cachedDrops, err := l.addFlows(part.Flows)
	if err != nil {
		return fault{err}
	}
	// If a repair has added the port, it has not kept to that order. And joining the kernel's datapath changes the link once more.
	byRepair, err := l.OVS.AddPort(part.Ports[0])
	if err == nil && (byRepair || !l.Userspace()) {
		err = l.OVS.Sync()
	}
	if err == nil {
		err = l.outwaitCache(cachedDrops || byRepair)
	}
	return asFault(err)
}

// addFlows also asks for the bridge's markers, and whether anyone has been sending
// to the pod's addresses. Both come back with the same answer.
func (l lease) addFlows(flows []openflow.Flow) (cachedDrops bool, err error) {
	var lists []openflow.Message
	markers := l.Markers(l.OVS.Start(), model.GatewaysOf(l.pod.Addresses))
	for _, m := range markers {
		lists = append(lists, openflow.List(m.Cookie))
	}
	for _, addr := range l.pod.Addrs() {
		lists = append(lists, pipeline.ListLearned(addr))
	}
	found, err := l.OVS.AddFlows(flows, lists)
	cachedDrops = slices.ContainsFunc(found, pipeline.IsLearned)
	if err == nil && len(slices.DeleteFunc(found, pipeline.IsLearned)) < len(markers) {
		err = reconcile.ErrNotSetUp
	}
	return cachedDrops, err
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
	return iface, l.sandbox.AwaitReady(l.Ctx, iface)
}
