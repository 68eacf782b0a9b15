package policies

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/sluice-cni/sluice/pkg/internal/kube"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/policy"
	"github.com/sluice-cni/sluice/pkg/internal/sys/pause"
)

// checkEvery is for a right that has been taken away, or given back.
const checkEvery = time.Second

// A Syncer follows the cluster. Until the API server has answered, the node keeps the policies that it has.
type Syncer struct {
	Client *kube.Client
	Node   string
	Log    *slog.Logger

	// Set is given each version of the policies, with when the oldest change in it was seen. That is zero for the first.
	Set    func(p model.Policies, seen time.Time)
	Report func(error)          // told what keeps it from following the cluster, or nil
	Failed func(policy.Failure) // told once of each version of a policy that cannot be compiled

	History *History // is given what the policies were made from

	warnings []string
	failed   map[string]bool
}

// Enforce works until ctx ends.
func (s *Syncer) Enforce(ctx context.Context) {
	m := &mirror{changed: make(chan struct{}, 1)}
	m.policies = m.follow(ctx, s.Client.Networking, "networkpolicies", &networkingv1.NetworkPolicy{})
	m.namespaces = m.follow(ctx, s.Client.Core, "namespaces", &corev1.Namespace{})
	m.pods = m.follow(ctx, s.Client.Core, "pods", &corev1.Pod{})
	s.run(ctx, m, func(c policy.Cluster) policy.Result {
		s.History.add(m, c)
		return policy.Compile(c, s.Node)
	})
}

// Count is in place of [Syncer.Enforce]. It takes any policies out of force, and warns while the cluster has some.
func (s *Syncer) Count(ctx context.Context) {
	const advice = "give sluice-agent --network-policy"
	m := &mirror{changed: make(chan struct{}, 1)}
	m.policies = m.follow(ctx, s.Client.Networking, "networkpolicies", &networkingv1.NetworkPolicy{})
	s.run(ctx, m, func(c policy.Cluster) (r policy.Result) {
		if len(c.Policies) > 0 {
			r.Warnings = []string{fmt.Sprintf("NetworkPolicies are not enforced, and the cluster has %d: %s", len(c.Policies), advice)}
		}
		if len(c.ClusterPolicies) > 0 {
			r.Warnings = append(r.Warnings, fmt.Sprintf("ClusterNetworkPolicies are not enforced, and the cluster has %d: %s", len(c.ClusterPolicies), advice))
		}
		return r
	})
}

func (s *Syncer) run(ctx context.Context, m *mirror, compile func(policy.Cluster) policy.Result) {
	go m.followClusterWide(ctx, s.Client)
	for ready, err := m.ready(); !ready && ctx.Err() == nil; ready, err = m.ready() {
		s.Report(err)
		pause.For(ctx, 20*time.Millisecond)
	}
	var result policy.Result
	var refused bool
	check := time.NewTicker(checkEvery)
	defer check.Stop()
	for first := true; ctx.Err() == nil; first = false {
		c, refusal := m.takeChanges(), m.refusal()
		changed := first || c.other || slices.ContainsFunc(c.pods, result.DependsOn)
		if changed {
			result = compile(m.cluster())
		}
		if first || !changed {
			c.since = time.Time{}
		}
		if changed || refused != (refusal != nil) {
			r := result
			if refused = refusal != nil; refused {
				r.Warnings = append(slices.Clip(r.Warnings), "policies are not being updated, because the API server refuses the agent: apply this release's manifests")
			}
			s.hand(r, c.since)
			s.Report(refusal)
		}
		select {
		case <-ctx.Done():
		case <-m.changed:
		case <-check.C:
		}
	}
}

// hand passes a result on, and names what is newly wrong with it.
func (s *Syncer) hand(r policy.Result, seen time.Time) {
	for _, warning := range r.Warnings {
		if !slices.Contains(s.warnings, warning) {
			s.Log.Warn(warning)
		}
	}
	failed := map[string]bool{}
	for _, f := range r.Failures {
		version := fmt.Sprint(f.Policy.UID, " ", f.Policy.Generation)
		if failed[version] = true; !s.failed[version] {
			s.Failed(f)
		}
	}
	s.warnings, s.failed = r.Warnings, failed
	s.Set(r.Policies, seen)
}
