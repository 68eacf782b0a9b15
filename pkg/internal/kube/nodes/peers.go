package nodes

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// A Network holds the cluster's nodes by name. Its own entry tells it the address that its tunnels must leave from.
type Network interface {
	Nodes() (map[string]model.Peer, error)
	UpdatePeers(ctx context.Context, set map[string]model.Peer, remove []string) error
}

const (
	firstRetry = 250 * time.Millisecond
	lastRetry  = 15 * time.Second
	recheck    = time.Minute // how soon a peer comes back if its record is damaged
)

// A PeerSyncer keeps a network's peers equal to the cluster's nodes. A node
// that joins costs it the same however many there are.
type PeerSyncer struct {
	Nodes   *Watcher // which only one PeerSyncer may use at a time
	Network Network
	// Check refuses a peer that cannot work. That is logged and is no failure:
	// one wrong Node must not make every agent in the cluster unready.
	Check  func(model.Peer) error
	Report func(error) // told how each attempt went
	// Lost, if it is not nil, says when the network has lost its peers.
	Lost <-chan struct{}
	Log  *slog.Logger

	refused map[string]model.Peer
}

// Run works until ctx ends. Until the API server has answered, the network keeps
// the peers that it has.
func (k *PeerSyncer) Run(ctx context.Context) {
	k.refused = map[string]model.Peer{}
	k.Nodes.use()
	select {
	case <-k.Nodes.synced:
	case <-ctx.Done():
		return
	}
	compare := time.NewTimer(0)
	defer compare.Stop()
	var changed <-chan struct{} // nil until the first comparison
	var failure error           // lasts until a comparison finds nothing left to do
	for retry := firstRetry; ; {
		select {
		case <-ctx.Done():
			return
		case <-changed:
			if err := k.apply(ctx, k.Nodes.takeChanges()); err != nil && failure == nil {
				failure = err
				compare.Reset(retry)
			}
		case <-k.Lost:
			compare.Reset(0)
			continue
		case <-compare.C:
			changed = k.Nodes.peerChanged
			if failure = k.applyDifferences(ctx); failure == nil {
				retry = firstRetry
				compare.Reset(recheck)
			} else {
				retry = min(2*retry, lastRetry)
				compare.Reset(retry)
			}
		}
		if ctx.Err() == nil {
			k.Report(failure)
		}
	}
}

func (k *PeerSyncer) applyDifferences(ctx context.Context) error {
	have, err := k.Network.Nodes()
	if err != nil {
		return err
	}
	return k.apply(ctx, k.Nodes.takeDifferences(have))
}

func (k *PeerSyncer) check(peer model.Peer) error {
	if !peer.Address.IsValid() {
		return errors.New("its Node has neither an InternalIP nor an ExternalIP: give its kubelet --node-ip")
	}
	return k.Check(peer)
}

// apply gives the network these peers, of which a zero one is to be removed.
func (k *PeerSyncer) apply(ctx context.Context, changes map[string]model.Peer) error {
	set := map[string]model.Peer{}
	var remove []string
	for name, peer := range changes {
		old, wasRefused := k.refused[name]
		delete(k.refused, name)
		if len(peer.Subnets) == 0 {
			remove = append(remove, name)
		} else if err := k.check(peer); err == nil {
			set[name] = peer
		} else {
			k.refused[name] = peer
			if wasRefused && equal(old, peer) {
				continue
			}
			remove = append(remove, name)
			if name != k.Nodes.self {
				k.Log.Warn("no tunnel to a node", "node", name, "err", err)
			}
		}
	}
	if len(set)+len(remove) == 0 {
		return nil
	}
	return k.Network.UpdatePeers(ctx, set, remove)
}
