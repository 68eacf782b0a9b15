package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	policyv1beta1 "sigs.k8s.io/network-policy-api/apis/v1beta1"
)

// clusterPolicyVersions are those of ClusterNetworkPolicy, the newest first. They have the same fields.
var clusterPolicyVersions = []string{"v1beta1", "v1alpha2"}

// ClusterPolicies returns the client for ClusterNetworkPolicies, or nil if their CRD is not installed. Anyone has the right to ask.
func (c *Client) ClusterPolicies(ctx context.Context) (rest.Interface, error) {
	var group metav1.APIGroup
	err := c.getJSON(ctx, "/apis/"+policyv1beta1.GroupName, &group)
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("asking whether the cluster has ClusterNetworkPolicies: %w", err)
	}
	for _, version := range clusterPolicyVersions {
		if slices.ContainsFunc(group.Versions, func(v metav1.GroupVersionForDiscovery) bool { return v.Version == version }) {
			return c.clusterPolicies[version], nil
		}
	}
	return nil, nil
}

// PodSelector returns that of a Deployment or the like, whose resource is such as "apps/v1/deployments".
func (c *Client) PodSelector(ctx context.Context, resource, namespace, name string) (labels.Selector, error) {
	var workload struct {
		Spec struct{ Selector *metav1.LabelSelector }
	}
	if err := c.getJSON(ctx, path.Join("/apis", path.Dir(resource), "namespaces", namespace, path.Base(resource), name), &workload); err != nil {
		return nil, err
	}
	return metav1.LabelSelectorAsSelector(workload.Spec.Selector)
}

// getJSON is for kinds that the client does not link.
func (c *Client) getJSON(ctx context.Context, path string, into any) error {
	result := c.Core.Get().AbsPath(path).SetHeader("Accept", "application/json").Do(ctx)
	if err := result.Error(); err != nil {
		return err
	}
	data, _ := result.Raw() // which has the same error
	return json.Unmarshal(data, into)
}
