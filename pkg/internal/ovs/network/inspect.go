package network

import (
	"cmp"
	"errors"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/firewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
)

// inspect returns a reason to repair the bridge, if there is one. With an IPAM
// plugin, addresses are those of a pod whose gateways must be there. It looks
// only for what a repair puts right, or the agent would repair without end.
func (s *session) inspect(table *state.Table, addresses []model.Address) error {
	if !table.RepairedFor(s.fingerprint) {
		return errNotSetUp
	}
	if err := cmp.Or(s.dialDB(), s.dialFlows(), firewall.Check(s.config.Bridge)); err != nil {
		return err
	}
	if seals, err := s.flows.Exchange(openflow.List(s.seal(addresses).Cookie)); err != nil || len(seals) == 0 {
		return cmp.Or(err, errNotSetUp)
	}
	members, d, err := s.takeCensus(table, false)
	if err != nil {
		return err
	}
	p, err := s.makePlan(slices.DeleteFunc(members, func(m member) bool { return m.busy }))
	if err := cmp.Or(err, inspectDatabase(d, p, table), s.checkGateway(addresses)); err != nil {
		return err
	}
	gateway, err := links.FindGateway(s.config.Bridge)
	if err != nil {
		return err
	}
	return cmp.Or(gateway.Inspect(p.gateways, p.remote()), links.CheckRedirects(s.name, p.containers()), s.inspectFlows(p))
}

func inspectDatabase(d database, p plan, table *state.Table) error {
	switch {
	case d.bridge == nil || d.qos == nil:
		return errors.New("the bridge is gone from OVSDB")
	case d.bridge.String("fail_mode") != failClosed:
		return errors.New("the bridge would not fail closed")
	case d.tunnel == nil && len(p.peers) > 0:
		return errors.New("the tunnel is gone")
	}
	held := table.Held()
	for _, m := range p.members {
		if _, leased := held[m.id]; m.vanished() && (leased || m.port != nil) {
			return errors.New("a pod has vanished")
		}
		if m.wanted() && m.port == nil {
			return errors.New("a pod's port is gone")
		}
	}
	return nil
}

// inspectFlows allows for flows with the same match, such as those of two peers
// at one address. The switch keeps just one, and it may be either's.
func (s *session) inspectFlows(p plan) error {
	type place struct {
		table    uint8
		priority uint16
		match    string
	}
	rivals := map[place][]openflow.Flow{}
	for _, f := range s.flowsOf(p) {
		at := place{f.Table, f.Priority, string(slices.Concat(f.Match...))}
		rivals[at] = append(rivals[at], f)
	}
	var want []openflow.Flow
	for _, flows := range rivals {
		if !slices.ContainsFunc(flows, func(f openflow.Flow) bool { return f.Cookie != flows[0].Cookie }) {
			want = append(want, flows[0])
		}
	}
	have, err := s.flows.Exchange(openflow.ListAll())
	if err == nil && !includes(have, want) {
		return errors.New("flows are gone from the bridge")
	}
	return err
}
