package agent

import (
	"context"
	"errors"
	"time"

	"github.com/sluice-cni/sluice/pkg/agent/internal/metrics"
	"github.com/sluice-cni/sluice/pkg/internal/install/upkeep"
	"github.com/sluice-cni/sluice/pkg/internal/meta/admission"
	"github.com/sluice-cni/sluice/pkg/internal/meta/startup"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/cluster"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/trace"
)

// dropsLimit keeps a switch that hangs from failing the whole scrape.
const dropsLimit = 2 * time.Second

// state reads the node for a scrape. It takes none of the locks that pods wait for.
func (a *agent) state() metrics.State {
	c := a.config.Load()
	s := metrics.State{
		InForce:    a.health.get(partConfig) == nil,
		BackingOff: errors.Is(a.health.get(partInstall), upkeep.ErrBackingOff),
	}
	if c.wrapper != nil {
		if calls, err := admission.Calls(c.wrapper.RunDir); err != nil {
			a.log.Warn("no queue metrics", "err", err)
		} else {
			s.Pool = &metrics.Pool{Workers: c.wrapper.Workers, Calls: calls, Paced: c.wrapper.Pace, Hooks: startup.HooksWait(c.wrapper.RunDir)}
			if c.wrapper.AutoWorkers {
				s.Pool.Workers = admission.PoolSize(calls, c.wrapper.Workers)
			}
		}
	}
	if c.network != nil {
		subnets, usageErr := c.network.Usage()
		peers, peersErr := cluster.CountPeers(c.network)
		if err := errors.Join(usageErr, peersErr); err != nil {
			a.log.Warn("no address or peer metrics", "err", err)
		}
		s.OVS = &metrics.OVS{Healthy: a.health.get(partOVS) == nil, Subnets: subnets, Peers: peers}
		ctx, cancel := context.WithTimeout(context.Background(), dropsLimit)
		defer cancel()
		s.OVS.Drops, _ = trace.Drops(ctx, c.network) // the network's own loop says why the switch does not answer
	}
	return s
}
