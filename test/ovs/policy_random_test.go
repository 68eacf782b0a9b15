package ovs_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	policyv1beta1 "sigs.k8s.io/network-policy-api/apis/v1beta1"
)

var (
	policySeed   = flag.Uint64("policy.seed", 1, "the seed of TestPolicyVerdictsAreThoseOfAPlainReading")
	policyRounds = flag.Int("policy.rounds", map[bool]int{true: 25, false: 3}[userspace], "its sets of policies")
)

// A world is random pods and policies, and a reading of them that shares no code with the product.
type world struct {
	random          *rand.Rand
	pods            []*kubePod
	namespaces      map[string]map[string]string
	policies        []*networkingv1.NetworkPolicy
	clusterPolicies []*policyv1beta1.ClusterNetworkPolicy
	audited         map[string]bool
}

var (
	worldNamespaces = []string{"shop", "bank", "zoo"}
	worldPorts      = []int32{79, 80, 81, 1023, 1024, 8080, 50051}
	worldSenders    = map[corev1.Protocol]sender{corev1.ProtocolTCP: sendSYN, corev1.ProtocolUDP: sendUDP, corev1.ProtocolSCTP: sendSCTP}
)

func pick[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

func some[T any](w *world, most int, one func() T) (all []T) {
	for range w.random.IntN(most + 1) {
		all = append(all, one())
	}
	return all
}

func (w *world) protocol() corev1.Protocol {
	return pick(w, corev1.ProtocolTCP, corev1.ProtocolTCP, corev1.ProtocolUDP, corev1.ProtocolUDP, corev1.ProtocolSCTP)
}

func (w *world) labels() string { return pick(w, "", "a=1", "a=2", "a=1,b=1", "a=2,b=2", "b=1") }

func (w *world) selector() *metav1.LabelSelector {
	key, value := pick(w, "a", "b"), pick(w, "1", "2")
	with := func(operator metav1.LabelSelectorOperator, values ...string) metav1.LabelSelector {
		return metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: key, Operator: operator, Values: values}}}
	}
	return new(pick(w, metav1.LabelSelector{}, metav1.LabelSelector{}, metav1.LabelSelector{MatchLabels: map[string]string{key: value}},
		with("In", "1", value), with("NotIn", value), with("Exists"), with("DoesNotExist")))
}

func (w *world) peer() (p networkingv1.NetworkPolicyPeer) {
	switch w.random.IntN(5) {
	case 0:
		p.PodSelector = w.selector()
	case 1:
		p.NamespaceSelector = w.selector()
	case 2:
		p.PodSelector, p.NamespaceSelector = w.selector(), w.selector()
	default:
		f := pick(w, families...)
		around := func(hostBits ...int) netip.Prefix {
			a := pick(w, pick(w, w.pods...).Addr(f), pick(w, w.pods...).Addr(f), lanAddr(outside, f))
			return netip.PrefixFrom(a, max(0, a.BitLen()-pick(w, hostBits...))).Masked()
		}
		block := around(0, 2, 8, 9, 90, 128)
		p.IPBlock = &networkingv1.IPBlock{CIDR: block.String()}
		for _, except := range some(w, 3, func() netip.Prefix { return around(0, 1) }) {
			if block.Overlaps(except) && except.Bits() > block.Bits() {
				p.IPBlock.Except = append(p.IPBlock.Except, except.String())
			}
		}
	}
	return p
}

func (w *world) port() networkingv1.NetworkPolicyPort {
	p := networkingv1.NetworkPolicyPort{Protocol: new(w.protocol())}
	switch a, b := pick(w, worldPorts...), pick(w, worldPorts...); w.random.IntN(5) {
	case 0:
	case 1:
		p.Port = new(intstr.FromInt32(a))
	case 2:
		p.Port, p.EndPort = new(intstr.FromInt32(min(a, b))), new(max(a, b))
	default:
		p.Port = new(intstr.FromString(pick(w, "web", "admin")))
	}
	return p
}

