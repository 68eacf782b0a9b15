package agent

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/sluice-cni/sluice/pkg/internal/sys/pause"
)

// removeTaint lets pods come to a new node once the agent is ready. It does so once, so that a person can taint the node again.
func (a *agent) removeTaint(ctx context.Context) {
	for ; ctx.Err() == nil; pause.For(ctx, 200*time.Millisecond) {
		if !a.health.isReadyBut(partTaint) {
			continue
		}
		asking, cancel := context.WithTimeout(ctx, askLimit)
		had, err := a.kube.RemoveTaint(asking, a.nodeName, a.taint)
		switch cancel(); {
		case err == nil:
			if a.health.set(partTaint, nil); had {
				a.log.Info("removed the start-up taint", "key", a.taint)
			}
			return
		case had && !apierrors.IsConflict(err):
			a.health.set(partTaint, err)
		}
		pause.For(ctx, time.Second)
	}
}
