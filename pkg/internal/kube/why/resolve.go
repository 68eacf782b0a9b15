package why

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/policy"
)

// A party is a pod of the pod network, a node, or a host outside.
type party struct {
	name  string
	addrs []netip.Addr
	pod   *corev1.Pod
	node  string // that it is, or is on
	// gateways are a node's own addresses on the pod network, by which pods see it.
	gateways []netip.Addr
}

func (p party) isNode() bool { return p.pod == nil && p.node != "" }

// A destination is a party and its port.
type destination struct {
	party
	port     uint16
	protocol corev1.Protocol
	service  string // through which it is reached, if any
	// servicePorts are those at which Services offer this port, with their names.
	servicePorts map[uint16]string
}

func (a *asker) party(ctx context.Context, t Target) (party, error) {
	if t.Addr.IsValid() {
		return a.owner(ctx, t.Addr)
	}
	pod := &corev1.Pod{}
	if err := a.Core.Get().Namespace(cmp.Or(t.Namespace, a.Namespace)).Resource("pods").Name(t.Name).Do(ctx).Into(pod); err != nil {
		return party{}, fmt.Errorf("looking up %s/%s: %w", cmp.Or(t.Namespace, a.Namespace), t.Name, err)
	}
	return a.running(ctx, pod)
}

func (a *asker) running(ctx context.Context, pod *corev1.Pod) (party, error) {
	p := partyOf(pod)
	if len(p.addrs) == 0 || (!policy.OnNetwork(pod) && !pod.Spec.HostNetwork) {
		return p, fmt.Errorf("%s has no address, and is %s: ask about a pod that runs", p.name, pod.Status.Phase)
	}
	if !pod.Spec.HostNetwork {
		return p, nil
	}
	var node corev1.Node
	err := a.Core.Get().Resource("nodes").Name(p.node).Do(ctx).Into(&node)
	p.name, p.pod, p.gateways = p.name+", on the host network", nil, policy.GatewaysOf(&node)
	return p, err
}

func partyOf(pod *corev1.Pod) party {
	return party{name: pod.Namespace + "/" + pod.Name, addrs: policy.AddrsOf(pod), pod: pod, node: pod.Spec.NodeName}
}

// owner finds whose an address is.
func (a *asker) owner(ctx context.Context, addr netip.Addr) (party, error) {
	p := party{name: "a host outside", addrs: []netip.Addr{addr}}
	if err := a.listNodes(ctx); err != nil {
		return p, fmt.Errorf("finding whose %s is: %w", addr, err)
	}
	for _, node := range a.nodes.Items {
		subnets, gateways := policy.SubnetsOf(&node), policy.GatewaysOf(&node)
		if slices.Contains(gateways, addr) || slices.ContainsFunc(node.Status.Addresses, func(own corev1.NodeAddress) bool { return own.Address == addr.String() }) {
			p.name, p.node, p.gateways = "the node "+node.Name, node.Name, gateways
			return p, nil
		}
		if slices.ContainsFunc(subnets, func(subnet netip.Prefix) bool { return subnet.Contains(addr) }) {
			return a.podAt(ctx, node.Name, addr)
		}
	}
	return p, nil
}

func (a *asker) podAt(ctx context.Context, node string, addr netip.Addr) (party, error) {
	var pods corev1.PodList
	if err := a.Core.Get().Resource("pods").Param("fieldSelector", "spec.nodeName="+node).Do(ctx).Into(&pods); err != nil {
		return party{}, fmt.Errorf("finding whose %s is: %w", addr, err)
	}
	var owners []*corev1.Pod
	for i := range pods.Items {
		if pod := &pods.Items[i]; policy.OnNetwork(pod) && slices.Contains(policy.AddrsOf(pod), addr) {
			owners = append(owners, pod)
		}
	}
	if len(owners) == 0 {
		return party{}, fmt.Errorf("%s is in the pod subnet of the node %s, and no pod has it", addr, node)
	}
	p := partyOf(slices.MaxFunc(owners, policy.CompareClaims))
	p.addrs = []netip.Addr{addr}
	return p, nil
}

