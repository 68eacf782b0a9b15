// Package policy reads Kubernetes NetworkPolicies and ClusterNetworkPolicies. [Compile] turns a
// cluster's into what one node enforces, and a [Reading] says what they make of one connection.
// Both are pure functions, and know neither client-go nor OpenFlow.
package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	netutils "k8s.io/utils/net"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// MaxTerms is the most selectors, ports and address prefixes that one policy may come to. An exception can split a block into 128.
const MaxTerms = 10_000

// Protocols are the numbers of those that a policy can name.
var Protocols = map[corev1.Protocol]uint8{
	corev1.ProtocolTCP: unix.IPPROTO_TCP, corev1.ProtocolUDP: unix.IPPROTO_UDP, corev1.ProtocolSCTP: unix.IPPROTO_SCTP,
}

// ProtocolName is the inverse of [Protocols]. It is "" for any other.
func ProtocolName(number uint8) corev1.Protocol {
	for name, its := range Protocols {
		if its == number {
			return name
		}
	}
	return ""
}

// The kinds of policy.
const (
	NamespacedKind = "NetworkPolicy"
	ClusterKind    = "ClusterNetworkPolicy"
)

// A Ref names one version of a policy.
type Ref struct {
	Kind, Namespace, Name string
	UID                   types.UID
	Generation            int64
}

func refOf(kind string, m metav1.ObjectMeta) Ref {
	return Ref{kind, m.Namespace, m.Name, m.UID, m.Generation}
}

func (r Ref) String() string { return r.Kind + " " + strings.TrimPrefix(r.Namespace+"/"+r.Name, "/") }

// A policy is one of either kind, parsed.
type policy struct {
	Ref
	tier     model.Tier
	priority int32
	subjects selector
	isolates model.Directions // in which it may deny a connection
	rules    []rule
	// err is why it is not enforced as written. A NetworkPolicy then has no rules, and if its selector is at fault it selects its whole namespace.
	err error

	// These are for one node.
	selected []uint32 // identities
	compiled []model.Rule
	clauses  int // that those have
}

type rule struct {
	direction model.Directions
	number    int // in its list, from 1
	name      string
	action    model.Action
	peers     []selector
	blocks    []netip.Prefix // all addresses if the rule names no peer
	anyPort   bool
	ports     []model.Ports
	names     []namedPort
}

var everywhere = []netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 0), netip.PrefixFrom(netip.IPv6Unspecified(), 0)}

// A selector picks pods: in the namespaces that match or, if that is nil, in the policy's own.
type selector struct{ namespaces, pods labels.Selector }

type namedPort struct {
	name     string
	protocol uint8
}

func parse(np *networkingv1.NetworkPolicy) *policy {
	p := &policy{Ref: refOf(NamespacedKind, np.ObjectMeta)}
	listed := np.Spec.PolicyTypes // which the API server fills in
	if slices.Contains(listed, networkingv1.PolicyTypeIngress) || len(listed) == 0 {
		p.isolates |= model.Ingress
		for i, r := range np.Spec.Ingress {
			p.addRule(rule{direction: model.Ingress, number: i + 1}, r.From, r.Ports)
		}
	}
	if slices.Contains(listed, networkingv1.PolicyTypeEgress) || (len(listed) == 0 && len(np.Spec.Egress) > 0) {
		p.isolates |= model.Egress
		for i, r := range np.Spec.Egress {
			p.addRule(rule{direction: model.Egress, number: i + 1}, r.To, r.Ports)
		}
	}
	terms := 0
	for _, r := range p.rules {
		terms += len(r.peers) + len(r.blocks) + len(r.ports) + len(r.names)
	}
	if terms > MaxTerms {
		p.err = fmt.Errorf("it comes to %d selectors, ports and address prefixes, and the limit is %d: list fewer", terms, MaxTerms)
	}
	var err error
	if p.subjects.pods, err = metav1.LabelSelectorAsSelector(&np.Spec.PodSelector); err != nil {
		p.subjects.pods, p.err = labels.Everything(), fmt.Errorf("its podSelector is wrong: %w", err)
	}
	if p.err != nil {
		p.rules = nil
	}
	return p
}

