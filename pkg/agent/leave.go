package agent

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/install/upkeep"
	"github.com/sluice-cni/sluice/pkg/internal/kube"
	"github.com/sluice-cni/sluice/pkg/internal/meta/podfacts"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/cluster"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/reconcile"
)

// replaceWithin is how long a DaemonSet that is deleted only to be made anew may be missing.
const replaceWithin = 5 * time.Second

// leave is for when all the agent's loops have ended. If no agent will come after this one, it leaves the
// node so that it works without. Across an upgrade, a reboot or an outage of the API server it does nothing.
func (a *agent) leave(set *kube.DaemonSet, r *upkeep.Reconciler) error {
	ctx, cancel := context.WithTimeout(context.Background(), 25*time.Second) // of the pod's 30
	defer cancel()
	if !a.isWithdrawn(ctx, set) {
		return nil
	}
	if a.install == installWrap {
		a.log.Info("unwrapping, because the DaemonSet has left this node")
		return errors.Join(r.Unwrap(ctx), os.RemoveAll(string(podfacts.Node)))
	}
	if time.Sleep(replaceWithin); !a.isWithdrawn(ctx, set) {
		return nil
	}
	a.log.Warn("the DaemonSet has left this node: its network goes on, but NetworkPolicies are no longer enforced, and only a CNI call repairs it")
	return errors.Join(a.leaveNetwork(ctx, r), os.RemoveAll(string(podfacts.Node)))
}

func (a *agent) isWithdrawn(ctx context.Context, set *kube.DaemonSet) bool {
	ctx, cancel := context.WithTimeout(ctx, askLimit)
	defer cancel()
	withdrawn, err := set.Withdrawn(ctx, a.nodeName)
	// A removal deletes the agent's account too. A pod that is deleted by force is refused in the same
	// way, which is reason enough to unwrap, but not to stop enforcing policies.
	if kube.IsRefusal(err) && a.install == installWrap {
		return true
	} else if err != nil {
		a.log.Warn("leaving the node as it is", "err", err)
	}
	return withdrawn
}

// leaveNetwork lifts the policies, which would cut off every pod that they have not heard of, and writes the peers into the config.
func (a *agent) leaveNetwork(ctx context.Context, r *upkeep.Reconciler) error {
	c := a.config.Load()
	if c.network == nil {
		return nil
	}
	peers, _, peersErr := c.network.NewStore().Peers()
	r.NetworkPolicy, r.Peers = false, []model.Peer{}
	for _, name := range slices.Sorted(maps.Keys(peers)) {
		r.Peers = append(r.Peers, peers[name])
	}
	// The policies go first, since the pods depend on nothing else.
	warning := "NetworkPolicies are not enforced, and no new node is reached, since the agent has been removed: install it again"
	lifted := reconcile.RepairWith(ctx, c.network, cluster.Update{Policies: &model.Policies{Warnings: []string{warning}}})
	if err := errors.Join(peersErr, lifted.Err, r.Sync(ctx)); err != nil {
		return err
	}
	if c, _ = a.readConfig(); c == nil || c.network == nil {
		return nil
	}
	return errors.Join(c.network.Declare(ctx), reconcile.Repair(ctx, c.network).Err)
}
