package why

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/policy"
)

// settle tells what a name means that has two readings. A pod of that name comes first.
func (a *asker) settle(ctx context.Context, t Target) Target {
	asService := serviceName.FindStringSubmatch(t.Name)
	if t.OrNamespace == "" && (asService == nil || t.Kind != "" || t.Namespace != "") {
		return t
	}
	asPod := t
	asPod.Kind, asPod.Namespace = "", cmp.Or(t.OrNamespace, a.Namespace)
	if a.Core.Get().Namespace(asPod.Namespace).Resource("pods").Name(t.Name).Do(ctx).Error() == nil {
		return asPod
	} else if t.OrNamespace == "" {
		t.Kind, t.Name, t.Namespace = Service, asService[1], asService[2]
	}
	return t
}

// parties returns the one that a target names, or a workload's pods that run.
func (a *asker) parties(ctx context.Context, t Target) (all []party, err error) {
	if t.Kind == "" || t.Kind == "pods" {
		p, err := a.party(ctx, t)
		return []party{p}, err
	}
	namespace := cmp.Or(t.Namespace, a.Namespace)
	name := fmt.Sprintf("%s/%s/%s", namespace, kinds[t.Kind][0], t.Name)
	var pods corev1.PodList
	selector, err := a.selectorOf(ctx, t.Kind, namespace, t.Name)
	if err == nil {
		err = a.Core.Get().Namespace(namespace).Resource("pods").Param("labelSelector", selector.String()).Do(ctx).Into(&pods)
	}
	if err != nil {
		return nil, fmt.Errorf("looking up %s: %w", name, err)
	}
	for i := range pods.Items {
		if p, err := a.running(ctx, &pods.Items[i]); err == nil && pods.Items[i].DeletionTimestamp == nil {
			all = append(all, p)
		}
	}
	if len(all) == 0 {
		return nil, fmt.Errorf("%s has no pod that runs: ask once it has", name)
	}
	return all, nil
}

func (a *asker) selectorOf(ctx context.Context, kind, namespace, name string) (labels.Selector, error) {
	if kind != Service {
		return a.PodSelector(ctx, kind, namespace, name)
	}
	var service corev1.Service
	err := a.Core.Get().Namespace(namespace).Resource(Service).Name(name).Do(ctx).Into(&service)
	if err == nil && len(service.Spec.Selector) == 0 {
		err = errors.New("it selects no pods, so it makes no connection: name a pod or an address")
	}
	return labels.SelectorFromSet(service.Spec.Selector), err
}

// findServicePorts is for pods that were named without their Service, whose port a rule may have by mistake.
func (a *asker) findServicePorts(ctx context.Context, servers []destination) {
	if servers[0].pod == nil || servers[0].service != "" {
		return
	}
	var services corev1.ServiceList
	_ = a.Core.Get().Namespace(servers[0].pod.Namespace).Resource(Service).Do(ctx).Into(&services) // it only improves a hint
	for i, d := range servers {
		servers[i].servicePorts = map[uint16]string{}
		for _, s := range services.Items {
			for _, p := range s.Spec.Ports {
				if d.pod != nil && len(s.Spec.Selector) > 0 && labels.SelectorFromSet(s.Spec.Selector).Matches(labels.Set(d.pod.Labels)) && d.isTargetOf(p) {
					servers[i].servicePorts[uint16(p.Port)] = s.Name
				}
			}
		}
	}
}

func (d destination) isTargetOf(p corev1.ServicePort) bool {
	named := corev1.ContainerPort{Name: p.TargetPort.StrVal, Protocol: d.protocol, ContainerPort: int32(d.port)}
	return p.Protocol == d.protocol && (p.TargetPort.IntVal == int32(d.port) || slices.Contains(policy.NamedPorts(d.pod), named))
}
