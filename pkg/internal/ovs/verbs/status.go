package verbs

import (
	"context"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/reconcile"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/site"
)

// status says whether the daemons work. A runtime that hears "no" holds back
// every pod, and may have the running ones evicted. So a bridge in need of repair
// is no reason, since an ADD repairs it; and nor is a lack of addresses, which
// fails only the pod that gets none.
func (c call) status() error {
	answer := make(chan error, 1)
	go func() { answer <- c.Caller.Plugin.Call(c.Ctx, cni.Status) }() // a busy switch may take all the time that there is
	err, ipamErr := c.checkDaemons(), <-answer
	// That is the code with which an IPAM plugin says that it has run out.
	if err == nil && ipamErr != nil && cni.AsError(ipamErr).Code != cni.ErrNotAvailable {
		return ipamErr
	}
	return err
}

func (c call) checkDaemons() error {
	ctx, cancel := context.WithTimeout(c.Ctx, site.PingLimit)
	defer cancel()
	switchErr, err := c.Ping(ctx)
	if switchErr != nil {
		return cni.Errorf(cni.ErrLimitedConnectivity, "%w", switchErr)
	}
	if err == nil {
		c.OVS.Reset(ctx)
		if err = c.CheckDatapath(); ctx.Err() != nil {
			return nil // both were seen at work, and are too busy to ask more of
		}
	}
	if err != nil {
		return cni.Errorf(cni.ErrNotAvailable, "%w", err)
	}
	c.repairAfterRestart(ctx)
	return nil
}

// repairAfterRestart is for a node whose agent has gone. containerd asks for STATUS every few seconds, and may send no ADD for days.
func (c call) repairAfterRestart(ctx context.Context) {
	table, err := c.Store.PeekTable()
	if err != nil || (table.Sound() && table.Used() == 0) || c.Reservations.AgentRuns() {
		return
	}
	// There may be no bridge to ask.
	if shared, _ := c.OVS.Flows(pipeline.SharedCookie); len(shared) == 0 && (table.Sound() || reconcile.HasPods(ctx, c.Caller)) {
		reconcile.Repair(ctx, c.Caller) // the next call goes on from where this one's time ends
	}
}
