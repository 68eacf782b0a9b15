package reconcile

import (
	"cmp"
	"context"
	"errors"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/cluster"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/site"
)

var errNeedsRepair = errors.New("the change takes a whole repair")

// update takes in a change of the cluster, stores it, and applies just that part of the description. After an
// error a repair finishes the job. It holds the repair lock and not the table lock, so no ADD or DEL waits for it.
func (l *loop) update(ctx context.Context, u cluster.Update) error {
	if u.Empty() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, site.LockLimit)
	defer cancel()
	if u.Policies != nil && u.Policies.Isolate() && !l.cluster.HasPolicies() && !l.network.Config.NetworkPolicy {
		l.awaitTracking(ctx)
	}
	behind, allNodes := !l.owed.Empty(), u.Nodes != nil && !l.cluster.HasNodes()
	news, before := l.cluster.Apply(u)
	if l.owed.Add(news); news.Empty() {
		return nil
	}
	s := node{l.network.Open(ctx), l.cluster}
	defer s.Close()
	// Asked before the lock is taken, so that no repair waits behind a switch that hangs.
	err := bridge.PingSwitch(ctx, s.Config.OVSRunDir)
	if err == nil {
		err = s.Reservations.LockRepair(ctx)
	}
	// Stored even if the switch is down, since the repair that follows may be an ADD's.
	var storeErr error
	if allNodes {
		news.Nodes, storeErr = nil, l.cluster.Save(s.Store)
	} else {
		storeErr = l.cluster.SaveNews(s.Store, news)
	}
	// Policies that came first would open pods whose packets for other nodes have no tunnel yet.
	if err == nil && (!allNodes || !s.hasEncryption()) {
		s.OVS.GiveUpIfHung(ctx)
		err = l.applyNews(s, news, before)
	}
	if err == nil && allNodes {
		err = errNeedsRepair
	}
	if err == nil && !behind {
		err = l.settle(ctx)
	}
	return cmp.Or(err, storeErr)
}

func (l *loop) applyNews(s node, news cluster.Update, before map[string]model.Peer) error {
	gateway, err := links.FindGateway(s.Config.Bridge)
	if err = cmp.Or(err, s.OVS.DialFlows()); err != nil {
		return err
	}
	shared, mtu, err := s.sharedNow(gateway)
	if err != nil {
		return err
	}
	if marker, err := s.OVS.Flows(s.Markers(s.OVS.Start(), nil)[0].Cookie); err != nil || len(marker) == 0 {
		return cmp.Or(err, ErrNotSetUp)
	}
	if news.Policies != nil {
		if err := l.sent.apply(s, shared, *news.Policies); err != nil {
			l.sent = sentPolicies{}
			return err
		}
	}
	if news.Nodes != nil {
		if err := s.applyPeers(gateway, shared, mtu, news.Nodes, before); err != nil {
			return err
		}
	}
	if s.Reservations.Close(); news.Policies == nil {
		return nil
	}
	return s.OVS.Revalidate()
}
