package agent

import (
	"context"
	"os"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/kube/events"
	"github.com/sluice-cni/sluice/pkg/internal/meta/admission"
	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
	"github.com/sluice-cni/sluice/pkg/internal/meta/nri"
)

// heldEventAfter is how long a pod is held before it gets an Event. Nobody looks sooner.
const heldEventAfter = 3 * time.Second

// wrapperInForce returns the sluice entry that new pods go through, or nil.
func (a *agent) wrapperInForce() *metaconfig.Config { return a.config.Load().wrapper }

func (a *agent) runDir() string {
	if c := a.wrapperInForce(); c != nil {
		return c.RunDir
	}
	return ""
}

// paceContainers is the node's NRI plugin.
func (a *agent) paceContainers(ctx context.Context) {
	nri.Run(ctx, nri.Options{
		Config: a.wrapperInForce, BinDir: a.binDir, InPod: inPod(), PodUID: os.Getenv("POD_UID"), Log: a.log,
	})
}

// explainHolds puts an Event on each pod that is held, while it is.
func (a *agent) explainHolds(ctx context.Context) {
	for tick := time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		if a.runDir() == "" {
			continue
		}
		calls, _ := admission.Calls(a.runDir()) // a scrape logs the error
		var held []events.Hold
		for _, c := range calls {
			if c.State == admission.Pacing {
				held = append(held, events.Hold{Namespace: c.PodNamespace, Pod: c.PodName, Container: c.Container, Since: c.Started})
			}
		}
		for _, h := range held {
			if h.UID, h.Others = a.pods.UID(h.Namespace, h.Pod), len(held)-1; h.UID != "" && time.Since(h.Since) >= heldEventAfter {
				a.events.Held(h)
			}
		}
	}
}
