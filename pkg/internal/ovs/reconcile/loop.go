package reconcile

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/cluster"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/firewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/site"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
	"github.com/sluice-cni/sluice/pkg/internal/sys/pause"
)

const (
	inspectEvery    = 3 * time.Second        // for faults that break no connection
	perPeer         = 50 * time.Millisecond  // between inspections, if that comes to more
	perFlow         = 500 * time.Microsecond // likewise
	redialEvery     = 50 * time.Millisecond  // while Open vSwitch is down
	longestRest     = time.Second            // after a failure, whatever happens meanwhile
	retryMinorEvery = time.Minute            // for what harms no pod, such as an address that an IPAM plugin would not free
)

// A Loop keeps a node as described.
type Loop struct {
	Network *site.Network
	Feed    *cluster.Feed
	// Report is told the first outcome, each repair, and each change of outcome.
	Report func(Outcome)
	// InForce is told of the updates from the feed, once the node has them.
	InForce func(cluster.Update)
}

// loop is a Loop that runs.
type loop struct {
	Loop
	reconciler
	switchChanged, firewallChanged <-chan struct{}

	announced *state.Reservations
	sent      sentPolicies
	owed      cluster.Update // taken from the feed, and not yet in force
	judgedBy  model.Policies // see revoke
	reported  string
}

// Run works until ctx ends.
func (options Loop) Run(ctx context.Context) {
	n := options.Network
	l := &loop{
		Loop: options, reconciler: reconciler{n, &cluster.Copy{OfAgent: true}}, announced: n.NewReservations(),
		switchChanged: bridge.Changes(ctx, n.Config.OVSRunDir, n.Config.Bridge), firewallChanged: firewall.Changes(ctx, n.Config.Bridge),
	}
	defer func() { l.announced.Close() }()
	_ = n.Declare(ctx) // the first repair records the config too, and says why it cannot
	for ctx.Err() == nil {
		// One watchdog goes on across inspections and the pauses between them.
		watched, stop := bridge.Watchdog(ctx, n.Config.OVSRunDir)
		if l.run(watched); ctx.Err() == nil {
			l.tell(Outcome{Err: context.Cause(watched)})
		}
		stop()
	}
}

// run keeps each event until it is seen to, so one that comes during an inspection brings another.
func (l *loop) run(ctx context.Context) {
	var minor []description.Difference // that a repair has left, and that get no other until retryAt
	var retryAt time.Time
	due := time.NewTimer(0)
	defer due.Stop()
	for failures := 0; ; {
		inspect := true
		select {
		case <-ctx.Done():
			return
		case <-l.Feed.Ready():
			inspect = false
		case <-l.switchChanged:
		case <-l.firewallChanged:
		case <-due.C:
		}
		updateErr := l.update(ctx, l.Feed.Take())
		if updateErr == nil && !inspect {
			continue
		}
		if time.Now().After(retryAt) {
			minor, retryAt = nil, time.Now().Add(retryMinorEvery)
		}
		l.announce(ctx)
		o := l.repairBeyond(ctx, minor)
		if ctx.Err() != nil {
			return
		}
		if o.Err == nil {
			o.Err = l.settle(ctx)
		}
		o.ForPeers = errors.Is(updateErr, errNeedsRepair)
		l.tell(o)

		// An inspection reads every peer and flow, so with many they come less often, and cost the same share of a CPU.
		next := max(inspectEvery, time.Duration(o.peers)*perPeer, time.Duration(o.flows)*perFlow)
		backoff := redialEvery << min(failures, 12)
		switch {
		case o.Err == nil:
			failures, backoff, minor = 0, 0, o.Left
		case errors.Is(o.Err, bridge.ErrDown) && o.Left == nil:
			failures, backoff, next = 0, redialEvery, redialEvery
		case backoff < inspectEvery || o.flows == 0:
			// A switch that is stopping breaks the first few tries in any number of ways.
			failures, next = failures+1, min(backoff, inspectEvery)
		}
		due.Reset(next)
		pause.For(ctx, min(backoff, longestRest))
	}
}

func (l *loop) tell(o Outcome) {
	outcome := fmt.Sprint(o.Err, len(o.Left), o.PublicKey)
	if len(o.Repaired) > 0 || outcome != l.reported {
		l.Report(o)
	}
	l.reported = outcome
}

// settle is for when the node has all that was taken from the feed. It ends the connections that this no longer allows.
func (l *loop) settle(ctx context.Context) error {
	if l.owed.Policies != nil {
		if err := l.revoke(ctx, *l.owed.Policies); err != nil {
			return err
		}
	}
	if !l.owed.Empty() {
		l.InForce(l.owed)
	}
	l.owed = cluster.Update{}
	return nil
}

// announce is done anew each time, since a restart of Open vSwitch may replace
// its run folder. It waits for that to be there, and does not make it.
func (l *loop) announce(ctx context.Context) {
	s := l.network.Open(ctx)
	defer s.Close()
	if s.OVS.DialDB() == nil {
		next := l.network.NewReservations()
		_ = next.AnnounceAgent() // a repair needs the same file, and says what is wrong with it
		l.announced.Close()
		l.announced = next
	}
}
