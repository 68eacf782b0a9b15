package network

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/firewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
)

const (
	inspectEvery    = 3 * time.Second        // for faults that break no connection
	perPeer         = 50 * time.Millisecond  // between inspections, if that comes to more
	perFlow         = 500 * time.Microsecond // likewise
	redialEvery     = 50 * time.Millisecond  // while Open vSwitch is down
	retryMinorEvery = time.Minute            // for what harms no pod, such as an address that an IPAM plugin would not free
)

// Watch keeps the node as described until ctx ends. It reports the first outcome,
// each repair, and each change of outcome. While it has a connection to the
// bridge it learns at once that the switch has stopped.
func (n *Network) Watch(ctx context.Context, report func(Outcome)) {
	w := watcher{Network: n, report: report, last: "nothing yet"}
	w.announced, w.firewallChanged = w.newReservations(), firewall.Changes(ctx, n.Bridge())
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
	flows     int
	announced *state.Reservations

	firewallChanged <-chan struct{}
}

func (w *watcher) run(ctx context.Context) {
	var minor []description.Difference // that a repair has left, and that get no other until retryAt
	var retryAt time.Time
	for failures := 0; ; {
		if time.Now().After(retryAt) {
			minor, retryAt = nil, time.Now().Add(retryMinorEvery)
		}
		w.announce(ctx)
		o := w.repairBeyond(ctx, minor)
		if ctx.Err() != nil {
			return
		}
		w.flows = o.flows
		w.tell(o)
		switch backoff := redialEvery << min(failures, 12); {
		case o.Err == nil:
			failures, minor = 0, o.Left
			w.idle(ctx)
		case errors.Is(o.Err, bridge.ErrDown) && o.Left == nil:
			failures = 0
			pause(ctx, redialEvery)
		case backoff < inspectEvery:
			// A switch that is stopping breaks the first few tries in any number of ways.
			failures++
			pause(ctx, backoff)
		case !w.idle(ctx): // a lasting failure must not keep it from noticing a restart
			pause(ctx, inspectEvery)
		}
	}
}

func (w *watcher) tell(o Outcome) {
	outcome := fmt.Sprint(o.Err, len(o.Left), o.PeersLost)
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

// interval is the time between inspections. One reads every peer and flow, so with many
// they come less often, and cost the same share of a CPU in a cluster of any size.
func (w *watcher) interval() time.Duration {
	return max(inspectEvery, time.Duration(w.store().CountPeers()+len(w.config.Config.Peers))*perPeer, time.Duration(w.flows)*perFlow)
}

// idle returns when the next inspection is due, or as soon as the bridge goes away or the firewall is changed.
// It reports false at once if there is no bridge to wait on.
func (w *watcher) idle(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, w.interval())
	defer cancel()
	go func() {
		select {
		case <-w.firewallChanged: // the inspection that follows sees it, even if that was due anyway
			cancel()
		case <-ctx.Done():
		}
	}()
	s := w.open(ctx)
	defer s.close()
	return s.ovs.Idle()
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
