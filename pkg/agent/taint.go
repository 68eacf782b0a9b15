package agent

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/sluice-cni/sluice/pkg/internal/sys/pause"
)

// removeTaint lets pods come to a new node once the agent is ready. It does so once, so that a person can taint the node again.
func (a *agent) removeTaint(ctx context.Context) {
	for rest := time.Duration(0); ctx.Err() == nil; pause.For(ctx, rest) {
		if rest = 200 * time.Millisecond; !a.health.isReadyBut(partTaint) {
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
			fallthrough
		default:
			rest = time.Second
		}
	}
}
