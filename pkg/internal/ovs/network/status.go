package network

import (
	"context"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
)

// Probe returns an error unless Open vSwitch runs and has the configured
// datapath. It changes nothing.
func (n *Network) Probe(ctx context.Context) error {
	s := n.open(ctx)
	defer s.close()
	return s.probe()
}

// status says whether an ADD could succeed. A bridge in need of repair is no
// reason to say no: the runtime would then hold back the ADD that repairs it.
func (s *session) status() error {
	if err := s.checkSwitchRuns(); err != nil {
		return cni.Errorf(cni.ErrLimitedConnectivity, "%w", err)
	}
	if err := s.probe(); err != nil {
		return cni.Errorf(cni.ErrNotAvailable, "%w", err)
	}
	if table := s.store.PeekTable(); len(table.Held()) >= s.slots() && !s.anyVanished(s.ctx) {
		return cni.Errorf(cni.ErrNotAvailable, "%s", s.fullText())
	}
	return s.ipam.call(s.ctx, cni.Status)
}
