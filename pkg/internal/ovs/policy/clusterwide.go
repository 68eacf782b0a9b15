package policy

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	policyv1beta1 "sigs.k8s.io/network-policy-api/apis/v1beta1"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

var actions = map[policyv1beta1.ClusterNetworkPolicyRuleAction]model.Action{
	policyv1beta1.ClusterNetworkPolicyRuleActionAccept: model.Accept,
	policyv1beta1.ClusterNetworkPolicyRuleActionDeny:   model.Deny,
	policyv1beta1.ClusterNetworkPolicyRuleActionPass:   model.Pass,
}

// parseClusterWide fails closed as the API asks: a rule that cannot be enforced accepts nothing, or else denies all.
func parseClusterWide(cnp *policyv1beta1.ClusterNetworkPolicy, nodes []*corev1.Node) *policy {
	spec := cnp.Spec
	p := &policy{Ref: refOf(ClusterKind, cnp.ObjectMeta), tier: model.Admin, priority: spec.Priority}
	if spec.Tier == policyv1beta1.BaselineTier {
		p.tier = model.Baseline
	}
	for i, r := range spec.Ingress {
		as := policyv1beta1.ClusterNetworkPolicyEgressRule{Name: r.Name, Action: r.Action, Protocols: r.Protocols}
		for _, peer := range r.From {
			as.To = append(as.To, policyv1beta1.ClusterNetworkPolicyEgressPeer{Namespaces: peer.Namespaces, Pods: peer.Pods})
		}
		p.addClusterRule(rule{direction: model.Ingress, number: i + 1}, as, nil)
	}
	for i, r := range spec.Egress {
		p.addClusterRule(rule{direction: model.Egress, number: i + 1}, r, nodes)
	}

	var err error
	if p.subjects, err = podsOf(spec.Subject.Namespaces, spec.Subject.Pods); err != nil {
		p.subjects = selector{labels.Everything(), labels.Everything()}
		p.err = fmt.Errorf("its subject is wrong (%w), so it accepts nothing, and what it would deny or pass is denied for every pod", err)
		p.rules = slices.DeleteFunc(p.rules, func(r rule) bool { return r.action == model.Accept })
		for i := range p.rules {
			p.rules[i].action = model.Deny
		}
	}
	return p
}

func (p *policy) addClusterRule(r rule, written policyv1beta1.ClusterNetworkPolicyEgressRule, nodes []*corev1.Node) {
	action, known := actions[written.Action]
	r.name, r.action, r.anyPort = written.Name, action, len(written.Protocols) == 0
	var err error
	if !known {
		r.action, err = model.Deny, fmt.Errorf("it has the action %.40q: use Accept, Deny or Pass", written.Action)
	}
	for _, peer := range written.To {
		err = cmp.Or(err, r.addClusterPeer(peer, nodes))
	}
	for _, protocol := range written.Protocols {
		err = cmp.Or(err, r.addProtocol(protocol))
	}
	if r.blocks = model.SetOf(r.blocks).Prefixes(); err != nil {
		effect := "accepts nothing"
		if r = (rule{direction: r.direction, number: r.number, name: r.name, action: r.action}); r.action != model.Accept {
			r.action, r.blocks, r.anyPort, effect = model.Deny, everywhere, true, "denies all"
		}
		fault := fmt.Errorf("%s rule %d %s, since %w", DirectionName(r.direction), r.number, effect, err)
		if p.err != nil {
			fault = fmt.Errorf("%w; and %w", p.err, fault)
		}
		p.err = fault
	}
	if p.rules = append(p.rules, r); r.action != model.Accept {
		p.isolates |= r.direction
	}
}

func podsOf(namespaces *metav1.LabelSelector, pods *policyv1beta1.NamespacedPod) (s selector, err error) {
	switch {
	case namespaces != nil:
		pods = &policyv1beta1.NamespacedPod{NamespaceSelector: *namespaces}
	case pods == nil:
		return s, errors.New("it selects by a field that this release of Sluice does not know")
	}
	if s.namespaces, err = metav1.LabelSelectorAsSelector(&pods.NamespaceSelector); err == nil {
		s.pods, err = metav1.LabelSelectorAsSelector(&pods.PodSelector)
	}
	return s, err
}

func (r *rule) addClusterPeer(peer policyv1beta1.ClusterNetworkPolicyEgressPeer, nodes []*corev1.Node) (err error) {
	switch {
	case len(peer.DomainNames) > 0:
		return errors.New("Sluice cannot match domainNames: give their networks") //nolint:staticcheck // a name
	case len(peer.Networks) > 0:
		for _, network := range peer.Networks {
			err = cmp.Or(err, r.addBlock(&networkingv1.IPBlock{CIDR: string(network)}))
		}
	case peer.Nodes != nil:
		var picks labels.Selector
		picks, err = metav1.LabelSelectorAsSelector(peer.Nodes)
		for _, node := range nodes {
			if err == nil && picks.Matches(labels.Set(node.Labels)) {
				r.addNode(node)
			}
		}
	default:
		var s selector
		s, err = podsOf(peer.Namespaces, peer.Pods)
		r.peers = append(r.peers, s)
	}
	return err
}

// addNode adds its gateways too, at which pods reach it just as well.
func (r *rule) addNode(node *corev1.Node) {
	for _, a := range node.Status.Addresses {
		if addr, err := netip.ParseAddr(a.Address); err == nil {
			r.blocks = append(r.blocks, model.Host(addr.Unmap().WithZone("")))
		}
	}
	for _, gateway := range GatewaysOf(node) {
		r.blocks = append(r.blocks, model.Host(gateway))
	}
}

// SubnetsOf returns a node's pod subnets.
func SubnetsOf(node *corev1.Node) (subnets []netip.Prefix) {
	for _, text := range node.Spec.PodCIDRs {
		if subnet, err := netip.ParsePrefix(text); err == nil {
			subnets = append(subnets, subnet.Masked())
		}
	}
	return subnets
}

// GatewaysOf returns a node's own addresses on the pod network.
func GatewaysOf(node *corev1.Node) (gateways []netip.Addr) {
	for _, subnet := range SubnetsOf(node) {
		gateways = append(gateways, subnet.Addr().Next())
	}
	return gateways
}

func (r *rule) addProtocol(p policyv1beta1.ClusterNetworkPolicyProtocol) error {
	var as networkingv1.NetworkPolicyPort
	var port *policyv1beta1.Port
	switch {
	case p.TCP != nil:
		as.Protocol, port = new(corev1.ProtocolTCP), p.TCP.DestinationPort
	case p.UDP != nil:
		as.Protocol, port = new(corev1.ProtocolUDP), p.UDP.DestinationPort
	case p.SCTP != nil:
		as.Protocol, port = new(corev1.ProtocolSCTP), p.SCTP.DestinationPort
	case p.DestinationNamedPort != "":
		for _, protocol := range Protocols {
			r.names = append(r.names, namedPort{p.DestinationNamedPort, protocol})
		}
		return nil
	}
	switch {
	case as.Protocol == nil || (port != nil && port.Range == nil && port.Number == 0):
		return errors.New("it has a protocol or port that this release of Sluice does not know")
	case port != nil && port.Range != nil:
		as.Port, as.EndPort = new(intstr.FromInt32(port.Range.Start)), &port.Range.End
	case port != nil:
		as.Port = new(intstr.FromInt32(port.Number))
	}
	return r.parsePorts([]networkingv1.NetworkPolicyPort{as})
}
