package reconcile

import (
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/firewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
)

// sentPolicies are those that the loop last gave the switch.
type sentPolicies struct {
	version uint64
	effects map[uint64]uint64 // a digest of what each of their flows does, by cookie
	table   firewall.Table
}

// apply sends only the flows that differ from those it sent last, if the bridge still has those.
func (e *sentPolicies) apply(s node, shared model.Network, p model.Policies) error {
	markers, err := s.OVS.Flows(pipeline.PolicyMarkerCookie)
	if err != nil {
		return err
	}
	removals := []openflow.Message{openflow.Delete(pipeline.PolicyMarkerCookie)}
	_, known, _ := description.Node{Flows: markers}.Policies(e.version)
	if !known {
		removals, *e = pipeline.DeletePolicy(p), sentPolicies{}
	}

	// The firewall comes first: it drops the packets of a pod that the flows mark and it does not know.
	want := description.OfPolicies(shared, p)
	differs := !known || description.Compare(description.Node{Firewall: want.PolicyFirewall}, description.Node{Firewall: e.table}).Firewall.Differs
	if differs && p.Isolate() {
		if err := firewall.ReplacePolicies(s.Config.Bridge, want.PolicyFirewall); err != nil {
			return err
		}
		if err := s.purgeBeforeFirstPolicies(); err != nil {
			return err
		}
	}
	effects := make(map[uint64]uint64, len(want.Flows))
	changed := slices.DeleteFunc(want.Flows, func(f openflow.Flow) bool {
		effects[f.Cookie] = digest.Of(f.Effect())
		return !pipeline.IsMarker(f) && e.effects[f.Cookie] == effects[f.Cookie]
	})
	for cookie := range e.effects {
		if _, stays := effects[cookie]; !stays {
			removals = append(removals, openflow.Delete(cookie))
		}
	}
	e.version, e.effects, e.table = p.Version, effects, want.PolicyFirewall
	if err := s.OVS.ChangeFlows(removals, changed); err != nil || !differs || p.Isolate() {
		return err
	}
	// A table that is to go must outlast the flows that leave packets to it.
	if err := s.OVS.Revalidate(); err != nil {
		return err
	}
	return firewall.ReplacePolicies(s.Config.Bridge, firewall.Table{})
}

// purgeBeforeFirstPolicies comes between the firewall and the flows. The switch judges each cached flow anew by its
// first packet. A reply from before the firewall vouched for those would be logged as a denied connection.
func (s node) purgeBeforeFirstPolicies() error {
	if some, err := s.OVS.Flows(pipeline.DropIngress.Cookie()); err != nil || len(some) > 0 {
		return err
	}
	return s.OVS.Purge()
}