func (w *world) policy(name string) *networkingv1.NetworkPolicy {
	const in, out = networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress
	return &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: pick(w, worldNamespaces...), Name: name, UID: types.UID(name)}, Spec: networkingv1.NetworkPolicySpec{
		PodSelector: *w.selector(), PolicyTypes: pick(w, []networkingv1.PolicyType{in}, []networkingv1.PolicyType{out}, []networkingv1.PolicyType{in, out}),
		Ingress: some(w, 4, func() networkingv1.NetworkPolicyIngressRule {
			return networkingv1.NetworkPolicyIngressRule{From: some(w, 3, w.peer), Ports: some(w, 3, w.port)}
		}),
		Egress: some(w, 4, func() networkingv1.NetworkPolicyEgressRule {
			return networkingv1.NetworkPolicyEgressRule{To: some(w, 3, w.peer), Ports: some(w, 3, w.port)}
		}),
	}}
}

func selects(s *metav1.LabelSelector, labels map[string]string) bool {
	for key, want := range s.MatchLabels {
		if labels[key] != want {
			return false
		}
	}
	for _, e := range s.MatchExpressions {
		value, has := labels[e.Key]
		in := has && slices.Contains(e.Values, value)
		if !map[metav1.LabelSelectorOperator]bool{"In": in, "NotIn": !in, "Exists": has, "DoesNotExist": !has}[e.Operator] {
			return false
		}
	}
	return true
}

// An end is an address, and the pod that has it, if any.
type end struct {
	addr netip.Addr
	pod  *kubePod
}

func (w *world) isPeer(p networkingv1.NetworkPolicyPeer, own string, e end) bool {
	holds := func(cidr string) bool { return netip.MustParsePrefix(cidr).Contains(e.addr) }
	switch {
	case p.IPBlock != nil:
		return holds(p.IPBlock.CIDR) && !slices.ContainsFunc(p.IPBlock.Except, holds)
	case e.pod == nil, p.PodSelector != nil && !selects(p.PodSelector, e.pod.object.Labels):
		return false
	case p.NamespaceSelector == nil:
		return e.pod.object.Namespace == own
	}
	return selects(p.NamespaceSelector, w.namespaces[e.pod.object.Namespace])
}

func isPort(p networkingv1.NetworkPolicyPort, server end, protocol corev1.Protocol, port int32) bool {
	switch {
	case *p.Protocol != protocol || p.Port == nil:
		return *p.Protocol == protocol
	case p.Port.Type == intstr.String:
		return server.pod != nil && slices.Contains(server.pod.object.Spec.Containers[0].Ports, corev1.ContainerPort{Name: p.Port.StrVal, Protocol: protocol, ContainerPort: port})
	case p.EndPort != nil:
		return p.Port.IntVal <= port && port <= *p.EndPort
	}
	return p.Port.IntVal == port
}

func (w *world) allows(from, to end, protocol corev1.Protocol, port int32) bool {
	for direction, ends := range map[networkingv1.PolicyType][2]end{networkingv1.PolicyTypeEgress: {from, to}, networkingv1.PolicyTypeIngress: {to, from}} {
		subject, other := ends[0].pod, ends[1]
		isolated, allowed := false, false
		for _, p := range w.policies {
			if subject == nil || p.Namespace != subject.object.Namespace || !selects(&p.Spec.PodSelector, subject.object.Labels) || !slices.Contains(p.Spec.PolicyTypes, direction) {
				continue
			}
			isolated = true
			rules := p.Spec.Egress
			if direction == networkingv1.PolicyTypeIngress {
				rules = nil
				for _, r := range p.Spec.Ingress {
					rules = append(rules, networkingv1.NetworkPolicyEgressRule{To: r.From, Ports: r.Ports})
				}
			}
			for _, r := range rules {
				allowed = allowed || ((len(r.To) == 0 || slices.ContainsFunc(r.To, func(peer networkingv1.NetworkPolicyPeer) bool { return w.isPeer(peer, p.Namespace, other) })) &&
					(len(r.Ports) == 0 || slices.ContainsFunc(r.Ports, func(p networkingv1.NetworkPolicyPort) bool { return isPort(p, to, protocol, port) })))
			}
		}
		action := w.tierSays(policyv1beta1.AdminTier, direction, from, to, protocol, port)
		switch {
		case action == "Pass" && isolated && !allowed && !w.audited[subject.object.Namespace]:
			action = "Deny"
		case action == "Pass" && !allowed:
			action = w.tierSays(policyv1beta1.BaselineTier, direction, from, to, protocol, port)
		}
		if action == "Deny" {
			return false
		}
	}
	return true
}

