package agent

import (
	"context"
	"errors"

	"github.com/sluice-cni/sluice/pkg/internal/kube/policies"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/policy"
)

// A config that has the key keeps pods closed until there are policies, so it asks for them too.
func (a *agent) enforcesPolicies(c *config) bool {
	return a.kube != nil && (a.networkPolicy || c.ovs.NetworkPolicy)
}

func (a *agent) followPolicies(ctx context.Context, c *config) {
	syncer := &policies.Syncer{
		Client: a.kube, Node: a.nodeName, Enforcer: c.network.NewEnforcer(), Log: a.log,
		Report:  func(error) {},
		InForce: a.metrics.PolicyInForce,
		Failed:  func(f policy.Failure) { a.events.PolicyFailed(f.Policy, f.String()) },
	}
	if !a.enforcesPolicies(c) {
		syncer.Count(ctx)
		return
	}
	syncer.Report = func(err error) {
		if errors.Is(err, policies.ErrWaiting) {
			err = errStarting
		}
		a.health.set(partPolicies, err)
	}
	syncer.Enforce(ctx)
}

// mayInstallNetworkPolicy is false while that key would close pods that run, because their policies are not stored yet.
func (a *agent) mayInstallNetworkPolicy() bool {
	c, _ := a.readConfig() // which the config's own loop reports
	return c == nil || c.network == nil || c.ovs.NetworkPolicy || c.network.HasPolicies()
}
