package policy_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	policyv1beta1 "sigs.k8s.io/network-policy-api/apis/v1beta1"
	"sigs.k8s.io/yaml"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/policy"
)

func newClusterPolicy(t *testing.T, name, spec string) *policyv1beta1.ClusterNetworkPolicy {
	t.Helper()
	p := &policyv1beta1.ClusterNetworkPolicy{ObjectMeta: metav1.ObjectMeta{Name: name}}
	if err := yaml.UnmarshalStrict([]byte(spec), &p.Spec); err != nil {
		t.Fatal(err)
	}
	return p
}

// The explanation, and the verdict that ends a revoked connection, must agree on each tier.
func TestTiersApplyInOrder(t *testing.T) {
	web, outside := newPod("shop", "web", "here", "web", "10.0.0.2"), netip.MustParseAddr("192.0.2.1")
	record := model.Pod{Namespace: "shop", Addresses: []model.Address{{Prefix: netip.MustParsePrefix("10.0.0.2/24")}}, Link: model.Link{PodKey: policy.KeyOf(web).Pod}}
	const allows, denies = `{egress: [{}]}`, `{policyTypes: [Egress]}`
	for _, c := range []struct {
		admin, namespaced, mode, baseline string
		allowed                           bool
	}{
		{"Accept", denies, "", "Deny", true}, {"Deny", allows, "audit", "Accept", false},
		{"Pass", allows, "", "Deny", true}, {"Pass", denies, "", "Accept", false}, {"Pass", `{}`, "", "Deny", false}, {"Pass", `{}`, "", "Pass", true},
		{"Pass", denies, " Audit", "Pass", true}, {"Pass", denies, "audit", "Deny", false}, {"Pass", denies, "yes", "Accept", false},
	} {
		const spec = `{tier: %s, priority: %d, subject: {namespaces: {}}, egress: [{action: %s, to: [{networks: [192.0.2.0/24]}]}]}`
		cluster := policy.Cluster{
			Pods: []*corev1.Pod{web}, Policies: []*networkingv1.NetworkPolicy{newPolicy(t, "p", c.namespaced)},
			Namespaces: []*corev1.Namespace{{ObjectMeta: metav1.ObjectMeta{Name: "shop", Annotations: map[string]string{policy.ModeAnnotation: c.mode}}}},
			ClusterPolicies: []*policyv1beta1.ClusterNetworkPolicy{
				newClusterPolicy(t, "a-later-one", fmt.Sprintf(spec, "Admin", 6, "Deny")), newClusterPolicy(t, "admin", fmt.Sprintf(spec, "Admin", 5, c.admin)),
				newClusterPolicy(t, "baseline", fmt.Sprintf(spec, "Baseline", 1, c.baseline)),
			},
		}
		compiled := policy.Compile(cluster, "here")
		explained := policy.Read(cluster).Explain(policy.Connection{From: policy.End{Pod: web}, To: policy.End{Addr: outside}}, model.Egress)
		if judged := compiled.RulesOf(record).Allow(model.Connection{Direction: model.Egress, Peer: outside}); judged != c.allowed || explained.Allowed() != c.allowed {
			t.Errorf("%+v: the verdict is %t, and the explanation %+v", c, judged, explained)
		}
		if warned := len(compiled.Warnings) > 0; warned != (c.mode == "yes") {
			t.Errorf("%+v: the warnings are %q", c, compiled.Warnings)
		}
	}
}

func TestNetworkPoliciesCannotCrowdOutAClusterPolicy(t *testing.T) {
	c := policy.Cluster{Pods: []*corev1.Pod{newPod("shop", "web", "here", "web", "")}, Namespaces: namespaces}
	for i := range 5000 {
		c.Pods = append(c.Pods, newPod("bank", fmt.Sprint("pod", i), "there", fmt.Sprint(i), ""))
	}
	for i := range 120 {
		c.Policies = append(c.Policies, newPolicy(t, fmt.Sprint("large", i), `{ingress: [{from: [{namespaceSelector: {}}]}]}`))
	}
	const rule = `{action: Deny, from: [{pods: {podSelector: {matchExpressions: [{key: app, operator: Exists}]}}}]},`
	c.ClusterPolicies = append(c.ClusterPolicies, newClusterPolicy(t, "larger", `{tier: Admin, subject: {namespaces: {}}, ingress: [`+rule+rule+`]}`),
		newClusterPolicy(t, "too-large", `{tier: Admin, priority: 1, subject: {namespaces: {}}, ingress: [`+strings.Repeat(rule, 50)+`]}`))
	r := policy.Compile(c, "here")
	refused := slices.DeleteFunc(r.Failures, func(f policy.Failure) bool { return f.Policy.Kind != policy.ClusterKind })
	if last := r.Rules[len(r.Rules)-1]; len(refused) != 1 || refused[0].Policy.Name != "too-large" || last.Action != model.Deny || len(last.Blocks) != 2 {
		t.Errorf("it refused %v, and the last rule is %+v", refused, last)
	}
}

func TestANamespaceGainsNothingByAnothersKey(t *testing.T) {
	var trusted, twin string
	for i, seen := 0, map[uint32]string{}; trusted == ""; i++ {
		twin = fmt.Sprint("team-", i)
		key := model.KeyOf(twin, "", "").Namespace
		trusted, seen[key] = seen[key], twin
	}
	r := policy.Compile(policy.Cluster{
		Pods:            []*corev1.Pod{newPod("shop", "web", "here", "web", ""), newPod(trusted, "a", "there", "a", ""), newPod(twin, "b", "there", "b", "")},
		Namespaces:      append([]*corev1.Namespace{{ObjectMeta: metav1.ObjectMeta{Name: trusted, Labels: map[string]string{"a": "b"}}}, {ObjectMeta: metav1.ObjectMeta{Name: twin}}}, namespaces...),
		ClusterPolicies: []*policyv1beta1.ClusterNetworkPolicy{newClusterPolicy(t, "p", `{tier: Admin, subject: {namespaces: {}}, ingress: [{action: Accept, from: [{namespaces: {matchLabels: {a: b}}}]}]}`)},
	}, "here")
	if len(r.Rules) != 1 || len(r.Rules[0].Namespaces) > 0 || len(r.Rules[0].Peers) != 1 {
		t.Errorf("the rules are %+v", r.Rules)
	}
}
