package network

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/containernetworking/cni/pkg/types"

	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/ovsdb"
)

// cacheLife is how long after a pod has left that the datapath might still act
// for it. Flows to its address become drops, and stay until idle for 10 s; the
// rest is room for slow rounds of revalidation, and for the ADD itself.
const cacheLife = 30 * time.Second

// attach makes the veth, port and flows. The switch's part is sent ahead and
// collected at the end, so that the whole takes only one or two of its turns.
// It may be run again.
func (a *addition) attach() error {
	if err := a.dialDB(); err != nil {
		return fault{err}
	}
	if a.gateway == (links.Gateway{}) {
		if err := a.lookOver(); err != nil {
			return fault{err}
		}
	}
	for _, address := range a.pod.Addresses {
		if err := a.gateway.Check(address.Prefix.Addr()); err != nil {
			return fault{err}
		}
	}
	if a.returning {
		// Or the switch may take the old port of this name for the new, and keep the dead veth.
		if err := a.sync(); err != nil {
			return fault{err}
		}
		a.returning = false
	}
	wiring := a.wiring(a.id, a.pod)
	flows := wiring.Flows()
	awaitFlows := a.sendFlows(flows)
	if err := a.connect(wiring.Addrs); err != nil {
		return err
	}
	// An IPv6 stack talks unasked. Were that to reach the port before the flows,
	// the cached drop would take the pod's first real packet too.
	if slices.ContainsFunc(wiring.Addrs, netip.Addr.Is6) {
		if err := awaitFlows(); err != nil {
			return err
		}
	}
	awaitPort := a.sendPort(wiring.Port)
	if err := awaitFlows(); err != nil {
		return err
	}
	if err := awaitPort(); err != nil {
		return err
	}
	if err := a.outlastLinkNews(); err != nil {
		return fault{err}
	}

	// Not only an address: the datapath reuses its own port numbers at once.
	if a.store.AnyLeftWithin(cacheLife) {
		if err := a.settle(flows[0]); err != nil {
			return fault{err}
		}
	}
	return nil
}

func (a *addition) sendFlows(flows []openflow.Flow) (await func() error) {
	sent := a.flows.Begin(append(additions(flows), openflow.List(a.seal(a.pod.Addresses).Cookie))...)
	return sync.OnceValue(func() error {
		if seals, err := sent.Wait(); err != nil || len(seals) == 0 {
			return fault{cmp.Or(err, errNotSetUp)}
		}
		return nil
	})
}

func (a *addition) sendPort(number int) (await func() error) {
	ops := awaitPortOps(a.id.Name())
	inserted, numbered := a.db.Begin(a.insertPod(a.id, a.pod)...), a.db.Begin(ops...)
	return func() error {
		// A refusal may only mean that the port is there already.
		_, refusal := inserted.Wait()
		if refusal != nil && !ovsdb.IsRefused(refusal) {
			return fault{refusal}
		}
		r, err := a.outwait(numbered, ops)
		if err == nil {
			err = checkPort(a.id.Name(), r.Row(1), number)
		}
		if err != nil {
			return fault{errors.Join(err, refusal)}
		}
		return nil
	}
}

func (a *addition) connect(addrs []netip.Addr) (err error) {
	if a.veth.HostName != "" {
		return nil
	}
	mac := model.MAC(addrs)
	a.veth = links.Veth{
		HostName: a.id.Name(), HostMAC: append(net.HardwareAddr{0x0e}, mac[1:]...),
		PodName: a.req.IfName, PodMAC: mac, MTU: a.gateway.MTU(),
	}
	if len(a.given.routes) == 0 {
		a.given.routes = defaultRoutes(addrs)
	}
	a.given.routes, err = a.sandbox.Connect(a.veth, links.Settings{
		Addresses: a.pod.Addresses, Routes: a.given.routes, Egress: a.egress,
		SoftChecksums: a.config.Datapath == ovsconfig.Userspace,
	})
	if err != nil {
		return err
	}
	// Before the port is made: on any later news of its link the switch takes
	// another pass, and removes an ingress qdisc that the next plugin has added.
	return a.sandbox.AwaitReady(a.ctx, a.veth, a.pod.Addresses)
}

func defaultRoutes(addrs []netip.Addr) []*types.Route {
	var routes []*types.Route
	for _, addr := range slices.CompactFunc(slices.Clone(addrs), func(a, b netip.Addr) bool { return a.Is4() == b.Is4() }) {
		routes = append(routes, &types.Route{Dst: *links.IPNet(netip.PrefixFrom(addr, 0).Masked())})
	}
	return routes
}
