package cluster

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"

	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/site"
)

// Peers are the other nodes.
type Peers struct {
	// ByName has the cluster's, and the config's under names that no node can have.
	ByName    map[string]model.Peer
	Self      netip.Addr // the address that either list has for this node, if any
	OtherSelf netip.Addr // and the one in the other family
	Whole     bool       // false if the cache is gone or damaged, or was never written
}

// Peers leaves out this node, and any that the site's config cannot reach.
func (c *Copy) Peers(s *site.Site) (Peers, error) {
	nodes, whole, err := c.Nodes(s.Store)
	if err != nil {
		return Peers{}, err
	}
	self, other := s.Config.NodeAddress, s.Config.OtherAddress
	for name, p := range nodes {
		if s.Config.CheckPeer(p) != nil {
			if delete(nodes, name); links.IsLocal(p.Address) {
				self, other = cmp.Or(s.Config.NodeAddress, p.Address), cmp.Or(other, p.OtherAddress)
			}
		}
	}
	for i, p := range s.Config.Peers {
		nodes[fmt.Sprint("config/", i)] = p
	}
	return Peers{nodes, self, other, whole}, nil
}

// CountPeers returns how many other nodes the cache has.
func CountPeers(n *site.Network) (int, error) {
	nodes, _, err := n.NewStore().Peers()
	maps.DeleteFunc(nodes, func(_ string, p model.Peer) bool { return links.IsLocal(p.Address) })
	return len(nodes), err
}

// CheckPeer returns the reason why a tunnel to a node could not work. This node's own subnets are none.
func CheckPeer(n *site.Network, p model.Peer) error {
	if links.IsLocal(p.Address) {
		return new(ovsconfig.Addressing).CheckPeer(p) // a loopback address is every node's own
	}
	err := n.Config.CheckPeer(p)
	gateway, _ := links.FindGateway(n.Config.Bridge) // without it, no route is ours
	for _, subnet := range p.Subnets {
		err = cmp.Or(err, gateway.CheckSubnet(subnet))
	}
	return err
}

// SubnetsOf returns those of all the peers.
func SubnetsOf(peers map[string]model.Peer) (subnets []netip.Prefix) {
	for _, p := range peers {
		subnets = append(subnets, p.Subnets...)
	}
	return subnets
}

// AddressesOf returns those of all the peers.
func AddressesOf(peers map[string]model.Peer) (addrs []netip.Addr) {
	for _, p := range peers {
		addrs = append(addrs, p.Address)
	}
	return addrs
}
