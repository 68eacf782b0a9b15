package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Node returns the one of that name.
func (c *Client) Node(ctx context.Context, name string) (*corev1.Node, error) {
	var node corev1.Node
	if err := c.Core.Get().Resource("nodes").Name(name).Do(ctx).Into(&node); err != nil {
		return &node, fmt.Errorf("reading the Node %s: %w", name, err)
	}
	return &node, nil
}

// RemoveTaint takes the taints with a key off a node, and reports whether it had any. It fails if the node changes meanwhile.
func (c *Client) RemoveTaint(ctx context.Context, nodeName, key string) (had bool, err error) {
	node, err := c.Node(ctx, nodeName)
	rest := slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(t corev1.Taint) bool { return t.Key == key })
	if err != nil || len(rest) == len(node.Spec.Taints) {
		return false, err
	}
	taints, _ := json.Marshal(rest) // they were decoded before
	patch := fmt.Appendf(nil, `{"metadata": {"resourceVersion": %q}, "spec": {"taints": %s}}`, node.ResourceVersion, taints)
	if err := c.Core.Patch(types.MergePatchType).Resource("nodes").Name(nodeName).Body(patch).Do(ctx).Error(); err != nil {
		return true, fmt.Errorf("removing the taint %s: %w", key, err)
	}
	return true, nil
}

// Annotate sets one annotation of a node.
func (c *Client) Annotate(ctx context.Context, nodeName, key, value string) error {
	patch, _ := json.Marshal(map[string]metav1.ObjectMeta{"metadata": {Annotations: map[string]string{key: value}}}) // nothing in it can fail
	if err := c.Core.Patch(types.MergePatchType).Resource("nodes").Name(nodeName).Body(patch).Do(ctx).Error(); err != nil {
		return fmt.Errorf("annotating the Node %s: %w", nodeName, err)
	}
	return nil
}
