package agent

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/kube/nodes"
	"github.com/sluice-cni/sluice/pkg/internal/kube/policies"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/cluster"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/reconcile"
)

// reconcileNetwork repairs the Open vSwitch network, and keeps its peers and policies, until ctx ends.
func (a *agent) reconcileNetwork(ctx context.Context, c *config) {
	var syncers sync.WaitGroup
	var publicKey atomic.Pointer[model.PublicKey]
	feed, history, inForce := cluster.NewFeed(), &policies.History{}, &policyHealth{health: &a.health}
	syncers.Go(func() { a.logDrops(ctx, c.network, history) })
	if a.nodes != nil {
		if !c.ovs.Flat() && len(c.ovs.ServiceCIDRs) == 0 {
			a.log.Warn(`the Service ranges are not known, so a pod reaches only its own tenant's load balancers: apply this release's manifests or, before Kubernetes 1.33, set "serviceCIDRs"`)
		}
		listed, noteListed := context.WithCancel(ctx)
		defer noteListed()
		peers := &nodes.PeerSyncer{
			Nodes: a.nodes, Log: a.log, Check: func(p model.Peer) error { return cluster.CheckPeer(c.network, p) },
			Set: func(changed map[string]model.Peer) { feed.SetNodes(changed); noteListed() },
		}
		syncers.Go(func() { peers.Run(ctx) })
		syncers.Go(func() {
			// After a reboot pods are closed until there are policies. What they sent to a node that is not known yet would leave in the clear.
			if c.ovs.Encryption == model.RequireEncryption {
				<-listed.Done()
			}
			a.followPolicies(ctx, c, feed, inForce, history)
		})
		if c.ovs.Encryption != model.Unencrypted {
			syncers.Go(func() { a.publishKey(ctx, &publicKey) })
		}
	}
	reconcile.Loop{
		Network: c.network, Feed: feed,
		Report: func(o reconcile.Outcome) {
			if len(o.Repaired) > 0 || o.Err != nil {
				a.metrics.Repair(o.Err)
			}
			if !o.PublicKey.IsZero() {
				publicKey.Store(&o.PublicKey)
			}
			a.differences.Report(countKinds(o.Repaired), countKinds(o.Left))
			a.logRepair(o)
		},
		InForce: func(u cluster.Update) {
			if u.Nodes != nil {
				a.health.set(partPeers, nil)
			}
			if u.Policies != nil {
				inForce.setInForce()
			}
			if !u.PoliciesSeen.IsZero() && u.Policies.Enforced {
				a.metrics.PolicyInForce(time.Since(u.PoliciesSeen))
			}
		},
	}.Run(ctx)
	syncers.Wait()
	a.differences.Forget()
	a.health.forget(partOVS, partPeers, partPolicies, partKey)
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
