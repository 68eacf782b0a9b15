package reconcile

import (
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/cluster"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/site"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
)

// A snapshot is one reading of the node, beside its description.
type snapshot struct {
	inventory
	gateway links.Gateway // zero if it is gone
	routes  []links.Route // all of the node's
	// flowsErr is why the flows could not be read, and so count as gone. Repairing the bridge's rows may cure that.
	flowsErr error
	// peersLost is true if the peers that the agent set have gone with the state folder, or are damaged there.
	peersLost bool
	// policiesLost is the same for policies, while the switch still has their flows.
	policiesLost bool
	isolates     bool // the switch has flows that isolate some pod
	// These say why the node's WireGuard key could not be read from its file.
	keyIsGone bool
	keyErr    error

	inputs     description.Inputs
	want, have description.Node
	description.Delta
}

// A node is a site with the cluster's inputs.
type node struct {
	*site.Site
	cluster *cluster.Copy
}

// What a snapshot is taken for.
type purpose int

const (
	forInspection purpose = iota
	forRepair             // which drops the gateways of ranges that no pod uses
)

func (s node) takeSnapshot(table *state.Table, why purpose) (v snapshot, err error) {
	if v.inventory, err = s.takeInventory(table); err != nil {
		return v, err
	}
	if err := s.readNode(&v); err != nil {
		return v, err
	}
	if err := s.readInputs(&v, why); err != nil {
		return v, err
	}
	if err := s.readPolicies(&v); err != nil {
		return v, err
	}
	if err := s.readEncryption(&v, why); err != nil {
		return v, err
	}
	v.want = description.Of(v.inputs)
	if err := s.readWanted(&v); err != nil {
		return v, err
	}
	if v.peersLost {
		v.have = description.WithoutUnknownPeers(v.have, v.want)
	}
	v.Delta = description.Compare(v.want, v.have)
	v.Differences = slices.Concat(v.Differences, s.cluster.Stale(s.Store), s.keyDifferences(&v))
	s.weigh(&v)
	return v, nil
}

// weigh drops the differences of pods that a call is at work on, and says which of the rest are minor.
func (s node) weigh(v *snapshot) {
	v.Differences = slices.DeleteFunc(v.Differences, func(d description.Difference) bool { return v.member(d.Pod).busy })
	for i := range v.Differences {
		d := &v.Differences[i]
		m := v.member(d.Pod)
		switch {
		case d.Stray && d.Kind == description.KindLink:
			d.Problem = "is that of a pod whose records are lost, or whose slot another has: delete the pod"
		case d.Stray && d.Pod != 0 && !m.hasVeth:
			d.Minor = true // it is left of a pod that has gone
		}
	}
}
