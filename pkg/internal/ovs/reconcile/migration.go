package reconcile

import (
	"context"
	"time"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/site"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
	"github.com/sluice-cni/sluice/pkg/internal/sys/pause"
)

// An upgrade is one repair. It finds the bridge at a lower revision, and writes its flows and records anew, as it
// would damaged ones. The revision is part of the network's name on the bridge, so from then on
// older programs take the bridge for another network's, and leave it alone for as long as it has pods.

// checkRevision returns an error if a later release has set the bridge up.
func checkRevision(rows bridge.Rows) error {
	if len(rows.Settings) == 0 || rows.Settings[0].Revision <= description.Revision {
		return nil
	}
	return cni.Errorf(types.ErrTryAgainLater, "a later release of Sluice has set the bridge %s up: use that one or, to go back, drain the node first", rows.Settings[0].Name)
}

// olderCallsLimit is how long a migration waits for them. One that outlasts it fails, or has its pod put right by the next repair.
const olderCallsLimit = 5 * time.Second

// prepareMigration runs under the table lock, before any repair. It returns the site with the record that the repair is to store.
func prepareMigration(s *site.Site, table *state.Table) (*site.Site, error) {
	rows, err := s.OVS.Read(s.Config.Bridge)
	if err != nil || len(rows.Settings) == 0 || rows.Settings[0].Network == "" {
		return s, err
	}
	older, record := rows.Settings[0].Revision < description.Revision, s.Record
	if older {
		if err := awaitADDs(s, table); err != nil {
			return s, err
		}
		s.Store.Migrate()
	}
	if rows.Settings[0].Revision == 0 && rows.Settings[0].Config == "" { // revision 1, which may open one at any moment
		record.OldConnections = true
	} else if rows.Settings[0].Revision == 0 || record.OldConnections {
		some, err := s.OVS.HasConnections(s.Config.Datapath, pipeline.OldZone)
		record.OldConnections = some || err != nil
	}
	return s.By(s.Network, record), nil
}

// awaitADDs waits for those that have their slot and no port yet. Only an older release's can have one before the migration.
func awaitADDs(s *site.Site, table *state.Table) error {
	ctx, cancel := context.WithTimeout(s.Ctx, olderCallsLimit)
	defer cancel()
	rows, err := s.OVS.Read()
	for _, id := range table.Leases() {
		for rows.Ports[id.Name()].Number <= 0 && s.Store.IsBusy(id) && !s.Store.IsLeaving(id) && ctx.Err() == nil {
			pause.For(ctx, 10*time.Millisecond)
		}
	}
	return err
}

// longestRoundTrip is how long a reply may take, and still get through when policies are first enforced.
const longestRoundTrip = 2 * time.Second

// awaitTracking is for a node whose pods have been running without policies. Revision 1 tracked
// no direct connection, so the replies to what was sent under it would be taken for new connections.
func (l *loop) awaitTracking(ctx context.Context) {
	store := l.network.NewStore()
	if stored, _ := store.Policies(); stored.Enforced {
		return
	}
	if table, _ := store.PeekTable(); table.Used() > 0 {
		l.repairBeyond(ctx, nil) // the update reports whatever stops it
		pause.For(ctx, longestRoundTrip)
	}
}