// change replaces some policies and labels, so that each round tests an update of the last one's flows.
func (w *world) change(c *kube) {
	for i := range 5 {
		if len(w.policies) <= i {
			w.policies = append(w.policies, nil)
		} else if w.random.IntN(2) == 0 {
			continue
		} else {
			c.Delete("networkpolicies", w.policies[i])
		}
		w.policies[i] = w.policy(fmt.Sprint("policy-", i))
		c.Put("networkpolicies", w.policies[i])
	}
	relabelled, namespace, labels := pick(w, w.pods...).object, pick(w, worldNamespaces...), w.labels()
	relabelled.Labels, w.namespaces[namespace] = c.labels(w.labels()), c.labels(labels)
	c.Put("pods", relabelled)
	if w.audited[namespace] = w.random.IntN(5) == 0; w.audited[namespace] {
		c.audit(namespace, labels)
	} else {
		c.namespace(namespace, labels)
	}
	w.changeClusterPolicies(c)
	c.sync()
}

func TestPolicyVerdictsAreThoseOfAPlainReading(t *testing.T) {
	t.Parallel()
	c, w := startKube(t, keys{}), &world{random: rand.New(rand.NewPCG(*policySeed, 0)), namespaces: map[string]map[string]string{}, audited: map[string]bool{}}
	for i := range 8 {
		ports := []corev1.ContainerPort{{Name: "web"}, {Name: "admin"}}
		for i := range ports {
			ports[i].Protocol, ports[i].ContainerPort = w.protocol(), pick(w, worldPorts[:3]...)
		}
		w.pods = append(w.pods, c.run(1+i%2, worldNamespaces[i%3], fmt.Sprint("pod", i), w.labels(), ports...))
	}
	c.lan.routeServices(1)
	outsideEar, counts := c.lan.overhearOutside(), map[bool]int{}
	for round := range *policyRounds {
		w.change(c)
		r := c.trial()
		for range 250 {
			from, to, f, protocol, port := pick(w, w.pods...), pick(w, w.pods...), pick(w, families...), w.protocol(), pick(w, slices.Concat(worldPorts, worldPorts[:3])...)
			var client host = from
			source, destination, e := end{from.Addr(f), from}, end{to.Addr(f), to}, to.ear
			address := pick(w, to.Addr(f), serviceOf(to.Addr(f)))
			switch {
			case protocol == corev1.ProtocolSCTP && (from == to || port >= 32768):
				continue // on the userspace datapath that may pass for a reply
			case protocol == corev1.ProtocolSCTP: // which not every kernel can translate
				address = to.Addr(f)
			case from == to && (to.site.number == 2 || w.random.IntN(2) == 0):
				destination, address, e = end{addr: lanAddr(outside, f)}, lanAddr(outside, f), outsideEar
			case from == to:
				client, source, address = c.lan, end{addr: lanAddr(outside, f)}, serviceOf(to.Addr(f))
			}
			allowed := w.allows(source, destination, protocol, port)
			r.send(worldSenders[protocol], client, netip.AddrPortFrom(address, uint16(port)), e, allowed)
			counts[allowed]++
		}
		t.Cleanup(func() {
			if text, _ := json.Marshal([]any{w.policies, w.clusterPolicies}); t.Failed() && round == c.epoch-2 {
				t.Logf("round %d had the namespaces %v, of which %v were audited, and these policies:\n%s", round, w.namespaces, w.audited, text)
			}
		})
		if r.check(); t.Failed() {
			return
		}
	}
	if t.Logf("%d packets were allowed, and %d denied", counts[true], counts[false]); counts[false] == 0 {
		t.Error("the policies denied nothing")
	}
	for _, a := range c.agents {
		a.wantStatus(true, "as it should be", "NetworkPolicies are enforced, and the cluster has 6; so are ClusterNetworkPolicies")
	}
}
