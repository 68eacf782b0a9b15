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

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// A Cluster is the objects that policies depend on, in any order.
type Cluster struct {
	Pods       []*corev1.Pod
	Namespaces []*corev1.Namespace
	Policies   []*networkingv1.NetworkPolicy
}

// A Failure is a policy that cannot be compiled. It isolates the pods that it selects, and allows them nothing.
type Failure struct {
	Policy *networkingv1.NetworkPolicy
	Err    error
}

func (f Failure) String() string {
	return fmt.Sprintf("NetworkPolicy %s/%s closes the pods that it selects and allows them nothing, because %v", f.Policy.Namespace, f.Policy.Name, f.Err)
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
	addrs      map[netip.Addr]bool    // that the endpoints list
}

// DependsOn reports whether the result might be another if this pod came or went. Few of a large cluster's pods bear on one node.
func (r Result) DependsOn(p *corev1.Pod) bool {
	if r.Count == 0 || !OnNetwork(p) {
		return false
	}
	for _, s := range r.peers {
		if s.matches(s.own, p.Namespace, p.Labels, r.namespaces) {
			return true
		}
	}
	return p.Spec.NodeName == r.node || (r.named && len(NamedPorts(p)) > 0) || slices.ContainsFunc(AddrsOf(p), func(a netip.Addr) bool { return r.addrs[a] })
}

// Compile works out one node's part.
func Compile(c Cluster, node string) Result {
	out := Result{Policies: model.Policies{Enforced: true, Count: len(c.Policies)}, node: node, peers: map[string]ownSelector{}, addrs: map[netip.Addr]bool{}}
	if len(c.Policies) == 0 {
		return out
	}
	k := compiler{index: newIndex(c, node), ids: numbers{}, out: &out}
	isolated := map[uint32]model.Directions{}
	policies := parseAll(c.Policies)
	for _, p := range policies {
		k.addPolicy(p)
	}
	refuseLargest(policies)
	for _, p := range policies {
		out.Rules = append(out.Rules, p.compiled...)
		if failure := (Failure{p.NetworkPolicy, p.err}); p.err != nil {
			if out.Failures = append(out.Failures, failure); len(out.Warnings) < maxWarnings {
				out.Warnings = append(out.Warnings, failure.String())
			}
		}
		isolated[model.KeyOf(p.Namespace, "", "").Namespace] |= p.isolates
	}
	for _, key := range slices.Sorted(maps.Keys(isolated)) {
		out.Namespaces = append(out.Namespaces, model.Namespace{Key: key, Isolated: isolated[key]})
	}
	k.addEndpoints(node)
	out.namespaces = k.namespaces
	return out
}

