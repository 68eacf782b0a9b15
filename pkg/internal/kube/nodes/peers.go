package nodes

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// recheck is how soon a node that was refused gets its tunnel, once what was in its way has gone.
const recheck = time.Minute

// A PeerSyncer passes on the cluster's nodes, this one included. A node that joins costs it the same however many there are.
type PeerSyncer struct {
	Nodes *Watcher // which only one PeerSyncer may use at a time
	// Set is given all the nodes at first, and then those that change. A zero one has gone.
	Set func(map[string]model.Peer)
	// Check refuses a peer that cannot work. That is logged and is no failure:
	// one wrong Node must not make every agent in the cluster unready.
	Check func(model.Peer) error
	Log   *slog.Logger

	refused map[string]model.Peer
}

// Run works until ctx ends. It passes on nothing until the API server has answered.
func (k *PeerSyncer) Run(ctx context.Context) {
	k.refused = map[string]model.Peer{}
	k.Nodes.use()
	select {
	case <-k.Nodes.synced:
	case <-ctx.Done():
		return
	}
	k.Set(k.sift(k.Nodes.takeAll()))
	retry := time.NewTicker(recheck)
	defer retry.Stop()
	for {
		var changes map[string]model.Peer
		select {
		case <-ctx.Done():
			return
		case <-k.Nodes.peerChanged:
			changes = k.Nodes.takeChanges()
		case <-retry.C:
			changes = maps.Clone(k.refused)
		}
		if changes = k.sift(changes); len(changes) > 0 {
			k.Set(changes)
		}
	}
}

func (k *PeerSyncer) check(peer model.Peer) error {
	if !peer.Address.IsValid() {
		return errors.New("its Node has neither an InternalIP nor an ExternalIP: give its kubelet --node-ip")
	}
	return k.Check(peer)
}

// sift has a peer that is refused count as gone, and leaves it out if it was refused before.
func (k *PeerSyncer) sift(changes map[string]model.Peer) map[string]model.Peer {
	for name, peer := range changes {
		old := k.refused[name]
		if delete(k.refused, name); len(peer.Subnets) == 0 {
			continue
		}
		err := k.check(peer)
		if err == nil {
			continue
		}
		if k.refused[name], changes[name] = peer, (model.Peer{}); old.Equal(peer) {
			delete(changes, name)
		} else if name != k.Nodes.self {
			k.Log.Warn("no tunnel to a node", "node", name, "err", err)
		}
	}
	return changes
}
