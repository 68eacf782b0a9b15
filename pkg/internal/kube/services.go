package kube

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
)

// ServiceCIDRs returns the ranges of the cluster's ClusterIPs. It returns none before Kubernetes 1.33, or without the right to ask.
func (c *Client) ServiceCIDRs(ctx context.Context) (ranges []netip.Prefix, err error) {
	var list networkingv1.ServiceCIDRList
	if err := c.Networking.Get().Resource("servicecidrs").Param("resourceVersion", "0").Do(ctx).Into(&list); err != nil && !IsRefusal(err) {
		return nil, fmt.Errorf("listing the ServiceCIDRs: %w", err)
	}
	for _, item := range list.Items {
		for _, text := range item.Spec.CIDRs {
			if prefix, err := netip.ParsePrefix(text); err == nil {
				ranges = append(ranges, prefix.Masked())
			}
		}
	}
	slices.SortFunc(ranges, netip.Prefix.Compare)
	return ranges, nil
}
