package ovs_test

import (
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	policyv1beta1 "sigs.k8s.io/network-policy-api/apis/v1beta1"
)

// The ClusterNetworkPolicies of a world.

func (w *world) clusterPeer() (p policyv1beta1.ClusterNetworkPolicyIngressPeer) {
	if w.random.IntN(2) == 0 {
		return policyv1beta1.ClusterNetworkPolicyIngressPeer{Namespaces: w.selector()}
	}
	return policyv1beta1.ClusterNetworkPolicyIngressPeer{Pods: &policyv1beta1.NamespacedPod{NamespaceSelector: *w.selector(), PodSelector: *w.selector()}}
}

func (w *world) clusterProtocol() (p policyv1beta1.ClusterNetworkPolicyProtocol) {
	a, b := pick(w, worldPorts...), pick(w, worldPorts...)
	port := pick(w, nil, &policyv1beta1.Port{Number: a}, &policyv1beta1.Port{Range: &policyv1beta1.PortRange{Start: min(a, b), End: max(a, b) + 1}})
	switch w.random.IntN(6) {
	case 0:
		p.DestinationNamedPort = pick(w, "web", "admin")
	case 1:
		p.SCTP = &policyv1beta1.ClusterNetworkPolicyProtocolSCTP{DestinationPort: port}
	case 2, 3:
		p.TCP = &policyv1beta1.ClusterNetworkPolicyProtocolTCP{DestinationPort: port}
	default:
		p.UDP = &policyv1beta1.ClusterNetworkPolicyProtocolUDP{DestinationPort: port}
	}
	return p
}

func (w *world) clusterPolicy(name string, priority int32) *policyv1beta1.ClusterNetworkPolicy {
	action := func() policyv1beta1.ClusterNetworkPolicyRuleAction {
		return pick[policyv1beta1.ClusterNetworkPolicyRuleAction](w, "Accept", "Deny", "Pass")
	}
	egressPeer := func() policyv1beta1.ClusterNetworkPolicyEgressPeer {
		if block := w.peer().IPBlock; block != nil {
			return policyv1beta1.ClusterNetworkPolicyEgressPeer{Networks: []policyv1beta1.CIDR{policyv1beta1.CIDR(block.CIDR)}}
		}
		p := w.clusterPeer()
		return policyv1beta1.ClusterNetworkPolicyEgressPeer{Namespaces: p.Namespaces, Pods: p.Pods}
	}
	return &policyv1beta1.ClusterNetworkPolicy{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)}, Spec: policyv1beta1.ClusterNetworkPolicySpec{
		Tier: pick(w, policyv1beta1.AdminTier, policyv1beta1.BaselineTier), Priority: priority, Subject: policyv1beta1.ClusterNetworkPolicySubject(w.clusterPeer()),
		Ingress: some(w, 3, func() policyv1beta1.ClusterNetworkPolicyIngressRule {
			return policyv1beta1.ClusterNetworkPolicyIngressRule{Action: action(), From: append(some(w, 1, w.clusterPeer), w.clusterPeer()), Protocols: some(w, 2, w.clusterProtocol)}
		}),
		Egress: some(w, 3, func() policyv1beta1.ClusterNetworkPolicyEgressRule {
			return policyv1beta1.ClusterNetworkPolicyEgressRule{Action: action(), To: append(some(w, 1, egressPeer), egressPeer()), Protocols: some(w, 2, w.clusterProtocol)}
		}),
	}}
}

// changeClusterPolicies leaves from none to four, with priorities that differ.
func (w *world) changeClusterPolicies(c *kube) {
	for _, p := range w.clusterPolicies {
		c.Delete("clusternetworkpolicies", p)
	}
	w.clusterPolicies, c.hasCRD = nil, true
	for i, priority := range w.random.Perm(w.random.IntN(5)) {
		w.clusterPolicies = append(w.clusterPolicies, w.clusterPolicy(fmt.Sprint("cluster-", i), int32(priority)))
		c.Put("clusternetworkpolicies", w.clusterPolicies[i])
	}
	slices.SortFunc(w.clusterPolicies, func(a, b *policyv1beta1.ClusterNetworkPolicy) int { return int(a.Spec.Priority - b.Spec.Priority) })
}

func (w *world) isClusterPeer(p policyv1beta1.ClusterNetworkPolicyEgressPeer, e end) bool {
	switch {
	case p.Networks != nil:
		return netip.MustParsePrefix(string(p.Networks[0])).Contains(e.addr)
	case e.pod == nil:
		return false
	case p.Namespaces != nil:
		return selects(p.Namespaces, w.namespaces[e.pod.object.Namespace])
	}
	return selects(&p.Pods.NamespaceSelector, w.namespaces[e.pod.object.Namespace]) && selects(&p.Pods.PodSelector, e.pod.object.Labels)
}

func isClusterPort(p policyv1beta1.ClusterNetworkPolicyProtocol, server end, protocol corev1.Protocol, port int32) bool {
	var its *policyv1beta1.Port
	switch {
	case p.DestinationNamedPort != "":
		return server.pod != nil && slices.Contains(server.pod.object.Spec.Containers[0].Ports, corev1.ContainerPort{Name: p.DestinationNamedPort, Protocol: protocol, ContainerPort: port})
	case p.TCP != nil && protocol == corev1.ProtocolTCP:
		its = p.TCP.DestinationPort
	case p.UDP != nil && protocol == corev1.ProtocolUDP:
		its = p.UDP.DestinationPort
	case p.SCTP != nil && protocol == corev1.ProtocolSCTP:
		its = p.SCTP.DestinationPort
	default:
		return false
	}
	return its == nil || its.Number == port || (its.Range != nil && its.Range.Start <= port && port <= its.Range.End)
}

// tierSays returns the action of a tier's first rule that matches, or Pass.
func (w *world) tierSays(tier policyv1beta1.Tier, direction networkingv1.PolicyType, from, to end, protocol corev1.Protocol, port int32) policyv1beta1.ClusterNetworkPolicyRuleAction {
	for _, p := range w.clusterPolicies {
		subject, other, rules := from, to, p.Spec.Egress
		if direction == networkingv1.PolicyTypeIngress {
			subject, other, rules = to, from, nil
			for _, r := range p.Spec.Ingress {
				rules = append(rules, policyv1beta1.ClusterNetworkPolicyEgressRule{Action: r.Action, Protocols: r.Protocols})
				for _, peer := range r.From {
					rules[len(rules)-1].To = append(rules[len(rules)-1].To, policyv1beta1.ClusterNetworkPolicyEgressPeer{Namespaces: peer.Namespaces, Pods: peer.Pods})
				}
			}
		}
		if p.Spec.Tier != tier || !w.isClusterPeer(policyv1beta1.ClusterNetworkPolicyEgressPeer{Namespaces: p.Spec.Subject.Namespaces, Pods: p.Spec.Subject.Pods}, subject) {
			continue
		}
		for _, r := range rules {
			if slices.ContainsFunc(r.To, func(peer policyv1beta1.ClusterNetworkPolicyEgressPeer) bool { return w.isClusterPeer(peer, other) }) &&
				(len(r.Protocols) == 0 || slices.ContainsFunc(r.Protocols, func(p policyv1beta1.ClusterNetworkPolicyProtocol) bool { return isClusterPort(p, to, protocol, port) })) {
				return r.Action
			}
		}
	}
	return "Pass"
}
