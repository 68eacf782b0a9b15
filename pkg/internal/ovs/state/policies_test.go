package state

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// Later releases must read this, since policies outlive the agent that stored them.
const policiesVersion1 = `{"v":1,"sum":"9393674788383680323","policies":{"enforced":true,"count":2,"warnings":["a warning"],"namespaces":[{"ns":1,"isolated":2}],"endpoints":[{"ns":1,"pod":2,"identity":3,"addrs":["10.0.0.2"],"local":true,"isolated":1}],"rules":[{"id":4,"direction":1,"subjects":[3],"peers":[5]},{"id":6,"direction":2,"subjects":[3],"blocks":["fd00::/8"],"ports":[{"protocol":6,"first":7,"last":8,"identity":5}]}]}}`

func TestPoliciesOfVersion1(t *testing.T) {
	want := model.Policies{
		Enforced: true, Count: 2, Warnings: []string{"a warning"}, Namespaces: []model.Namespace{{Key: 1, Isolated: model.Egress}},
		Endpoints: []model.Endpoint{{Key: model.Key{Namespace: 1, Pod: 2}, Identity: 3, Addrs: []netip.Addr{netip.MustParseAddr("10.0.0.2")}, Local: true, Isolated: model.Ingress}},
		Rules: []model.Rule{
			{ID: 4, Direction: model.Ingress, Subjects: []uint32{3}, Peers: []uint32{5}},
			{ID: 6, Direction: model.Egress, Subjects: []uint32{3}, Blocks: []netip.Prefix{netip.MustParsePrefix("fd00::/8")}, Ports: []model.Ports{{Protocol: 6, First: 7, Last: 8, Identity: 5}}},
		},
	}
	encoded, unknown := EncodePolicies(want), model.Policies{Unknown: true}
	if want.Version = encoded.Version; string(encoded.data) != strings.Replace(policiesVersion1, `"v":1`, `"v":2`, 1) {
		t.Errorf("they are stored as %s", encoded.data)
	}
	s := Open(t.TempDir(), t.TempDir(), "br0")
	defer s.Close()
	for text, want := range map[string]model.Policies{
		policiesVersion1: want, strings.Replace(policiesVersion1, `"last":8`, `"last":9`, 1): unknown, policiesVersion1[:100]: unknown, "": unknown,
	} {
		if err := s.WritePolicies(EncodedPolicies{data: []byte(text)}); err != nil {
			t.Fatal(err)
		}
		got, err := s.Policies()
		if diff := cmp.Diff(want, got, cmpopts.EquateComparable(netip.Addr{}, netip.Prefix{})); diff != "" || err != nil {
			t.Errorf("%s: %v (-want +got):\n%s", text, err, diff)
		}
	}
	for _, tooMany := range []model.Policies{want, {}} {
		err := s.WritePolicies(EncodedPolicies{tooMany, make([]byte, maxFile+1)})
		if left, _ := s.Policies(); err == nil || left.Version != 0 || left.Unknown != tooMany.Isolate() {
			t.Errorf("policies beyond the limit gave %v, and left %+v", err, left)
		}
	}
}

func TestPoliciesOfVersion2(t *testing.T) {
	const added = `{"enforced":true,"count":0,"clusterCount":1,"audited":["shop"],"endpoints":[{"ns":1,"pod":2,"identity":3,"selected":2,"audited":true}],` +
		`"rules":[{"id":4,"direction":2,"subjects":[3],"tier":2,"action":3,"namespaces":[1]}],"clusterWide":2,"gateways":["10.0.0.1"]}`
	encoded := EncodePolicies(model.Policies{
		Enforced: true, ClusterCount: 1, Audited: []string{"shop"}, ClusterWide: model.Egress, Gateways: []netip.Addr{netip.MustParseAddr("10.0.0.1")},
		Endpoints: []model.Endpoint{{Key: model.Key{Namespace: 1, Pod: 2}, Identity: 3, Selected: model.Egress, Audited: true}},
		Rules:     []model.Rule{{ID: 4, Direction: model.Egress, Subjects: []uint32{3}, Tier: model.Baseline, Action: model.DenyUndescribed, Namespaces: []uint32{1}}},
	})
	if !strings.HasSuffix(string(encoded.data), `"policies":`+added+"}") {
		t.Errorf("they are stored as %s", encoded.data)
	}
}
