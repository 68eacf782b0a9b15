// Package why says whether a connection would pass, and what decides that. It reads the
// cluster's policies, and asks the switches on the way through their agents' pods.
package why

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	policyv1beta1 "sigs.k8s.io/network-policy-api/apis/v1beta1"

	"github.com/sluice-cni/sluice/pkg/internal/kube"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/policy"
)

// An Answer has one path, or for a service one to each backend. Keys may be added to its JSON within a version.
type Answer struct {
	V      int    `json:"v"`
	Passes bool   `json:"passes"` // on every path, as the switches and the policies both say
	Paths  []Path `json:"paths"`
}

// A Verdict is that of one step, or of a whole path.
type Verdict string

// The verdicts.
const (
	Allowed Verdict = "allowed"
	Denied  Verdict = "denied"
	Unknown Verdict = "unknown"
)

// A Path is the way to one destination.
type Path struct {
	From    string `json:"from"`
	To      string `json:"to"`
	Service string `json:"service,omitempty"`
	// Policies is the verdict of the tenants and policies, and Switches that of the real switches.
	Policies Verdict  `json:"policies"`
	Switches Verdict  `json:"switches"`
	Steps    []Step   `json:"steps"`
	Warnings []string `json:"warnings,omitempty"`

	server string // its name
}

// A Step is one thing that has a say: "tenants", "egress", "ingress", or "switch" on a node.
type Step struct {
	Name    string  `json:"name"`
	Node    string  `json:"node,omitempty"`
	Verdict Verdict `json:"verdict"`
	Detail  string  `json:"detail"`
	// Nearest says how the rule falls short that comes closest to allowing the connection.
	Nearest string `json:"nearest,omitempty"`
}

type asker struct {
	*kube.Session
	nodes    corev1.NodeList
	cluster  policy.Cluster
	reading  *policy.Reading
	warnings []string
}

// Ask answers for a connection. A switch that cannot be asked is part of the answer, and no error.
func Ask(ctx context.Context, session *kube.Session, from, to Target) (*Answer, error) {
	a := &asker{Session: session}
	clients, err := a.parties(ctx, a.settle(ctx, from))
	if err != nil {
		return nil, err
	}
	client := clients[0] // as kubectl exec takes one
	servers, err := a.destinations(ctx, a.settle(ctx, to))
	if err != nil {
		return nil, err
	}
	named := servers[0].name
	servers = slices.DeleteFunc(servers, func(d destination) bool { return !connect(client, d).To.Addr.IsValid() })
	if len(servers) == 0 {
		return nil, fmt.Errorf("%s and %s have no address family in common", client.name, named)
	}
	for _, d := range append([]destination{{party: client}}, servers...) {
		if err := a.readNamespace(ctx, d.pod); err != nil {
			return nil, err
		}
	}

	if err := a.readClusterPolicies(ctx); err != nil {
		return nil, err
	}
	a.findServicePorts(ctx, servers)
	a.reading = policy.Read(a.cluster)
	answer := &Answer{V: 1, Paths: make([]Path, len(servers))}
	var paths errgroup.Group
	paths.SetLimit(4)
	for i, server := range servers {
		paths.Go(func() error { answer.Paths[i] = a.follow(ctx, client, server); return ctx.Err() })
	}
	err = paths.Wait()
	answer.Passes = !slices.ContainsFunc(answer.Paths, func(p Path) bool { return p.Policies != Allowed || p.Switches != Allowed })
	return answer, err
}

func (a *asker) readNamespace(ctx context.Context, pod *corev1.Pod) error {
	if pod == nil || slices.ContainsFunc(a.cluster.Namespaces, func(ns *corev1.Namespace) bool { return ns.Name == pod.Namespace }) {
		return nil
	}
	var namespace corev1.Namespace
	var policies networkingv1.NetworkPolicyList
	err := a.Core.Get().Resource("namespaces").Name(pod.Namespace).Do(ctx).Into(&namespace)
	if err == nil {
		err = a.Networking.Get().Namespace(pod.Namespace).Resource("networkpolicies").Do(ctx).Into(&policies)
	}
	a.cluster.Namespaces = append(a.cluster.Namespaces, &namespace)
	for i := range policies.Items {
		a.cluster.Policies = append(a.cluster.Policies, &policies.Items[i])
	}
	return err
}

