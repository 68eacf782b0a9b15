package policy

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
)

// OnNetwork reports whether a pod has, or is about to get, an interface on the pod network.
func OnNetwork(p *corev1.Pod) bool {
	return p.Spec.NodeName != "" && !p.Spec.HostNetwork && p.Status.Phase != corev1.PodSucceeded && p.Status.Phase != corev1.PodFailed
}

// KeyOf returns the key that a pod's ADD works out. The kubelet gives a static pod another UID than its mirror has.
func KeyOf(p *corev1.Pod) model.Key {
	return model.KeyOf(p.Namespace, p.Name, cmp.Or(p.Annotations[corev1.MirrorPodAnnotationKey], string(p.UID)))
}

// AddrsOf returns the addresses that the kubelet has reported for a pod.
func AddrsOf(p *corev1.Pod) (addrs []netip.Addr) {
	for _, ip := range append(slices.Clip(p.Status.PodIPs), corev1.PodIP{IP: p.Status.PodIP}) {
		if a, err := netip.ParseAddr(ip.IP); err == nil && !slices.Contains(addrs, a.Unmap()) {
			addrs = append(addrs, a.Unmap())
		}
	}
	return addrs
}

// NamedPorts returns those of a pod's containers and sidecars.
func NamedPorts(p *corev1.Pod) (ports []corev1.ContainerPort) {
	add := func(c *corev1.Container) {
		for _, port := range c.Ports {
			if port.Name != "" {
				ports = append(ports, corev1.ContainerPort{Name: port.Name, Protocol: cmp.Or(port.Protocol, corev1.ProtocolTCP), ContainerPort: port.ContainerPort})
			}
		}
	}
	for i := range p.Spec.Containers {
		add(&p.Spec.Containers[i])
	}
	for i := range p.Spec.InitContainers {
		if c := &p.Spec.InitContainers[i]; c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways {
			add(c)
		}
	}
	return ports
}

// resolve returns the numbers that some ports have for these names.
func resolve(names []namedPort, ports []corev1.ContainerPort, identity uint32) (resolved []model.Ports) {
	for _, p := range ports {
		if protocol := Protocols[p.Protocol]; slices.Contains(names, namedPort{p.Name, protocol}) {
			resolved = append(resolved, model.Ports{Protocol: protocol, First: uint16(p.ContainerPort), Last: uint16(p.ContainerPort), Identity: identity})
		}
	}
	return resolved
}

// A group is the pods that no policy could tell apart: they have the same namespace, labels and named ports.
type group struct {
	identity  uint32
	namespace string
	labels    labels.Set
	ports     []corev1.ContainerPort
	pods      []*corev1.Pod

	local    bool             // some of the pods are
	isolated model.Directions // by NetworkPolicies
	selected model.Directions // by ClusterNetworkPolicies
	isPeer   bool
}

// An index finds groups. Its lists are in order of identity.
type index struct {
	all         []*group
	byNamespace map[string][]*group
	byLabel     map[[2]string][]*group
	namespaces  map[string]labels.Set
	withKey     map[uint32]int      // how many namespaces have each
	found       map[string][]*group // by selector
}

func newIndex(c Cluster, node string) *index {
	groups := map[string]*group{}
	for _, p := range c.Pods {
		if !OnNetwork(p) {
			continue
		}
		ports := NamedPorts(p)
		name := groupName(p, ports)
		if groups[name] == nil {
			groups[name] = &group{namespace: p.Namespace, labels: p.Labels, ports: ports}
		}
		g := groups[name]
		g.pods, g.local = append(g.pods, p), g.local || p.Spec.NodeName == node
	}

	x := &index{byNamespace: map[string][]*group{}, byLabel: map[[2]string][]*group{}, namespaces: map[string]labels.Set{}, withKey: map[uint32]int{}, found: map[string][]*group{}}
	taken := numbers{model.Unlisted: true}
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		groups[name].identity = taken.take(name)
		x.all = append(x.all, groups[name])
	}
	slices.SortFunc(x.all, func(a, b *group) int { return cmp.Compare(a.identity, b.identity) })
	for _, g := range x.all {
		x.byNamespace[g.namespace] = append(x.byNamespace[g.namespace], g)
		for key, value := range g.labels {
			x.byLabel[[2]string{key, value}] = append(x.byLabel[[2]string{key, value}], g)
		}
	}
	for _, ns := range c.Namespaces {
		x.namespaces[ns.Name] = ns.Labels
		x.withKey[keyOfNamespace(ns.Name)]++
	}
	return x
}

func groupName(p *corev1.Pod, ports []corev1.ContainerPort) string {
	var name strings.Builder
	name.WriteString(p.Namespace + " " + labels.Set(p.Labels).String())
	for _, port := range ports {
		fmt.Fprint(&name, " ", port.Name, "/", port.Protocol, "/", port.ContainerPort)
	}
	return name.String()
}

// numbers gives names numbers that differ, and that nearly never change as other names come and go.
type numbers map[uint32]bool

func (taken numbers) take(name string) uint32 {
	n := uint32(digest.Of(name)%model.MaxIdentity) + 1
	for taken[n] {
		n = n%model.MaxIdentity + 1
	}
	taken[n] = true
	return n
}

// matches reports whether a selector of a policy in one namespace picks a pod. It picks none whose namespace is not yet known.
func (s selector) matches(own, namespace string, pod labels.Set, namespaces map[string]labels.Set) bool {
	if s.namespaces == nil {
		return namespace == own && s.pods.Matches(pod)
	}
	ofNamespace, known := namespaces[namespace]
	return known && s.pods.Matches(pod) && s.namespaces.Matches(ofNamespace)
}

// An ownSelector is a selector, and the namespace of its policy.
type ownSelector struct {
	selector
	own string
}

// String is equal for two that pick the same pods.
func (s ownSelector) String() string {
	if s.namespaces == nil {
		return fmt.Sprintf("namespace %s pods %s", s.own, s.pods)
	}
	return fmt.Sprintf("namespaces %s pods %s", s.namespaces, s.pods)
}

// find returns the groups that a selector picks.
func (x *index) find(s ownSelector) []*group {
	name, candidates := s.String(), x.byNamespace[s.own]
	if found, ok := x.found[name]; ok {
		return found
	}
	if s.namespaces != nil {
		candidates = x.all
	}
	requirements, _ := s.pods.Requirements()
	for _, r := range requirements {
		if r.Operator() == selection.Equals {
			if with := x.byLabel[[2]string{r.Key(), r.ValuesUnsorted()[0]}]; len(with) < len(candidates) {
				candidates = with
			}
		}
	}
	var found []*group
	for _, g := range candidates {
		if s.matches(s.own, g.namespace, g.labels, x.namespaces) {
			found = append(found, g)
		}
	}
	x.found[name] = found
	return found
}

// namespacesOf returns those in which a selector of a ClusterNetworkPolicy looks.
func (x *index) namespacesOf(s selector) (names []string) {
	for name, labels := range x.namespaces {
		if s.namespaces.Matches(labels) {
			names = append(names, name)
		}
	}
	return names
}

func (x *index) knows(namespace string) bool {
	_, known := x.namespaces[namespace]
	return known
}
