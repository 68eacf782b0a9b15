package network

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/firewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/hostfirewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
)

func (a *addition) shared() model.Network { return a.Shared(model.GatewaysOf(a.pod.Addresses)) }

func (a *addition) hasVeth() bool { return a.iface.Host.Name != "" }

func (a *addition) hasIPv6() bool { return slices.ContainsFunc(a.pod.Addrs(), netip.Addr.Is6) }

// checkNode looks at what the pod needs of the node's kernel, and learns the pod's MTU and offloads.
func (a *addition) checkNode() error {
	a.stopwatch.begin(stepPrepare)
	mtu := a.gateway.MTU()
	for _, addr := range a.pod.Addrs() {
		routeMTU, err := a.gateway.PodMTU(addr)
		if err != nil {
			return fault{err}
		}
		mtu = min(mtu, routeMTU)
	}
	if mtu < description.MinIPv6MTU && a.hasIPv6() {
		return cni.BadKey("mtu", "comes to %d on this node, but IPv6 needs at least %d: raise it, or the uplink's", mtu, description.MinIPv6MTU)
	}
	want := description.Node{Sysctls: description.Sysctls(a.shared())}
	have, err := links.ReadSysctls(want.Sysctls)
	if differences := description.Compare(want, description.Node{Sysctls: have}).Differences; err == nil && len(differences) > 0 {
		err = fmt.Errorf("%s", description.Summary(differences))
	}
	if err = cmp.Or(err, firewall.CheckRuleCount(a.shared(), a.rules)); err != nil {
		return fault{err}
	}
	if a.Config.AllowForwarding {
		if err := hostfirewall.Check(a.Config.Bridge, a.pod.Addrs()[0].Is4(), a.hasIPv6()); err != nil {
			return fault{err}
		}
	}
	link := a.pod.Link
	if link.OffloadsIn, err = a.offloadsIn(); err != nil {
		return err
	}
	if link.MTU, link.InSandbox = mtu, link.InSandbox || link.OffloadsIn != ""; link == a.pod.Link || a.hasVeth() {
		return nil
	}
	a.pod.Link = link
	return a.withTable(a.keepSlot)
}

// forgetLastOwner deletes the tracked connections of the pod that had these
// addresses before. Or a stream that it was masqueraded for would reach this one.
func (a *addition) forgetLastOwner() error {
	if !a.reused {
		return nil
	}
	a.stopwatch.begin(stepConntrack)
	if err := links.ForgetConnections(a.pod.Addrs()); err != nil {
		return err
	}
	if a.userspace() {
		if err := a.ovs.ForgetConnections(a.pod.Addrs()); err != nil {
			return fault{err}
		}
	}
	a.reused = false
	return nil
}

// attach applies the pod's part of the description. ovs-vswitchd goes over all
// its ports for each batch of work, so its part is sent ahead and the answers
// are collected at the end: the whole then takes one or two of those passes.
func (a *addition) attach() error {
	a.attaching = true
	a.stopwatch.begin(stepSwitch)
	if a.returning {
		// The switch must have dropped the old port of this name, or it would take the new for the same and keep the dead veth.
		if err := a.ovs.Sync(); err != nil {
			return fault{err}
		}
		a.returning = false
	}
	part := description.OfPod(a.shared(), a.id, a.pod, a.Config.TenantOf(a.pod.Namespace))
	awaitFlows := a.sendFlows(part.Flows)
	a.stopwatch.begin(stepVeth)
	if err := a.connect(); err != nil {
		return err
	}
	for _, proxy := range part.Neighbours {
		if err := a.gateway.SetNeighbour(proxy); err != nil {
			return fault{err}
		}
	}
	a.stopwatch.begin(stepSwitch)
	// An IPv6 stack sends packets unasked. If one reached the port before the flows,
	// the datapath would cache a drop, and drop the pod's first real packet too.
	if a.hasIPv6() {
		if err := awaitFlows(); err != nil {
			return err
		}
	}
	awaitPort := a.ovs.SendPort(part.Ports[0])
	if err := awaitFlows(); err != nil {
		return err
	}
	if err := awaitPort(); err != nil {
		return fault{err}
	}
	if err := a.awaitLinkChanges(); err != nil {
		return fault{err}
	}
	return asFault(a.outwaitCache())
}

// sendFlows also asks for the bridge's markers, and whether anyone has been sending
// to the pod's addresses. Both come back with the same answer.
func (a *addition) sendFlows(flows []openflow.Flow) (await func() error) {
	var lists []openflow.Message
	markers := a.Markers(a.ovs.Start(), model.GatewaysOf(a.pod.Addresses))
	for _, m := range markers {
		lists = append(lists, openflow.List(m.Cookie))
	}
	for _, addr := range a.pod.Addrs() {
		lists = append(lists, pipeline.ListLearned(addr))
	}
	sent := a.ovs.SendFlows(flows, lists)
	return sync.OnceValue(func() error {
		found, err := sent.Wait()
		a.cachedDrops = a.cachedDrops || slices.ContainsFunc(found, pipeline.IsLearned)
		if err != nil || len(slices.DeleteFunc(found, pipeline.IsLearned)) < len(markers) {
			return fault{cmp.Or(err, errNotSetUp)}
		}
		return nil
	})
}

// connect makes the veth, and sets up the pod's end.
func (a *addition) connect() (err error) {
	if a.hasVeth() {
		return nil
	}
	a.iface = description.InterfaceOf(a.shared(), a.id, a.pod)
	a.iface.Routes, a.iface.Egress, a.iface.Ingress = a.given.Routes, a.asked.egress, a.asked.ingress
	if len(a.iface.Routes) == 0 {
		var peers map[string]model.Peer
		if a.before.Shared() {
			if peers, _, err = a.peers(); err != nil {
				return err
			}
		}
		a.iface.Routes = description.RoutesOf(a.shared(), a.pod, a.before, subnetsOf(peers))
	}
	if a.iface.Routes, err = a.sandbox.Connect(a.iface, a.before); err != nil {
		return err
	}
	// This comes before the port is made. If the link came up later, the switch would
	// take another pass for that, and in it remove the bandwidth plugin's ingress qdisc.
	return a.sandbox.AwaitReady(a.ctx, a.iface)
}