func (a *asker) readClusterPolicies(ctx context.Context) error {
	served, err := a.ClusterPolicies(ctx)
	var policies policyv1beta1.ClusterNetworkPolicyList
	if served != nil {
		err = served.Get().Resource("clusternetworkpolicies").Do(ctx).Into(&policies)
	}
	for i := range policies.Items {
		a.cluster.ClusterPolicies = append(a.cluster.ClusterPolicies, &policies.Items[i])
	}
	if err == nil && len(policies.Items) > 0 {
		err = a.listNodes(ctx)
	}
	for i := range a.nodes.Items {
		a.cluster.Nodes = append(a.cluster.Nodes, &a.nodes.Items[i])
	}
	if apierrors.IsForbidden(err) {
		a.warnings, err = append(a.warnings, fmt.Sprint("the switches may also go by ClusterNetworkPolicies, which this does not show in full: ", err)), nil
	}
	return err
}

func (a *asker) listNodes(ctx context.Context) error {
	if a.nodes.Items != nil {
		return nil
	}
	return a.Core.Get().Resource("nodes").Param("resourceVersion", "0").Do(ctx).Into(&a.nodes)
}

// connect picks the addresses of the first family that both have.
func connect(client party, server destination) policy.Connection {
	c := policy.Connection{From: policy.End{Pod: client.pod}, To: policy.End{Pod: server.pod}, Protocol: server.protocol, Port: server.port}
	sources := client.addrs
	if client.isNode() && server.pod != nil {
		sources = client.gateways
	}
	for _, to := range server.addrs {
		if i := slices.IndexFunc(sources, func(from netip.Addr) bool { return from.Is4() == to.Is4() }); i >= 0 {
			c.From.Addr, c.To.Addr = sources[i], to
			break
		}
	}
	return c
}

func (a *asker) follow(ctx context.Context, client party, server destination) Path {
	c := connect(client, server)
	port := "ping"
	if c.Protocol != "" {
		port = fmt.Sprint(c.Port, "/", c.Protocol)
	}
	p := Path{From: fmt.Sprintf("%s (%s)", client.name, c.From.Addr), To: fmt.Sprintf("%s (%s), %s", server.name, c.To.Addr, port), Service: server.service, Policies: Allowed, Switches: Allowed}
	p.server, p.Warnings = server.name, slices.Clone(a.warnings)
	switch {
	case client.pod == nil && server.pod == nil:
		p.Switches, p.Steps = Unknown, []Step{{Name: "switch", Verdict: Unknown, Detail: "neither end is on the pod network, so no policy applies and no switch sees it"}}
		return p
	case c.From.Addr == c.To.Addr:
		p.Steps = []Step{{Name: "ingress", Verdict: Allowed, Detail: "a pod always reaches itself"}}
		return p
	}

	switches, tenants := a.askSwitches(ctx, &p, client, server, c)
	if client.pod != nil && server.pod != nil && tenants != nil {
		p.Steps = append(p.Steps, tenantsStep(c, *tenants))
	}
	if client.pod != nil {
		p.Steps = append(p.Steps, a.policyStep(model.Egress, client, c, server.servicePorts))
	}
	if client.isNode() && client.node == server.node {
		p.Steps = append(p.Steps, Step{Name: "ingress", Verdict: Allowed, Detail: "a pod's own node always reaches it"})
	} else if server.pod != nil {
		p.Steps = append(p.Steps, a.policyStep(model.Ingress, server.party, c, server.servicePorts))
	}
	if slices.ContainsFunc(p.Steps, func(s Step) bool { return s.Verdict == Denied }) {
		p.Policies = Denied
	}
	p.Steps = append(p.Steps, switches...)
	return p
}
