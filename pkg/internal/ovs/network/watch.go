package network

import (
	"context"
	"errors"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
)

const (
	inspectEvery = 5 * time.Second       // for faults that break no connection
	redialEvery  = 50 * time.Millisecond // while Open vSwitch is down
	retryEvery   = time.Second           // after any other failure
	repairLimit  = time.Minute
)

// peersPerInspection is the most peers with which inspections are inspectEvery apart.
const peersPerInspection = 100

// Watch keeps the bridge whole until ctx ends. It reports the first outcome,
// each repair, and each change of outcome. While it has a connection to the
// bridge it learns at once that the switch has stopped.
func (n *Network) Watch(ctx context.Context, report func(repaired bool, err error)) {
	last := "nothing yet"
	for failures := 0; ; {
		bounded, cancel := context.WithTimeout(ctx, repairLimit)
		repaired, err := n.Repair(bounded)
		cancel()
		if ctx.Err() != nil {
			return
		}
		outcome := ""
		if err != nil {
			outcome = err.Error()
		}
		if repaired || outcome != last {
			report(repaired, err)
		}
		last = outcome

		switch {
		case err == nil:
			failures = 0
			n.idle(ctx)
		case errors.Is(err, errDown):
			failures = 0
			pause(ctx, redialEvery)
		default:
			// A switch that is stopping breaks the first few tries in any number of ways.
			pause(ctx, min(redialEvery<<min(failures, 8), retryEvery))
			failures++
		}
	}
}

// idle returns when the next inspection is due, or as soon as the bridge goes
// away. An inspection reads every peer, so with many they come less often, and
// cost the same share of a CPU in a cluster of any size.
func (n *Network) idle(ctx context.Context) {
	peers := state.Open(n.config.StateDir, n.config.Bridge).CountPeers()
	ctx, cancel := context.WithTimeout(ctx, inspectEvery*time.Duration(max(peers, peersPerInspection))/peersPerInspection)
	defer cancel()
	s := n.open(ctx)
	defer s.close()
	if s.dialFlows() == nil {
		s.flows.Idle()
	}
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
