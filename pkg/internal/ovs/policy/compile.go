package policy

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	policyv1beta1 "sigs.k8s.io/network-policy-api/apis/v1beta1"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// A Cluster is the objects that policies depend on, in any order.
type Cluster struct {
	Pods            []*corev1.Pod
	Namespaces      []*corev1.Namespace
	Policies        []*networkingv1.NetworkPolicy
	ClusterPolicies []*policyv1beta1.ClusterNetworkPolicy
	Nodes           []*corev1.Node // needed only with ClusterPolicies
}

// A Failure is a policy that is not enforced as written, and denies more instead.
type Failure struct {
	Policy Ref
	Err    error
}

func (f Failure) String() string {
	if f.Policy.Kind == ClusterKind {
		return fmt.Sprintf("%s is not enforced as written: %v", f.Policy, f.Err)
	}
	return fmt.Sprintf("%s closes the pods that it selects and allows them nothing, because %v", f.Policy, f.Err)
}

// maxWarnings is how many failures are named in what is stored.
const maxWarnings = 10

// A Result is what one node must enforce: the rules of its own pods, and the peers that those name.
type Result struct {
	model.Policies
	Failures []Failure

	node       string
	namespaces map[string]labels.Set
	peers      map[string]ownSelector // by name
	named      bool                   // a rule allows a named port of any pod
	everyPod   bool                   // is an endpoint
	addrs      map[netip.Addr]bool    // that the endpoints list
}

// DependsOn reports whether the result might be another if this pod came or went. Few of a large cluster's pods bear on one node.
func (r Result) DependsOn(p *corev1.Pod) bool {
	if r.Count+r.ClusterCount == 0 || !OnNetwork(p) {
		return false
	}
	for _, s := range r.peers {
		if s.matches(s.own, p.Namespace, p.Labels, r.namespaces) {
			return true
		}
	}
	return r.everyPod || p.Spec.NodeName == r.node || (r.named && len(NamedPorts(p)) > 0) || slices.ContainsFunc(AddrsOf(p), func(a netip.Addr) bool { return r.addrs[a] })
}

// Compile works out one node's part.
func Compile(c Cluster, node string) Result {
	out := Result{node: node, peers: map[string]ownSelector{}, addrs: map[netip.Addr]bool{}}
	out.Enforced, out.Count, out.ClusterCount = true, len(c.Policies), len(c.ClusterPolicies)
	for _, ns := range slices.SortedFunc(slices.Values(c.Namespaces), func(a, b *corev1.Namespace) int { return cmp.Compare(a.Name, b.Name) }) {
		if audited, err := modeOf(ns); audited {
			out.Audited = append(out.Audited, ns.Name)
		} else if err != nil {
			out.warn(err.Error())
		}
	}
	if out.Count+out.ClusterCount == 0 {
		return out
	}
	k := compiler{index: newIndex(c, node), ids: numbers{}, out: &out}
	policies := parseAll(c)
	for _, p := range policies {
		k.addPolicy(p)
	}
	k.refuseLargest(policies)
	for _, p := range policies {
		if out.Rules = append(out.Rules, p.compiled...); p.err != nil {
			out.Failures = append(out.Failures, Failure{p.Ref, p.err})
			out.warn(Failure{p.Ref, p.err}.String())
		}
	}
	k.addNamespaces(policies)
	if k.addEndpoints(node); out.everyPod {
		for _, n := range c.Nodes {
			out.Gateways = append(out.Gateways, GatewaysOf(n)...)
		}
		slices.SortFunc(out.Gateways, netip.Addr.Compare)
		out.Gateways = slices.Compact(out.Gateways)
	}
	out.namespaces = k.namespaces
	return out
}

func (r *Result) warn(text string) {
	if len(r.Warnings) < maxWarnings {
		r.Warnings = append(r.Warnings, text)
	}
}

func (r *Result) audits(namespace string) bool {
	_, found := slices.BinarySearch(r.Audited, namespace)
	return found
}