// destinations returns the one that a target names, a workload's pods, or a service's backends.
func (a *asker) destinations(ctx context.Context, t Target) ([]destination, error) {
	if t.Kind == Service {
		var service corev1.Service
		if err := a.Core.Get().Namespace(cmp.Or(t.Namespace, a.Namespace)).Resource("services").Name(t.Name).Do(ctx).Into(&service); err != nil {
			return nil, fmt.Errorf("looking up the service: %w", err)
		}
		return a.backends(ctx, t, service)
	}
	parties, err := a.parties(ctx, t)
	if err != nil {
		return nil, err
	}
	if p := parties[0]; p.pod == nil && p.node == "" {
		var services corev1.ServiceList
		if err := a.Core.Get().Resource("services").Param("resourceVersion", "0").Do(ctx).Into(&services); err != nil {
			return nil, fmt.Errorf("finding whether %s is a service's: %w", t.Addr, err)
		}
		if i := slices.IndexFunc(services.Items, func(s corev1.Service) bool { return slices.Contains(s.Spec.ClusterIPs, t.Addr.String()) }); i >= 0 {
			return a.backends(ctx, t, services.Items[i])
		}
	}
	all := make([]destination, len(parties))
	for i, p := range parties {
		if all[i], err = portOf(p, t); err != nil {
			return nil, err
		}
	}
	return all, nil
}

func portOf(p party, t Target) (destination, error) {
	if t.Port == "" || t.Number() != 0 {
		return destination{party: p, port: t.Number(), protocol: t.Transport()}, nil
	}
	if p.pod != nil {
		for _, port := range policy.NamedPorts(p.pod) {
			if t.picks(port.Name, port.ContainerPort, port.Protocol) {
				return destination{party: p, port: uint16(port.ContainerPort), protocol: port.Protocol}, nil
			}
		}
	}
	return destination{}, fmt.Errorf("%s has no port named %.40q: give its number", p.name, t.Port)
}

func (a *asker) backends(ctx context.Context, t Target, service corev1.Service) (all []destination, err error) {
	name := service.Namespace + "/service/" + service.Name
	var offered []string
	var port *corev1.ServicePort
	for i, p := range service.Spec.Ports {
		if offered = append(offered, fmt.Sprint(p.Port, "/", p.Protocol)); (t.Port == "" && len(service.Spec.Ports) == 1) || (t.Port != "" && t.picks(p.Name, p.Port, p.Protocol)) {
			port = &service.Spec.Ports[i]
		}
	}
	if port == nil {
		return nil, fmt.Errorf("%s has the ports %v: give one of them", name, offered)
	}
	var found discoveryv1.EndpointSliceList
	if err := a.Discovery.Get().Namespace(service.Namespace).Resource("endpointslices").Param("labelSelector", discoveryv1.LabelServiceName+"="+service.Name).Do(ctx).Into(&found); err != nil {
		return nil, fmt.Errorf("looking up the backends of %s: %w", name, err)
	}
	for _, slice := range found.Items {
		at := slices.IndexFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool { return p.Port != nil && *cmp.Or(p.Name, new("")) == port.Name })
		for _, e := range slice.Endpoints {
			addr, err := netip.ParseAddr(e.Addresses[0])
			if at < 0 || err != nil || !*cmp.Or(e.Conditions.Ready, new(true)) || (t.Addr.IsValid() && t.Addr.Is4() != addr.Is4()) {
				continue
			}
			backend := Target{Addr: addr}
			if e.TargetRef != nil && e.TargetRef.Kind == "Pod" {
				backend = Target{Namespace: service.Namespace, Name: e.TargetRef.Name}
			}
			d := destination{port: uint16(*slice.Ports[at].Port), protocol: port.Protocol, service: name, servicePorts: map[uint16]string{uint16(port.Port): service.Name}}
			if d.party, err = a.party(ctx, backend); err != nil {
				return nil, err
			}
			d.addrs = []netip.Addr{addr}
			all = append(all, d)
		}
	}
	if len(all) == 0 {
		return nil, fmt.Errorf("%s has no backend that is ready, so no connection would pass: look at its selector and its pods", name)
	}
	return all, nil
}
