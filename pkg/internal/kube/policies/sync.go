package policies

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/sluice-cni/sluice/pkg/internal/kube"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/policy"
)

// An Enforcer puts policies in force on the node.
type Enforcer interface {
	Enforce(context.Context, model.Policies) (changed bool, err error)
	Lost() bool
}

// ErrWaiting is reported while the API server has neither listed the objects nor refused to.
var ErrWaiting = errors.New("waiting for the API server to list the Pods, Namespaces and NetworkPolicies")

const (
	checkEvery = time.Second      // for lost policies, and after a failure
	askEvery   = 10 * time.Minute // for a right that was refused
)

// A Syncer follows the cluster. Until the API server has answered, the node keeps the policies that it has.
type Syncer struct {
	Client   *kube.Client
	Node     string
	Enforcer Enforcer
	Log      *slog.Logger

	Report  func(error)          // told how each attempt went
	InForce func(time.Duration)  // told how long after it was seen each change was in force
	Failed  func(policy.Failure) // told once of each version of a policy that cannot be compiled

	warnings []string
	failed   map[string]bool
}

// Enforce works until ctx ends.
func (s *Syncer) Enforce(ctx context.Context) {
	m := &mirror{changed: make(chan struct{}, 1)}
	m.policies = m.follow(ctx, s.Client.Networking, "networkpolicies", &networkingv1.NetworkPolicy{})
	m.namespaces = m.follow(ctx, s.Client.Core, "namespaces", &corev1.Namespace{})
	m.pods = m.follow(ctx, s.Client.Core, "pods", &corev1.Pod{})
	s.run(ctx, m, func(c policy.Cluster) policy.Result { return policy.Compile(c, s.Node) })
}

// Count is in place of [Syncer.Enforce]. It takes any policies out of force, and warns while the cluster has some.
func (s *Syncer) Count(ctx context.Context) {
	const advice = "apply this release's manifests, or give sluice-agent --network-policy"
	for ctx.Err() == nil {
		// Older manifests give no right to ask, and an informer would log the refusal for ever.
		err := s.Client.Networking.Get().Resource("networkpolicies").Param("limit", "1").Do(ctx).Error()
		if err == nil {
			break
		}
		again := 5 * checkEvery
		if apierrors.IsForbidden(err) {
			if _, err := s.apply(ctx, policy.Result{Policies: model.Policies{Warnings: []string{"NetworkPolicies are not enforced, and the agent may not see whether there are any: " + advice}}}); err == nil {
				again = askEvery
			}
		}
		pause(ctx, again)
	}
	m := &mirror{changed: make(chan struct{}, 1)}
	m.policies = m.follow(ctx, s.Client.Networking, "networkpolicies", &networkingv1.NetworkPolicy{})
	s.run(ctx, m, func(c policy.Cluster) (r policy.Result) {
		if len(c.Policies) > 0 {
			r.Warnings = []string{fmt.Sprintf("NetworkPolicies are not enforced, and the cluster has %d: %s", len(c.Policies), advice)}
		}
		return r
	})
}

func (s *Syncer) run(ctx context.Context, m *mirror, compile func(policy.Cluster) policy.Result) {
	for err := m.ready(); err != nil && ctx.Err() == nil; err = m.ready() {
		s.Report(err)
		pause(ctx, 20*time.Millisecond)
	}
	var result policy.Result
	var refused bool
	var waiting time.Time // since when a change has been
	check := time.NewTicker(checkEvery)
	defer check.Stop()
	for due, first := true, true; ctx.Err() == nil; first = false {
		if c := m.takeChanges(); first || c.other || slices.ContainsFunc(c.pods, result.DependsOn) {
			if result, due = compile(m.cluster()), true; waiting.IsZero() && !first {
				waiting = c.since
			}
		}
		if refusal := m.refusal(); due || s.Enforcer.Lost() || refused != (refusal != nil) {
			r := result
			if refused = refusal != nil; refused {
				r.Warnings = append(slices.Clip(r.Warnings), "policies are not being updated, because the API server refuses the agent: apply this release's manifests")
			}
			changed, err := s.apply(ctx, r)
			if due = err != nil; !due {
				if changed && !waiting.IsZero() {
					s.InForce(time.Since(waiting))
				}
				waiting = time.Time{}
			}
			if ctx.Err() == nil {
				s.Report(cmp.Or(err, refusal))
			}
		}
		changed := m.changed
		if due {
			changed = nil // a busy cluster must not make it try again without a pause
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-check.C:
		}
	}
}

func (s *Syncer) apply(ctx context.Context, r policy.Result) (changed bool, err error) {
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
	return s.Enforcer.Enforce(ctx, r.Policies)
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
