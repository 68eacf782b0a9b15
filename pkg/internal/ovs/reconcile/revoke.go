package reconcile

import (
	"cmp"
	"context"
	"net/netip"
	"reflect"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/cluster"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// The bridge judges the replies of the connections that it tracks. The rest pass through the node: those
// with the outside, with the node itself, and those that it masquerades. They are judged here, after a change.

// revoke goes over the node's whole tracker, so it does nothing unless the rules of a pod that runs have changed.
func (l *loop) revoke(ctx context.Context, p model.Policies) error {
	s := node{l.network.Open(ctx), l.cluster}
	defer s.Close()
	pods, err := s.Store.Pods()
	rules, changed := map[netip.Addr]*model.PodRules{}, false
	for _, pod := range pods {
		own := p.RulesOf(pod)
		changed = changed || !l.judgedBy.Isolate() || !reflect.DeepEqual(own, l.judgedBy.RulesOf(pod))
		for _, a := range pod.Addrs() {
			rules[a] = &own
		}
	}
	if err == nil && changed && p.Isolate() {
		err = s.revokeBy(rules)
	}
	if err == nil {
		l.judgedBy = p
	}
	return err
}

func (s node) revokeBy(rules map[netip.Addr]*model.PodRules) error {
	peers, err := s.cluster.Peers(s.Site)
	own, ownErr := links.OwnAddresses()
	if err = cmp.Or(err, ownErr); err != nil {
		return err
	}
	remote := model.SetOf(cluster.SubnetsOf(peers.ByName))
	return links.Revoke(func(c links.Connection) bool {
		client, server := rules[c.Client], rules[c.Server]
		toPod := server != nil || remote.Contains(c.Server)
		if c.Client == c.Server || own[c.Client] != 0 || (client != nil && toPod && c.SeenAs == c.Client) {
			return false // a pod reaches itself, its node reaches it, and the bridge has the rest
		}
		return (client != nil && !client.Allow(model.Connection{Direction: model.Egress, Peer: c.Server, Masqueraded: toPod, Protocol: c.Protocol, Port: c.Port})) ||
			(server != nil && !server.Allow(model.Connection{Direction: model.Ingress, Peer: c.SeenAs, Protocol: c.Protocol, Port: c.Port}))
	})
}
