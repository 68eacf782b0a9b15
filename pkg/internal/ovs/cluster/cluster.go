// Package cluster is what a node knows of the rest of its cluster: the other nodes, and the policies.
//
// The agent's [Copy] in memory is the truth. The state folder has a cache of it, for CNI
// calls and for an agent that has yet to hear from the API server. An input that is
// in neither is unknown, which is not the same as empty.
package cluster

import (
	"cmp"
	"errors"
	"maps"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/site"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
)

// A Copy is the cluster's inputs in memory. What it has not been told, it reads from the
// cache, so the zero Copy is right for all but the agent. It is not safe for concurrent use.
type Copy struct {
	OfAgent bool // it is the agent's own

	nodes    map[string]model.Peer
	policies state.EncodedPolicies
}

// Outranked reports whether an agent runs that has a copy of its own, which the cache may lag behind.
func (c *Copy) Outranked(s *site.Site) bool { return !c.OfAgent && s.Reservations.AgentRuns() }

// HasNodes reports whether it has been told of the nodes.
func (c *Copy) HasNodes() bool { return c.nodes != nil }

// HasPolicies reports whether it has been told of the policies.
func (c *Copy) HasPolicies() bool { return c.policies.Version != 0 }

// Apply takes an update in. It returns the part that is news, and what those nodes were before.
func (c *Copy) Apply(u Update) (news Update, before map[string]model.Peer) {
	news, before = Update{Nodes: u.Nodes}, map[string]model.Peer{}
	if c.nodes == nil && u.Nodes != nil {
		c.nodes = map[string]model.Peer{}
	}
	for name, p := range u.Nodes {
		if old, ok := c.nodes[name]; ok {
			before[name] = old
		}
		if c.nodes[name] = p; !p.Address.IsValid() {
			delete(c.nodes, name)
		}
	}
	if u.Policies != nil {
		if p := state.EncodePolicies(*u.Policies); p.Version != c.policies.Version {
			c.policies, news.Policies, news.PoliciesSeen = p, &p.Policies, u.PoliciesSeen
		}
	}
	return news, before
}

// Nodes returns them by name, and whether that is all of them.
func (c *Copy) Nodes(cache *state.Store) (nodes map[string]model.Peer, whole bool, err error) {
	if c.HasNodes() {
		return maps.Clone(c.nodes), true, nil
	}
	return cache.Peers()
}

// Policies returns them. Their Version is 0 if they are not known.
func (c *Copy) Policies(cache *state.Store) (model.Policies, error) {
	if c.HasPolicies() {
		return c.policies.Policies, nil
	}
	return cache.Policies()
}

// Stale returns the ways in which the cache differs.
func (c *Copy) Stale(cache *state.Store) (stale []description.Difference) {
	note := func(what string) {
		stale = append(stale, description.Difference{
			Kind: description.KindRecord, Name: "the state folder's copy of the " + what, Problem: "is gone, damaged or outdated", Minor: true,
		})
	}
	if c.HasNodes() && !cache.HasPeers(c.nodes) {
		note("nodes")
	}
	if c.HasPolicies() && !cache.HasPolicies(c.policies) {
		note("policies")
	}
	return stale
}

// Save brings the whole cache up to date.
func (c *Copy) Save(cache *state.Store) (err error) {
	if c.HasPolicies() && !cache.HasPolicies(c.policies) {
		err = cache.WritePolicies(c.policies)
	}
	if c.HasNodes() {
		err = errors.Join(err, cache.ReplacePeers(c.nodes))
	}
	return err
}

// SaveNews is [Copy.Save] for just what [Copy.Apply] has returned, so that a node which joins costs the same in a cluster of any size.
func (c *Copy) SaveNews(cache *state.Store, news Update) (err error) {
	if news.Policies != nil {
		err = cache.WritePolicies(c.policies)
	}
	for name, p := range news.Nodes {
		if p.Address.IsValid() {
			err = cmp.Or(err, cache.WritePeer(name, p))
		} else {
			err = cmp.Or(err, cache.RemovePeer(name))
		}
	}
	return err
}
