package droplog

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
)

// A suggestion is what one workload needs in one direction: the ports of each peer.
type suggestion struct {
	subject   End
	direction string
	peers     map[string]networkingv1.NetworkPolicyPeer
	ports     map[string]map[portKey]bool
}

type portKey struct {
	protocol string
	number   uint16
}

// Suggest returns the NetworkPolicies that allow what was let through in audit mode, and says what they leave out.
// Each is named by what it allows, so applying later suggestions takes none of an earlier one's rules away.
func Suggest(records []Record) (policies []networkingv1.NetworkPolicy, warnings []string) {
	all := map[string]*suggestion{}
	for _, r := range records {
		subject, peer := r.To, r.From
		if r.Reason == "egress" {
			subject, peer = peer, subject
		}
		if problem := problemOf(r, subject, peer); problem != "" {
			warnings = append(warnings, problem)
			continue
		} else if !r.Audit {
			continue
		}
		key := fmt.Sprint(subject.Namespace, subject.Labels, r.Reason)
		if all[key] == nil {
			all[key] = &suggestion{subject, r.Reason, map[string]networkingv1.NetworkPolicyPeer{}, map[string]map[portKey]bool{}}
		}
		all[key].add(peerOf(peer, subject.Namespace), portKey{r.Protocol, r.Port})
	}
	for _, key := range slices.Sorted(maps.Keys(all)) {
		policies = append(policies, all[key].policy())
	}
	slices.Sort(warnings)
	return policies, slices.Compact(warnings)
}

func problemOf(r Record, subject, peer End) string {
	switch {
	case r.Reason == LeftOut:
		return fmt.Sprintf("the log of %s has left packets out, so rules may be missing: apply these, stay in audit mode, and ask again", cmp.Or(r.Node, "this node"))
	case !r.Audit:
		return ""
	case r.Port == 0:
		return fmt.Sprintf("%s from %s to %s is left out, since only a rule with no ports could allow it", r.Protocol, r.From, r.To)
	}
	for _, e := range []End{subject, peer} {
		if len(e.Labels) == 0 && (e.Namespace != "" || e.Address == subject.Address) {
			return fmt.Sprintf("the connections of %s are left out, since it has no label to select it by: give it one", e)
		}
	}
	return ""
}

func peerOf(e End, ownNamespace string) (p networkingv1.NetworkPolicyPeer) {
	if e.Namespace == "" {
		return networkingv1.NetworkPolicyPeer{IPBlock: &networkingv1.IPBlock{CIDR: model.Host(e.Address).String()}}
	}
	if p.PodSelector = (&metav1.LabelSelector{MatchLabels: e.Labels}); e.Namespace != ownNamespace {
		p.NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: e.Namespace}}
	}
	return p
}

func (s *suggestion) add(peer networkingv1.NetworkPolicyPeer, port portKey) {
	key := peer.String()
	if s.ports[key] == nil {
		s.peers[key], s.ports[key] = peer, map[portKey]bool{}
	}
	s.ports[key][port] = true
}

// policy has a rule for each set of ports.
func (s *suggestion) policy() networkingv1.NetworkPolicy {
	var rules []networkingv1.NetworkPolicyEgressRule
	index := map[string]int{}
	for _, key := range slices.Sorted(maps.Keys(s.peers)) {
		ports := slices.SortedFunc(maps.Keys(s.ports[key]), func(a, b portKey) int {
			return cmp.Or(cmp.Compare(a.number, b.number), cmp.Compare(a.protocol, b.protocol))
		})
		i, seen := index[fmt.Sprint(ports)]
		if !seen {
			i, rules = len(rules), append(rules, networkingv1.NetworkPolicyEgressRule{})
			for _, p := range ports {
				rules[i].Ports = append(rules[i].Ports, networkingv1.NetworkPolicyPort{Protocol: new(corev1.Protocol(p.protocol)), Port: new(intstr.FromInt32(int32(p.number)))})
			}
		}
		index[fmt.Sprint(ports)], rules[i].To = i, append(rules[i].To, s.peers[key])
	}

	spec := networkingv1.NetworkPolicySpec{PodSelector: metav1.LabelSelector{MatchLabels: s.subject.Labels}}
	name := "from-"
	if spec.PolicyTypes, spec.Egress = []networkingv1.PolicyType{networkingv1.PolicyTypeEgress}, rules; s.direction == "ingress" {
		name, spec.PolicyTypes, spec.Egress = "to-", []networkingv1.PolicyType{networkingv1.PolicyTypeIngress}, nil
		for _, r := range rules {
			spec.Ingress = append(spec.Ingress, networkingv1.NetworkPolicyIngressRule{From: r.To, Ports: r.Ports})
		}
	}
	text, _ := json.Marshal(spec) // nothing in it can fail
	name = fmt.Sprintf("%s%s-%08x", name, workloadName(s.subject.Labels), uint32(digest.Of(string(text))))
	return networkingv1.NetworkPolicy{
		TypeMeta:   metav1.TypeMeta{APIVersion: networkingv1.SchemeGroupVersion.String(), Kind: "NetworkPolicy"},
		ObjectMeta: metav1.ObjectMeta{Namespace: s.subject.Namespace, Name: name}, Spec: spec,
	}
}

var notInNames = regexp.MustCompile(`[^a-z0-9]+`)

func workloadName(labels map[string]string) string {
	name := cmp.Or(labels["app.kubernetes.io/name"], labels["app"], labels["k8s-app"], labels["name"], labels["run"])
	return cmp.Or(strings.Trim(notInNames.ReplaceAllString(strings.ToLower(name), "-"), "-"), "pods")
}
