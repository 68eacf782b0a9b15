package network

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/firewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/ovsdb"
)

// check says what is wrong with a pod, and changes nothing.
func (s *session) check(req *cni.Request) error {
	prev, err := prevResult(req)
	if err != nil {
		return err
	}
	sandbox, err := openSandbox(req)
	if err != nil {
		return err
	}
	defer sandbox.Close()
	if err := s.dialDB(); err != nil {
		return err
	}
	id := s.idOf(req)
	r, err := s.db.Transact(
		ovsdb.Select("Port", ovsdb.Named(id.Name()), "external_ids"),
		ovsdb.Select("Interface", ovsdb.Named(id.Name()), "ofport", "error"))
	if err != nil {
		return err
	}
	pod, ok := s.recordOf(id, r.Row(0))
	if !ok {
		return cni.Errorf(types.ErrUnknownContainer, "the pod has no address or port on %s: ADD it first", s.config.Bridge)
	}

	wiring := s.wiring(id, pod)
	if err := cmp.Or(
		checkResult(prev, pod),
		sandbox.Check(req.IfName, model.MAC(wiring.Addrs), pod.Addresses, routesThrough(prev, pod)),
		links.CheckUp(id.Name()),
	); err != nil {
		return fmt.Errorf("%w: delete the pod, so that it is made anew", err)
	}
	if err := cmp.Or(
		checkPort(id.Name(), r.Row(1), wiring.Port),
		s.checkFlows(wiring),
		s.checkGateway(pod.Addresses),
		firewall.Check(s.config.Bridge),
	); err != nil {
		return fmt.Errorf("%w: run sluice-agent to repair the bridge, or delete the pod", err)
	}
	return s.ipam.call(s.ctx, cni.Check)
}

func checkResult(prev *current.Result, pod model.Pod) error {
	for _, a := range pod.Addresses {
		if len(prev.IPs) > 0 && !slices.ContainsFunc(prev.IPs, func(ip *current.IPConfig) bool { return ip != nil && links.Prefix(&ip.Address) == a.Prefix }) {
			return fmt.Errorf("the pod's address is %s, which the runtime's result lacks", a.Prefix)
		}
	}
	return nil
}

// routesThrough picks out of a chain's result the routes that we added.
func routesThrough(prev *current.Result, pod model.Pod) []*types.Route {
	return slices.DeleteFunc(prev.Routes, func(r *types.Route) bool {
		return r == nil || !slices.ContainsFunc(pod.Addresses, func(a model.Address) bool { return a.Gateway == links.Addr(r.GW) })
	})
}

// checkFlows looks for the pod's flows, and for those shared ones that every
// config has: the runtime may give CHECK an older one than the bridge's.
func (s *session) checkFlows(wiring pipeline.Pod) error {
	if err := s.dialFlows(); err != nil {
		return err
	}
	own, shared := wiring.Flows(), pipeline.Essential()
	have, err := s.flows.Exchange(openflow.List(own[0].Cookie), openflow.List(shared[0].Cookie))
	switch {
	case err != nil:
		return err
	case !includes(have, own):
		return errors.New("the pod's flows are gone from the bridge")
	case !includes(have, shared):
		return errors.New("the bridge's shared flows are gone")
	}
	return nil
}

// includes reports whether the switch has as many flows in each place as are wanted.
func includes(have []openflow.Entry, want []openflow.Flow) bool {
	count := map[openflow.Entry]int{}
	for _, e := range have {
		count[e]++
	}
	for _, f := range want {
		e := openflow.Entry{Cookie: f.Cookie, Table: f.Table, Priority: f.Priority}
		if count[e]--; count[e] < 0 {
			return false
		}
	}
	return true
}

func (n *Network) checkGateway(addresses []model.Address) error {
	gateway, err := links.FindGateway(n.config.Bridge)
	for _, a := range addresses {
		if err == nil {
			err = cmp.Or(gateway.Check(a.Prefix.Addr()), links.CheckGatewayAddress(a.Gateway))
		}
	}
	return err
}