func (p *policy) addRule(r rule, peers []networkingv1.NetworkPolicyPeer, ports []networkingv1.NetworkPolicyPort) {
	r.anyPort = len(ports) == 0
	if err := errors.Join(r.parsePeers(peers), r.parsePorts(ports)); err != nil && p.err == nil {
		p.err = fmt.Errorf("%s rule %d is wrong: %w", DirectionName(r.direction), r.number, err)
	}
	p.rules = append(p.rules, r)
}

// DirectionName returns "ingress" or "egress".
func DirectionName(d model.Directions) string {
	if d == model.Ingress {
		return "ingress"
	}
	return "egress"
}

func (r *rule) parsePeers(peers []networkingv1.NetworkPolicyPeer) (err error) {
	if len(peers) == 0 {
		r.blocks = everywhere
	}
	for _, peer := range peers {
		if peer.IPBlock != nil {
			err = r.addBlock(peer.IPBlock)
		} else {
			err = r.addSelector(peer)
		}
		if err != nil {
			return err
		}
	}
	r.blocks = model.SetOf(r.blocks).Prefixes()
	return nil
}

func (r *rule) addSelector(peer networkingv1.NetworkPolicyPeer) (err error) {
	s := selector{pods: labels.Everything()}
	if peer.PodSelector == nil && peer.NamespaceSelector == nil {
		return errors.New("it has a peer with no selector and no ipBlock")
	}
	if peer.PodSelector != nil {
		s.pods, err = metav1.LabelSelectorAsSelector(peer.PodSelector)
	}
	if peer.NamespaceSelector != nil && err == nil {
		s.namespaces, err = metav1.LabelSelectorAsSelector(peer.NamespaceSelector)
	}
	r.peers = append(r.peers, s)
	return err
}

func (r *rule) addBlock(block *networkingv1.IPBlock) error {
	var builder netipx.IPSetBuilder
	for i, text := range append([]string{block.CIDR}, block.Except...) {
		// As the API server reads it: it has stored some with leading zeros, or with bits beyond the length.
		_, network, err := netutils.ParseCIDRSloppy(text)
		if err != nil {
			return err
		}
		prefix, ok := netipx.FromStdIPNet(network)
		switch {
		case !ok || !prefix.IsValid():
			return fmt.Errorf("%q is IPv4 written as IPv6: write it as IPv4", text)
		case i == 0:
			builder.AddPrefix(prefix)
		default:
			builder.RemovePrefix(prefix)
		}
	}
	set, err := builder.IPSet()
	r.blocks = append(r.blocks, set.Prefixes()...)
	return err
}

func (r *rule) parsePorts(ports []networkingv1.NetworkPolicyPort) error {
	for _, p := range ports {
		name := corev1.ProtocolTCP
		if p.Protocol != nil {
			name = *p.Protocol
		}
		protocol, known := Protocols[name]
		first, last := int32(0), int32(65535)
		if p.Port != nil {
			first, last = p.Port.IntVal, p.Port.IntVal
		}
		if p.EndPort != nil {
			last = *p.EndPort
		}
		switch {
		case !known:
			return fmt.Errorf("it has the protocol %.40q: use TCP, UDP or SCTP", name)
		case p.Port != nil && p.Port.Type == intstr.String:
			r.names = append(r.names, namedPort{p.Port.StrVal, protocol})
		case first < 0 || last < first || last > 65535:
			return fmt.Errorf("it has the ports %d to %d: use a range within 1 to 65535", first, last)
		default:
			r.ports = append(r.ports, model.Ports{Protocol: protocol, First: uint16(first), Last: uint16(last)})
		}
	}
	return nil
}
