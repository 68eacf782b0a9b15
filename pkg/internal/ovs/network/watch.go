package network

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
)

const (
	inspectEvery = 3 * time.Second       // for faults that break no connection
	perPeer      = 50 * time.Millisecond // between inspections, if that comes to more
	redialEvery  = 50 * time.Millisecond // while Open vSwitch is down
)

// Watch keeps the node as described until ctx ends. It reports the first outcome,
// each repair, and each change of outcome. While it has a connection to the
// bridge it learns at once that the switch has stopped.
func (n *Network) Watch(ctx context.Context, report func(Outcome)) {
	w := watcher{Network: n, report: report, last: "nothing yet"}
	w.announced = w.newReservations()
	defer func() { w.announced.Close() }()
	_ = n.Declare(ctx) // the first repair records the config too, and says why it cannot
	for ctx.Err() == nil {
		// One watchdog goes on across inspections and the pauses between them.
		watched, stop := bridge.Watchdog(ctx, n.config.Config.OVSRunDir)
		w.run(watched)
		if ctx.Err() == nil {
			w.tell(Outcome{Err: context.Cause(watched)})
		}
		stop()
	}
}

type watcher struct {
	*Network
	report    func(Outcome)
	last      string
	announced *state.Reservations
}

func (w *watcher) run(ctx context.Context) {
	for failures := 0; ; {
		w.announce(ctx)
		o := w.Repair(ctx)
		if ctx.Err() != nil {
			return
		}
		w.tell(o)
		switch {
		case o.Err == nil:
			failures = 0
			w.idle(ctx)
		case errors.Is(o.Err, bridge.ErrDown) && o.Left == nil:
			failures = 0
			pause(ctx, redialEvery)
		default:
			// A switch that is stopping breaks the first few tries in any number of ways.
			pause(ctx, min(redialEvery<<min(failures, 12), w.interval()))
			failures++
		}
	}
}

func (w *watcher) tell(o Outcome) {
	outcome := fmt.Sprint(o.Err, len(o.Left))
	if len(o.Repaired) > 0 || outcome != w.last {
		w.report(o)
	}
	w.last = outcome
}

func (w *watcher) newReservations() *state.Reservations {
	return state.OpenReservations(w.config.Config.OVSRunDir, w.config.Config.Bridge)
}

// announce is done anew each time, since a restart of Open vSwitch may replace
// its run folder. It waits for that to be there, and does not make it.
func (w *watcher) announce(ctx context.Context) {
	s := w.open(ctx)
	defer s.close()
	if s.ovs.DialDB() == nil {
		next := w.newReservations()
		_ = next.AnnounceAgent() // a repair needs the same file, and says what is wrong with it
		w.announced.Close()
		w.announced = next
	}
}

// interval is the time between inspections. One reads every peer, so with many
// they come less often, and cost the same share of a CPU in a cluster of any size.
func (w *watcher) interval() time.Duration {
	return max(inspectEvery, time.Duration(w.store().CountPeers()+len(w.config.Config.Peers))*perPeer)
}

// idle returns when the next inspection is due, or as soon as the bridge goes away.
func (w *watcher) idle(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, w.interval())
	defer cancel()
	s := w.open(ctx)
	defer s.close()
	s.ovs.Idle()
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
