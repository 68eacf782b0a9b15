package policy_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/policy"
)

// test/ovs has the verdicts of the real switch on random policies.

func newPolicy(t *testing.T, name, spec string) *networkingv1.NetworkPolicy {
	t.Helper()
	p := &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}}
	if err := yaml.UnmarshalStrict([]byte(spec), &p.Spec); err != nil {
		t.Fatal(err)
	}
	return p
}

func newPod(namespace, name, node, app, ip string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(name), Labels: map[string]string{"app": app}},
		Spec:       corev1.PodSpec{NodeName: node}, Status: corev1.PodStatus{PodIP: ip},
	}
}

var namespaces = []*corev1.Namespace{{ObjectMeta: metav1.ObjectMeta{Name: "shop"}}, {ObjectMeta: metav1.ObjectMeta{Name: "bank", Labels: map[string]string{"trusted": "yes"}}}}

var plainData = cmp.Options{cmpopts.EquateComparable(netip.Addr{}, netip.Prefix{}), cmpopts.EquateEmpty()}

func TestAWrongPolicyIsolatesAndAllowsNothing(t *testing.T) {
	for spec, words := range map[string]string{
		`{ingress: [{}, {from: [{ipBlock: {cidr: 10.0.0.0/33}}]}]}`:                              "ingress rule 2 is wrong",
		`{ingress: [{from: [{ipBlock: {cidr: 10.0.0.0/8, except: [nine]}}]}]}`:                   "nine",
		`{ingress: [{from: [{}]}]}`:                                                              "no selector and no ipBlock",
		`{ingress: [{from: [{podSelector: {matchExpressions: [{key: a, operator: Near}]}}]}]}`:   "Near",
		`{ingress: [{from: [{namespaceSelector: {matchLabels: {a: "b c"}}}]}]}`:                  "b c",
		`{ingress: [{ports: [{protocol: DCCP}]}]}`:                                               "use TCP, UDP or SCTP",
		`{ingress: [{ports: [{port: 90, endPort: 80}]}]}`:                                        "90 to 80",
		`{ingress: [{ports: [` + strings.Repeat("{port: 1},", policy.MaxTerms) + `{port: 2}]}]}`: "the limit is 10000",
		`{ingress: [{}], podSelector: {matchExpressions: [{key: app, operator: In}]}}`:           "its podSelector is wrong",
	} {
		c := policy.Cluster{Pods: []*corev1.Pod{newPod("shop", "web", "here", "web", "")}, Policies: []*networkingv1.NetworkPolicy{
			newPolicy(t, "wrong", spec), newPolicy(t, "right", `{ingress: [{ports: [{port: 80}]}]}`),
		}}
		r := policy.Compile(c, "here")
		if len(r.Failures) != 1 || !strings.Contains(r.Warnings[0], words) {
			t.Errorf("%.80s: got %.200q, want %q", spec, r.Warnings, words)
		}
		if len(r.Rules) != 1 || r.Rules[0].Ports[0].First != 80 || r.Endpoints[0].Isolated != model.Ingress {
			t.Errorf("%.80s: got %+v, want an isolated pod with the other policy's rule", spec, r.Policies)
		}
	}
}

func TestBlocksAsTheAPIServerHasStoredThem(t *testing.T) {
	for block, want := range map[string]string{
		`{cidr: 10.1.2.3/8}`:                           "[10.0.0.0/8]",
		`{cidr: 010.000.0.0/8}`:                        "[10.0.0.0/8]",
		`{cidr: 10.0.0.0/8, except: [10.0.0.0/10]}`:    "[10.64.0.0/10 10.128.0.0/9]",
		`{cidr: "::/0", except: ["::/1", "c000::/2"]}`: "[8000::/2]",
	} {
		c := policy.Cluster{Pods: []*corev1.Pod{newPod("shop", "web", "here", "web", "")}, Policies: []*networkingv1.NetworkPolicy{newPolicy(t, "p", `{ingress: [{from: [{ipBlock: `+block+`}]}]}`)}}
		if r := policy.Compile(c, "here"); len(r.Rules) != 1 || fmt.Sprint(r.Rules[0].Blocks) != want {
			t.Errorf("%s: got %+v, want %s", block, r.Policies, want)
		}
	}
}

