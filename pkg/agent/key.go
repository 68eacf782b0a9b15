package agent

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/sluice-cni/sluice/pkg/internal/kube/nodes"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/sys/pause"
)

// publishKey keeps the public key of the node's WireGuard device on its Node, where the other agents read it.
func (a *agent) publishKey(ctx context.Context, ofDevice *atomic.Pointer[model.PublicKey]) {
	for ; ctx.Err() == nil; pause.For(ctx, 200*time.Millisecond) {
		key := ofDevice.Load()
		if key == nil {
			continue
		}
		if *key == a.nodes.OwnKey() {
			a.health.set(partKey, nil)
			continue
		}
		asking, cancel := context.WithTimeout(ctx, askLimit)
		err := a.kube.Annotate(asking, a.nodeName, nodes.KeyAnnotation, key.String())
		if cancel(); apierrors.IsForbidden(err) {
			err = fmt.Errorf("%w; the chart gives the agent this right when ovs.settings.encryption is set", err)
		}
		if err != nil && ctx.Err() == nil {
			a.health.set(partKey, fmt.Errorf("other nodes lack this one's WireGuard key: %w", err))
		}
		pause.For(ctx, time.Second)
	}
}