// parseAll returns each tier's policies in the order in which they apply. Names settle a tie.
func parseAll(c Cluster) (parsed []*policy) {
	for _, np := range c.Policies {
		parsed = append(parsed, parse(np))
	}
	for _, cnp := range c.ClusterPolicies {
		parsed = append(parsed, parseClusterWide(cnp, c.Nodes))
	}
	slices.SortFunc(parsed, func(a, b *policy) int {
		return cmp.Or(cmp.Compare(a.tier, b.tier), cmp.Compare(a.priority, b.priority), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return parsed
}

type compiler struct {
	*index
	ids     numbers
	inOrder int // the ClusterNetworkPolicies that select a pod of this node
	out     *Result
}

func (k *compiler) addPolicy(p *policy) {
	var subjects []*group
	for _, g := range k.find(ownSelector{p.subjects, p.Namespace}) {
		if !g.local {
			continue
		}
		if subjects = append(subjects, g); p.Kind == ClusterKind {
			g.selected |= p.isolates
		} else {
			g.isolated |= p.isolates
		}
	}
	if p.selected = identities(subjects); len(subjects) == 0 {
		return
	}
	if p.Kind == ClusterKind {
		if k.inOrder++; k.inOrder > maxInOrder {
			k.refuse(p, fmt.Errorf("more than %d ClusterNetworkPolicies select this node's pods: join some", maxInOrder))
			return
		}
	}
	for _, r := range p.rules {
		if k.addRule(p, r, subjects); p.clauses > maxClauses {
			k.refuse(p, fmt.Errorf("its rules come to more than %d subjects, peers and ports on this node: join rules that have the same peers", maxClauses))
			return
		}
	}
}

// These limit one policy and all of a node's, which keeps the agent within its memory. Pods of one identity count once in each rule.
const maxClauses, maxNodeClauses = 200_000, 500_000

// maxInOrder keeps their rules within the priorities that a flow can have.
const maxInOrder = 1000

// refuseLargest brings the policies within the node's limit. The largest go, so that no namespace's crowd out
// another's small ones. NetworkPolicies go first, so that none can undo a ClusterNetworkPolicy.
func (k *compiler) refuseLargest(policies []*policy) {
	total := 0
	for _, p := range slices.SortedStableFunc(slices.Values(policies), func(a, b *policy) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), a.clauses-b.clauses) }) {
		if total += p.clauses; total > maxNodeClauses && p.clauses > 0 {
			total -= p.clauses
			k.refuse(p, fmt.Errorf("this node's policies come to more than %d subjects, peers and ports, and it is among the largest, with %d: "+
				"join policies that have the same peers, or select peers by fewer labels", maxNodeClauses, p.clauses))
		}
	}
}

func (k *compiler) refuse(p *policy, err error) {
	if p.compiled, p.clauses, p.err = nil, 0, err; p.Kind != ClusterKind {
		return
	}
	p.err = fmt.Errorf("it accepts nothing, and denies all in each direction in which it would deny or pass some, since %w", err)
	for _, direction := range []model.Directions{model.Ingress, model.Egress} {
		if p.isolates&direction != 0 {
			k.emit(p, rule{direction: direction}, "all", model.Rule{Action: model.Deny, Blocks: everywhere})
		}
	}
}

// addNamespaces says in which directions a pod is closed until it is described.
func (k *compiler) addNamespaces(policies []*policy) {
	closed := map[string]model.Directions{}
	for _, p := range policies {
		if p.Kind == ClusterKind {
			k.out.ClusterWide |= p.isolates
			for _, name := range k.namespacesOf(p.subjects) {
				closed[name] |= p.isolates
			}
		} else if k.out.audits(p.Namespace) {
			closed[p.Namespace] |= 0
		} else {
			closed[p.Namespace] |= p.isolates
		}
	}
	if k.out.ClusterWide != 0 {
		for name, directions := range closed {
			if !k.knows(name) { // so no selector can be tried on it yet
				k.out.ClusterWide |= directions
				delete(closed, name)
			}
		}
		closed[""] |= 0 // containers that are no Kubernetes pods
		for name := range k.namespaces {
			closed[name] |= 0
		}
	}
	byKey := map[uint32]model.Directions{}
	for name, directions := range closed {
		byKey[keyOfNamespace(name)] |= directions
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		k.out.Namespaces = append(k.out.Namespaces, model.Namespace{Key: key, Isolated: byKey[key]})
	}
}

func keyOfNamespace(name string) uint32 { return model.KeyOf(name, "", "").Namespace }
