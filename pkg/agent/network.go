package agent

import (
	"context"
	"sync"

	"github.com/sluice-cni/sluice/pkg/internal/kube/nodes"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/network"
)

// reconcileNetwork repairs the Open vSwitch network, and keeps its peers and policies, until ctx ends.
func (a *agent) reconcileNetwork(ctx context.Context, c *config) {
	var syncers sync.WaitGroup
	lost := make(chan struct{}, 1)
	if a.nodes != nil {
		syncer := &nodes.PeerSyncer{
			Nodes: a.nodes, Network: c.network, Check: c.network.CheckPeer, Log: a.log, Lost: lost,
			Report: func(err error) { a.health.set(partPeers, err) },
		}
		if !c.ovs.Flat() && len(c.ovs.ServiceCIDRs) == 0 {
			a.log.Warn(`the Service ranges are not known, so a pod reaches only its own tenant's load balancers: apply this release's manifests or, before Kubernetes 1.33, set "serviceCIDRs"`)
		}
		syncers.Go(func() { syncer.Run(ctx) })
		syncers.Go(func() { a.followPolicies(ctx, c) })
	}
	c.network.Watch(ctx, func(o network.Outcome) {
		if ctx.Err() != nil {
			return
		}
		if o.PeersLost && len(lost) == 0 {
			lost <- struct{}{}
		}
		if len(o.Repaired) > 0 || o.Err != nil {
			a.metrics.Repair(o.Err)
		}
		a.differences.Report(countKinds(o.Repaired), countKinds(o.Left))
		a.logRepair(o)
	})
	syncers.Wait()
	a.differences.Forget()
	a.health.forget(partOVS, partPeers, partPolicies)
}

func countKinds(differences []description.Difference) map[string]int {
	counts := map[string]int{}
	for _, kind := range description.Kinds {
		counts[kind] = 0
	}
	for _, d := range differences {
		counts[d.Kind]++
	}
	return counts
}
