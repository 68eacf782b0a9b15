package sdn

import (
	"cmp"
	"errors"

	"github.com/sluice-cni/sluice/pkg/internal/firewall"
	"github.com/sluice-cni/sluice/pkg/internal/lease"
	"github.com/sluice-cni/sluice/pkg/internal/openflow"
	"github.com/sluice-cni/sluice/pkg/internal/pipeline"
)

// inspect returns a reason to repair the bridge, if there is one. With an IPAM
// plugin, addresses are those of a pod whose gateways must be there.
func (s *session) inspect(table *lease.Table, addresses []lease.Address) error {
	if !table.RepairedFor(s.fingerprint) {
		return errNotSetUp
	}
	if s.config.IPAM == "" {
		addresses = s.addressesOf(0)
	}
	if err := cmp.Or(s.dialFlows(), s.checkGateway(addresses), firewall.Check(s.config.Bridge)); err != nil {
		return err
	}
	d, err := s.readDatabase()
	if err != nil {
		return err
	}
	if d.bridge == nil || d.qos == nil {
		return errors.New("the bridge is gone from OVSDB")
	}

	held := table.Held()
	want := append(pipeline.Essential(), s.seal(addresses))
	for _, m := range s.takeCensus(table, d) {
		if _, leased := held[m.id]; m.vanished() && (leased || m.port != nil) {
			return errors.New("a pod has vanished")
		}
		if m.wanted() && !m.busy {
			if m.port == nil {
				return errors.New("a pod's port is gone")
			}
			want = append(want, s.wiring(m.id, m.pod).Flows()...)
		}
	}
	have, err := s.flows.Exchange(openflow.ListAll())
	if err == nil && !includes(have, want) {
		return errors.New("flows are gone from the bridge")
	}
	return err
}
