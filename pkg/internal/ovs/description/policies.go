package description

import (
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/firewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
)

// OfPolicies returns the part that enforces the policies. No other part depends on them.
func OfPolicies(shared model.Network, p model.Policies) Node {
	return Node{Flows: pipeline.Policy(shared, p), PolicyFirewall: firewall.OfPolicies(shared, p)}
}

// HasStoredPolicies reports whether the node's flows are for policies that were once stored.
func (n Node) HasStoredPolicies() bool {
	return slices.ContainsFunc(n.Flows, func(f openflow.Flow) bool { return f.Cookie == pipeline.PolicyMarkerCookie })
}

// WithoutPolicies takes out of what a node has all that is for policies, so that it is neither reported nor removed.
func WithoutPolicies(have Node) Node {
	have.Flows = slices.DeleteFunc(slices.Clone(have.Flows), func(f openflow.Flow) bool { return pipeline.IsPolicy(f.Cookie) })
	have.PolicyFirewall = firewall.Table{}
	return have
}
