package cluster

import (
	"cmp"
	"maps"
	"sync"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// An Update is what has changed in the cluster.
type Update struct {
	// Nodes are those that have changed, by name. A zero one has gone. The first update that has any has them all.
	Nodes    map[string]model.Peer
	Policies *model.Policies
	// PoliciesSeen is when the agent saw the oldest change that the policies have. It is zero for those that it found at its start.
	PoliciesSeen time.Time
}

// Empty reports whether nothing has.
func (u Update) Empty() bool { return u.Nodes == nil && u.Policies == nil }

// Add adds a later update.
func (u *Update) Add(later Update) {
	if u.Nodes == nil && later.Nodes != nil {
		u.Nodes = map[string]model.Peer{}
	}
	maps.Copy(u.Nodes, later.Nodes)
	if later.Policies != nil {
		u.Policies, u.PoliciesSeen = later.Policies, cmp.Or(u.PoliciesSeen, later.PoliciesSeen)
	}
}

// A Feed carries updates from those who follow the API server to the reconciler. It never
// blocks: updates that come faster than they are taken are merged. It is safe for concurrent use.
type Feed struct {
	ready chan struct{}
	mu    sync.Mutex
	next  Update
}

// NewFeed returns an empty one.
func NewFeed() *Feed { return &Feed{ready: make(chan struct{}, 1)} }

// SetNodes passes on [Update.Nodes]. One of them may be this node.
func (f *Feed) SetNodes(changed map[string]model.Peer) { f.add(Update{Nodes: changed}) }

// SetPolicies passes on [Update.Policies] and [Update.PoliciesSeen].
func (f *Feed) SetPolicies(p model.Policies, seen time.Time) {
	f.add(Update{Policies: &p, PoliciesSeen: seen})
}

func (f *Feed) add(u Update) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.next.Add(u); len(f.ready) == 0 {
		f.ready <- struct{}{}
	}
}

// Ready receives when there may be an update to take.
func (f *Feed) Ready() <-chan struct{} { return f.ready }

// Take returns all that has changed since it was last called.
func (f *Feed) Take() (u Update) {
	f.mu.Lock()
	defer f.mu.Unlock()
	u, f.next = f.next, Update{}
	return u
}
