package network

import (
	"context"
	"slices"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
)

// pingLimit leaves STATUS the time to give its answer.
const pingLimit = 3500 * time.Millisecond

// status says whether the daemons work. A runtime that hears "no" holds back
// every pod, and may have the running ones evicted. So a bridge in need of repair
// is no reason, since an ADD repairs it; and nor is a lack of addresses, which
// fails only the pod that gets none.
func (s *session) status() error {
	answer := make(chan error, 1)
	go func() { answer <- s.caller.plugin.Call(s.ctx, cni.Status) }() // a busy switch may take all the time that there is
	err, ipamErr := s.checkDaemons(), <-answer
	// That is the code with which an IPAM plugin says that it has run out.
	if err == nil && ipamErr != nil && cni.AsError(ipamErr).Code != cni.ErrNotAvailable {
		return ipamErr
	}
	return err
}

func (s *session) checkDaemons() error {
	ctx, cancel := context.WithTimeout(s.ctx, pingLimit)
	defer cancel()
	switchErr, err := s.ping(ctx)
	if switchErr != nil {
		return cni.Errorf(cni.ErrLimitedConnectivity, "%w", switchErr)
	}
	if err == nil {
		s.ovs = bridge.NewClient(ctx, s.Config.OVSRunDir, s.Config.Bridge)
		if err = s.checkDatapath(); ctx.Err() != nil {
			return nil // both were seen at work, and are too busy to ask more of
		}
	}
	if err != nil {
		return cni.Errorf(cni.ErrNotAvailable, "%w", err)
	}
	s.repairAfterRestart(ctx)
	return nil
}

// repairAfterRestart is for a node whose agent has gone. containerd asks for STATUS every few seconds, and may send no ADD for days.
func (s *session) repairAfterRestart(ctx context.Context) {
	if table, err := s.store.PeekTable(); err != nil || len(table.Leases()) == 0 || s.reservations.AgentRuns() {
		return
	}
	if shared, _ := s.ovs.Flows(pipeline.SharedCookie); len(shared) == 0 { // there may be no bridge to ask
		s.caller.Repair(ctx) // the next call goes on from where this one's time ends
	}
}

// ping asks both daemons at once.
func (s *session) ping(ctx context.Context) (switchErr, dbErr error) {
	answer := make(chan error, 1)
	go func() { answer <- bridge.PingDB(ctx, s.Config.OVSRunDir) }()
	return bridge.PingSwitch(ctx, s.Config.OVSRunDir), <-answer
}

func (s *session) checkDatapath() error {
	offered, err := s.ovs.Datapaths()
	if err == nil && !s.userspace() && (!links.HasKernelDatapath() || (len(offered) > 0 && !slices.Contains(offered, ovsconfig.Kernel))) {
		return cni.Errorf(cni.ErrNotAvailable,
			`Open vSwitch has no kernel datapath here: load it with "modprobe openvswitch" and restart ovs-vswitchd, or set "datapath": "netdev" for the slower userspace one`)
	}
	return err
}
