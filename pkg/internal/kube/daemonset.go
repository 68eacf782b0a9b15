package kube

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
)

// Withdrawn reports whether a DaemonSet will put no further pod on a node,
// because it is deleted or its nodeSelector no longer matches.
func (c *Client) Withdrawn(ctx context.Context, namespace, name, nodeName string) (bool, error) {
	var set appsv1.DaemonSet
	var node corev1.Node
	err := c.Apps.Get().Namespace(namespace).Resource("daemonsets").Name(name).Do(ctx).Into(&set)
	if err == nil {
		err = c.Core.Get().Resource("nodes").Name(nodeName).Do(ctx).Into(&node)
	}
	switch {
	// "kubectl delete -k" takes the caller's account and roles away as well.
	case apierrors.IsNotFound(err), apierrors.IsUnauthorized(err), apierrors.IsForbidden(err):
		return true, nil
	case err != nil:
		return false, fmt.Errorf("look up DaemonSet %s/%s: %w", namespace, name, err)
	}
	selected := labels.SelectorFromSet(set.Spec.Template.Spec.NodeSelector).Matches(labels.Set(node.Labels))
	return set.DeletionTimestamp != nil || !selected, nil
}
