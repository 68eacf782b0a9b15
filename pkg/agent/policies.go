package agent

import (
	"context"
	"sync"

	"github.com/sluice-cni/sluice/pkg/internal/kube/policies"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/cluster"
)

// A config that has the key keeps pods closed until there are policies, so it asks for them too.
func (a *agent) enforcesPolicies(c *config) bool {
	return a.kube != nil && (a.networkPolicy || c.ovs.NetworkPolicy)
}

func (a *agent) followPolicies(ctx context.Context, c *config, feed *cluster.Feed, h *policyHealth, history *policies.History) {
	syncer := &policies.Syncer{
		Client: a.kube, Node: a.nodeName, Set: feed.SetPolicies, Log: a.log, Report: func(error) {},
		Failed: a.events.PolicyFailed, History: history,
	}
	if !a.enforcesPolicies(c) {
		syncer.Count(ctx)
		return
	}
	syncer.Report = h.setSource
	syncer.Enforce(ctx)
}

// policyHealth is well once the API server's policies have been put in force, for as long as it gives them.
type policyHealth struct {
	health  *health
	mu      sync.Mutex
	source  error
	inForce bool
}

func (h *policyHealth) setSource(err error) { h.change(func() { h.source = err }) }

func (h *policyHealth) setInForce() { h.change(func() { h.inForce = true }) }

func (h *policyHealth) change(do func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	do()
	if h.inForce || h.source != nil {
		h.health.set(partPolicies, h.source)
	} else {
		h.health.starting(partPolicies)
	}
}

// mayInstallNetworkPolicy is false while that key would close pods that run, because their policies are not stored yet.
func (a *agent) mayInstallNetworkPolicy() bool {
	c, _ := a.readConfig() // which the config's own loop reports
	return c == nil || c.network == nil || c.ovs.NetworkPolicy || c.network.NewStore().PoliciesStamp() != ""
}