func TestWhichPodsAreEndpoints(t *testing.T) {
	pods := map[string]*corev1.Pod{}
	for i, name := range []string{"local", "peer", "static", "unbound", "host", "done", "old"} {
		pods[name] = newPod("bank", name, "there", "a", fmt.Sprint("10.0.0.", i))
	}
	pods["local"].Namespace, pods["local"].Spec.NodeName = "shop", "here"
	pods["static"].Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "as the kubelet has it"}
	pods["unbound"].Spec.NodeName, pods["host"].Spec.HostNetwork, pods["done"].Status.Phase = "", true, corev1.PodSucceeded
	heir := newPod("shop", "heir", "there", "a", pods["old"].Status.PodIP)
	heir.CreationTimestamp = metav1.NewTime(time.Now())
	c := policy.Cluster{
		Pods: []*corev1.Pod{heir, newPod("unknown", "stranger", "there", "a", "10.0.1.1")}, Namespaces: namespaces,
		Policies: []*networkingv1.NetworkPolicy{newPolicy(t, "p", `{ingress: [{from: [{namespaceSelector: {matchExpressions: [{key: trusted, operator: Exists}]}}]}]}`)},
	}
	for _, p := range pods {
		c.Pods = append(c.Pods, p)
	}
	got := map[model.Key]string{}
	for _, e := range policy.Compile(c, "here").Endpoints {
		got[e.Key] = fmt.Sprint(e.Addrs)
	}
	want := map[model.Key]string{
		model.KeyOf("shop", "local", "local"): "[10.0.0.0]", model.KeyOf("bank", "peer", "peer"): "[10.0.0.1]",
		model.KeyOf("bank", "static", "as the kubelet has it"): "[10.0.0.2]", model.KeyOf("bank", "old", "old"): "[]",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

// The agent compiles again only for a pod that the last result depends on, and compares results to skip an update.
func TestTheResultDependsOnlyOnWhatItSays(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	specs := []string{
		`{ingress: [{from: [{podSelector: {matchLabels: {app: a}}}]}]}`,
		`{podSelector: {matchLabels: {app: b}}, egress: [{to: [{namespaceSelector: {matchLabels: {trusted: "yes"}}, podSelector: {matchLabels: {app: c}}}]}]}`,
		`{podSelector: {matchLabels: {app: c}}, egress: [{ports: [{port: http}]}]}`,
		`{podSelector: {matchLabels: {app: d}}, ingress: [{from: [{ipBlock: {cidr: 10.0.0.0/8}}], ports: [{port: http}]}]}`,
	}
	ignored := 0
	for range 300 {
		c := policy.Cluster{Namespaces: namespaces, Policies: []*networkingv1.NetworkPolicy{newPolicy(t, "p", pick(specs...)), newPolicy(t, "q", pick(specs...))}}
		for i := range 8 {
			p := newPod(pick("shop", "bank"), fmt.Sprint("pod", i), pick("here", "there", "there"), pick("a", "b", "c", "d"), fmt.Sprint("10.0.0.", random.IntN(12)))
			p.Spec.Containers = []corev1.Container{{Ports: []corev1.ContainerPort{{Name: pick("http", "", ""), ContainerPort: 80}}}}
			c.Pods = append(c.Pods, p)
		}
		with, last := policy.Compile(c, "here"), c.Pods[7]
		c.Pods = c.Pods[:7]
		slices.Reverse(c.Pods)
		slices.Reverse(c.Policies)
		without := policy.Compile(c, "here")
		if with.DependsOn(last) && without.DependsOn(last) {
			continue
		}
		ignored++
		if diff := cmp.Diff(with.Policies, without.Policies, plainData); diff != "" {
			t.Fatalf("the result does depend on %+v (-with +without):\n%s", last, diff)
		}
	}
	if ignored < 50 {
		t.Errorf("only %d pods were ignored", ignored)
	}
}

func TestExplainNamesThePoliciesAndRules(t *testing.T) {
	web, db := newPod("bank", "web", "there", "web", ""), newPod("shop", "db", "here", "db", "")
	db.Spec.InitContainers = []corev1.Container{{RestartPolicy: new(corev1.ContainerRestartPolicyAlways), Ports: []corev1.ContainerPort{{Name: "sql", ContainerPort: 5432}}}}
	c := policy.Cluster{Namespaces: namespaces, Policies: []*networkingv1.NetworkPolicy{
		newPolicy(t, "sql", `{ingress: [{ports: [{port: 22}], from: [{podSelector: {}}]}, {ports: [{port: sql}], from: [{namespaceSelector: {matchLabels: {trusted: "yes"}}}]}]}`),
		newPolicy(t, "closed", `{}`), newPolicy(t, "others", `{podSelector: {matchLabels: {app: other}}, ingress: [{}]}`),
	}}
	for port, allowing := range map[uint16][]policy.RuleName{5432: {{Policy: "sql", Number: 2}}, 22: nil} {
		connection := policy.Connection{From: policy.End{Pod: web}, To: policy.End{Pod: db}, Protocol: corev1.ProtocolTCP, Port: port}
		if diff := cmp.Diff(policy.Judgement{Isolating: []string{"closed", "sql"}, Allowing: allowing}, policy.Read(c).Explain(connection, model.Ingress)); diff != "" {
			t.Errorf("port %d (-want +got):\n%s", port, diff)
		}
		if j := policy.Read(c).Explain(connection, model.Egress); !j.Allowed() {
			t.Errorf("port %d: no policy isolates the client, and got %+v", port, j)
		}
	}
}

func TestOnePolicyCannotUseUpTheNode(t *testing.T) {
	c := policy.Cluster{Pods: []*corev1.Pod{newPod("shop", "web", "here", "web", "")}, Namespaces: namespaces, Policies: []*networkingv1.NetworkPolicy{
		newPolicy(t, "huge", `{ingress: [`+strings.Repeat(`{from: [{namespaceSelector: {}}]},`, 5000)+`]}`), newPolicy(t, "right", `{ingress: [{}]}`),
	}}
	for i := range 1000 {
		c.Pods = append(c.Pods, newPod("bank", fmt.Sprint("pod", i), "there", fmt.Sprint(i), ""))
	}
	if r := policy.Compile(c, "here"); len(r.Failures) != 1 || r.Failures[0].Policy.Name != "huge" || len(r.Rules) != 1 {
		t.Errorf("got %d rules, and the warnings %q", len(r.Rules), r.Warnings)
	}
}

func TestTheLargestPoliciesGiveWayAtTheNodesLimit(t *testing.T) {
	c := policy.Cluster{Pods: []*corev1.Pod{newPod("shop", "web", "here", "web", "")}, Namespaces: namespaces}
	for i := range 5000 {
		c.Pods = append(c.Pods, newPod("bank", fmt.Sprint("pod", i), "there", fmt.Sprint(i), ""))
	}
	for i := range 120 {
		c.Policies = append(c.Policies, newPolicy(t, fmt.Sprint("large", i), `{ingress: [{from: [{namespaceSelector: {}}]}]}`))
	}
	c.Policies = append(c.Policies, newPolicy(t, "small", `{ingress: [{ports: [{port: 80}]}]}`))
	r := policy.Compile(c, "here")
	if len(r.Failures) != 21 || len(r.Rules) != 100 || len(r.Rules[99].Ports) != 1 || !strings.Contains(r.Warnings[0], "more than 500000") {
		t.Errorf("got %d failures, %d rules, and the warnings %q", len(r.Failures), len(r.Rules), r.Warnings)
	}
}