// parseAll returns them in order of namespace and name.
func parseAll(all []*networkingv1.NetworkPolicy) []*policy {
	parsed := make([]*policy, len(all))
	for i, np := range all {
		parsed[i] = parse(np)
	}
	slices.SortFunc(parsed, func(a, b *policy) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return parsed
}

type compiler struct {
	*index
	ids numbers
	out *Result
}

func (k *compiler) addPolicy(p *policy) {
	var subjects []*group
	for _, g := range k.byNamespace[p.Namespace] {
		if g.local && p.subjects.Matches(g.labels) {
			subjects, g.isolated = append(subjects, g), g.isolated|p.isolates
		}
	}
	for _, r := range p.rules {
		if len(subjects) == 0 {
			return
		}
		if k.addRule(p, r, subjects); p.clauses > maxClauses {
			p.refuse(fmt.Errorf("its rules come to more than %d subjects, peers and ports on this node: join rules that have the same peers", maxClauses))
			return
		}
	}
}

// These limit one policy and all of a node's, which keeps the agent within its memory. Pods of one identity count once in each rule.
const maxClauses, maxNodeClauses = 200_000, 500_000

// refuseLargest brings the policies within the node's limit. The largest go, so that no namespace's crowd out another's small ones.
func refuseLargest(policies []*policy) {
	total := 0
	for _, p := range slices.SortedStableFunc(slices.Values(policies), func(a, b *policy) int { return a.clauses - b.clauses }) {
		if total += p.clauses; total > maxNodeClauses {
			p.refuse(fmt.Errorf("this node's policies come to more than %d subjects, peers and ports, and it is among the largest, with %d: "+
				"join policies that have the same peers, or select peers by fewer labels", maxNodeClauses, p.clauses))
		}
	}
}

func (p *policy) refuse(err error) { p.compiled, p.clauses, p.err = nil, 0, err }

// addRule splits a rule into one for its pods, one for its blocks, and one for
// its blocks with its named ports, which only pods have.
func (k *compiler) addRule(p *policy, r rule, subjects []*group) {
	add := func(part string, peers []*group, blocks []netip.Prefix, ports []model.Ports) {
		if len(peers)+len(blocks) > 0 && (r.anyPort || len(ports) > 0) {
			id := k.ids.take(fmt.Sprint(p.Namespace, "/", p.Name, " ", r.direction, r.number, " ", part))
			c := model.Rule{ID: id, Direction: r.direction, Subjects: identities(subjects), Peers: identities(peers), Blocks: blocks, Ports: ports}
			p.compiled, p.clauses = append(p.compiled, c), p.clauses+len(c.Subjects)+len(c.Peers)+len(c.Blocks)+len(c.Ports)
			for _, g := range peers {
				g.isPeer = true
			}
		}
	}
	named := func(peers []*group) (ports []model.Ports) {
		if len(r.names) == 0 {
			return nil
		}
		servers := subjects
		if r.direction == model.Egress {
			servers = peers
		}
		for _, g := range servers {
			resolved := resolve(r.names, g.ports, g.identity)
			ports, g.isPeer = append(ports, resolved...), g.isPeer || (r.direction == model.Egress && len(resolved) > 0)
		}
		return ports
	}

	var peers []*group
	seen := map[*group]bool{}
	for _, s := range r.peers {
		own := ownSelector{s, p.Namespace}
		k.out.peers[own.String()] = own
		for _, g := range k.find(own) {
			if !seen[g] {
				peers, seen[g] = append(peers, g), true
			}
		}
	}
	add("pods", peers, nil, append(named(peers), r.ports...))
	add("blocks", nil, r.blocks, r.ports)
	if len(r.blocks) > 0 && len(r.names) > 0 {
		k.out.named = k.out.named || r.direction == model.Egress
		add("named", nil, r.blocks, named(k.all))
	}
}

func identities(groups []*group) (all []uint32) {
	for _, g := range groups {
		all = append(all, g.identity)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func (k *compiler) addEndpoints(node string) {
	// A pod that has gone may keep its address in the API for a while after the next has got it.
	owners := map[netip.Addr]*corev1.Pod{}
	for _, g := range k.all {
		for _, p := range g.pods {
			for _, a := range AddrsOf(p) {
				if other := owners[a]; other == nil || CompareClaims(p, other) > 0 {
					owners[a] = p
				}
			}
		}
	}
	var all []model.Endpoint
	for _, g := range k.all {
		for _, p := range g.pods {
			if local := p.Spec.NodeName == node; local || g.isPeer {
				e := model.Endpoint{Key: KeyOf(p), Identity: g.identity, Local: local}
				for _, a := range AddrsOf(p) {
					if k.out.addrs[a] = true; owners[a] == p {
						e.Addrs = append(e.Addrs, a)
					}
				}
				if local {
					e.Isolated = g.isolated
				}
				all = append(all, e)
			}
		}
	}
	// Pods whose keys collide are left out, and so are closed. The firewall knows a local one by the Pod part alone.
	slices.SortFunc(all, func(a, b model.Endpoint) int { return cmp.Compare(a.Number(), b.Number()) })
	keys, localKeys := map[model.Key]int{}, map[uint32]int{}
	for _, e := range all {
		if keys[e.Key]++; e.Local {
			localKeys[e.Pod]++
		}
	}
	k.out.Endpoints = slices.DeleteFunc(all, func(e model.Endpoint) bool {
		return e.Pod == model.Anonymous || keys[e.Key] > 1 || (e.Local && localKeys[e.Pod] > 1)
	})
}

// CompareClaims is positive if the first of two pods that list one address is the likelier to have it.
func CompareClaims(a, b *corev1.Pod) int {
	if leaving := a.DeletionTimestamp != nil; leaving != (b.DeletionTimestamp != nil) {
		return map[bool]int{true: -1, false: 1}[leaving]
	}
	return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.UID, b.UID))
}
