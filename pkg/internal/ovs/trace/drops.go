package trace

import (
	"context"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/firewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/site"
)

// Drops returns how many packets the bridge has dropped, by reason. A restart of the switch sets them back.
func Drops(ctx context.Context, n *site.Network) (map[string]uint64, error) {
	s := n.Open(ctx)
	defer s.Close()
	flows, err := s.OVS.Flows(pipeline.DropCookies()...)
	if err != nil {
		return nil, err
	}
	drops := map[string]uint64{}
	for _, d := range pipeline.Drops {
		drops[d.String()] = 0
	}
	for _, f := range flows {
		drops[pipeline.DropOf(f.Cookie).String()] += f.Packets
	}
	drops[pipeline.DropEgress.String()] += firewall.CountDenied(s.Config.Bridge)
	return drops, nil
}

// Denials returns what the bridge and the firewall are counting now, and how many packets they have left out in all.
func Denials(ctx context.Context, n *site.Network) (tallies []model.Tally, leftOut uint64, err error) {
	s := n.Open(ctx)
	defer s.Close()
	flows, err := s.OVS.FlowsIn(pipeline.Denials)
	if err != nil {
		return nil, 0, err
	}
	tallies, leftOut = pipeline.ReadDenials(flows)
	more, alsoLeftOut, err := firewall.ReadDenials(s.Config.Bridge)
	return append(tallies, more...), leftOut + alsoLeftOut, err
}
