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

// Policies reports whether the node's flows are for policies that were once stored, whether those have a version, and whether they isolate any pod.
func (n Node) Policies(version uint64) (some, ofVersion, isolate bool) {
	for _, f := range n.Flows {
		if f.Cookie == pipeline.PolicyMarkerCookie {
			some, ofVersion = true, ofVersion || f.Key() == pipeline.PolicyMarker(version).Key()
		} else if pipeline.IsPolicy(f.Cookie) {
			isolate = true
		}
	}
	return some, ofVersion, isolate
}

// WithoutPolicies takes out of what a node has all that is for policies, so that it is neither reported nor removed.
func WithoutPolicies(have Node) Node {
	have.Flows = slices.DeleteFunc(slices.Clone(have.Flows), func(f openflow.Flow) bool { return pipeline.IsPolicy(f.Cookie) })
	have.PolicyFirewall = firewall.Table{}
	return have
}
