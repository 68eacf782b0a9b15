package policies

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	policyv1beta1 "sigs.k8s.io/network-policy-api/apis/v1beta1"

	"github.com/sluice-cni/sluice/pkg/internal/kube"
	"github.com/sluice-cni/sluice/pkg/internal/sys/pause"
)

// lookEvery is how often it asks for the CRD of ClusterNetworkPolicy while the cluster has none.
const lookEvery = 5 * time.Second

// clusterWide has nil stores for a cluster without that CRD.
type clusterWide struct{ policies, nodes cache.Store }

// followClusterWide follows the ClusterNetworkPolicies whenever their CRD is installed, until ctx ends.
func (m *mirror) followClusterWide(ctx context.Context, client *kube.Client) {
	for ctx.Err() == nil {
		asking, cancel := context.WithTimeout(ctx, 30*time.Second)
		served, err := client.ClusterPolicies(asking)
		switch cancel(); {
		case err != nil:
			m.fail(fmt.Errorf("no policy is updated until the API server answers: %w", err))
			pause.For(ctx, time.Second)
		case served == nil:
			m.setClusterWide(clusterWide{})
			pause.For(ctx, lookEvery)
		default:
			m.followServed(ctx, client.Core, served)
			pause.For(ctx, time.Second)
		}
	}
}

// followServed returns once that version of the CRD is gone. What it has seen stays in force until the next is known.
func (m *mirror) followServed(ctx context.Context, core, served rest.Interface) {
	ctx, gone := context.WithCancel(ctx)
	defer gone()
	policies := m.inform(ctx, served, "clusternetworkpolicies", &policyv1beta1.ClusterNetworkPolicy{}, func(err error) {
		if apierrors.IsNotFound(err) {
			gone()
		}
	})
	wide, synced := clusterWide{policies: policies.GetStore()}, []cache.InformerSynced{policies.HasSynced}
	if m.pods != nil { // or it only counts them
		nodes := m.inform(ctx, core, "nodes", &corev1.Node{}, func(error) {})
		wide.nodes, synced = nodes.GetStore(), append(synced, nodes.HasSynced)
	}
	if cache.WaitForCacheSync(ctx.Done(), synced...) {
		m.setClusterWide(wide)
	}
	<-ctx.Done()
}

func (m *mirror) setClusterWide(wide clusterWide) {
	m.mu.Lock()
	changed := m.clusterWide == nil || *m.clusterWide != wide
	m.clusterWide = &wide
	if m.mu.Unlock(); changed {
		m.note(wide)
	}
}
