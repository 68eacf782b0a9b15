package policies

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
	policyv1beta1 "sigs.k8s.io/network-policy-api/apis/v1beta1"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/policy"
)

// inPages trims each page of a list of pods as it comes, so that the agent never holds all of a cluster's pods whole.
func inPages(source *cache.ListWatch) *cache.ListWatch {
	list := source.ListWithContextFunc
	source.ListWithContextFunc = func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		if options.Limit > 0 { // which the API server ignores for version 0, and with any other takes to ask for that very version
			options.ResourceVersion = ""
		}
		page, err := list(ctx, options)
		if pods, ok := page.(*corev1.PodList); ok {
			for i := range pods.Items {
				pods.Items[i] = *trimPod(&pods.Items[i])
			}
		}
		return page, err
	}
	return source
}

func meta(m metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: m.Name, Namespace: m.Namespace, UID: m.UID, ResourceVersion: m.ResourceVersion, Labels: m.Labels}
}

// trim keeps only what policies need of an object.
func trim(object any) (any, error) {
	switch o := object.(type) {
	case *corev1.Namespace:
		trimmed := &corev1.Namespace{ObjectMeta: meta(o.ObjectMeta)}
		if mode, ok := o.Annotations[policy.ModeAnnotation]; ok {
			trimmed.Annotations = map[string]string{policy.ModeAnnotation: mode}
		}
		return trimmed, nil
	case *corev1.Node:
		return &corev1.Node{ObjectMeta: meta(o.ObjectMeta), Spec: corev1.NodeSpec{PodCIDRs: o.Spec.PodCIDRs}, Status: corev1.NodeStatus{Addresses: o.Status.Addresses}}, nil
	case *policyv1beta1.ClusterNetworkPolicy:
		trimmed := &policyv1beta1.ClusterNetworkPolicy{ObjectMeta: meta(o.ObjectMeta), Spec: o.Spec}
		trimmed.Generation = o.Generation
		return trimmed, nil
	case *networkingv1.NetworkPolicy:
		trimmed := &networkingv1.NetworkPolicy{ObjectMeta: meta(o.ObjectMeta), Spec: o.Spec}
		trimmed.Generation = o.Generation
		return trimmed, nil
	case *corev1.Pod:
		return trimPod(o), nil
	}
	return object, nil
}

// trimPod changes nothing of a pod that is trimmed already.
func trimPod(o *corev1.Pod) *corev1.Pod {
	p := &corev1.Pod{ObjectMeta: meta(o.ObjectMeta), Status: corev1.PodStatus{PodIP: o.Status.PodIP, PodIPs: o.Status.PodIPs}}
	p.CreationTimestamp, p.DeletionTimestamp = o.CreationTimestamp, o.DeletionTimestamp
	if !policy.OnNetwork(o) {
		return p // with no node
	}
	if uid, static := o.Annotations[corev1.MirrorPodAnnotationKey]; static {
		p.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: uid}
	}
	if ports := policy.NamedPorts(o); len(ports) > 0 {
		p.Spec.Containers = []corev1.Container{{Ports: ports}}
	}
	p.Spec.NodeName = o.Spec.NodeName
	return p
}

// unversioned returns a shallow copy of a pod or node without its resource version. Other objects change too seldom to matter.
func unversioned(object any) any {
	switch o := object.(type) {
	case *corev1.Pod:
		pod := *o
		pod.ResourceVersion = ""
		return pod
	case *corev1.Node:
		node := *o
		node.ResourceVersion = ""
		return node
	}
	return object
}
