package network

import (
	"net/netip"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
)

// A plan is what the bridge should be. Inspection compares the bridge with one,
// and repair carries one out.
type plan struct {
	members  []member
	gateways []model.Gateway
	peers    map[string]model.Peer
}

func (n *Network) makePlan(members []member) (plan, error) {
	addresses := n.addressesOf(0)
	for _, m := range members {
		if m.wanted() {
			addresses = append(addresses, m.pod.Addresses...)
		}
	}
	peers, err := n.allPeers()
	return plan{members: members, gateways: gatewaysOf(addresses), peers: peers}, err
}

func (p plan) subnets() []netip.Prefix {
	var subnets []netip.Prefix
	for _, g := range p.gateways {
		subnets = append(subnets, g.Subnet)
	}
	return subnets
}

// remote returns the peers' subnets.
func (p plan) remote() []netip.Prefix {
	var subnets []netip.Prefix
	for _, peer := range p.peers {
		subnets = append(subnets, peer.Subnets...)
	}
	return subnets
}

// containers returns the container ID that goes with each veth.
func (p plan) containers() map[string]string {
	containers := map[string]string{}
	for _, m := range p.members {
		if m.wanted() {
			containers[m.id.Name()] = m.pod.ContainerID
		}
	}
	return containers
}

func (s *session) flowsOf(p plan) []openflow.Flow {
	flows := append(pipeline.Base(s.config, p.gateways), s.seal(nil))
	for name, peer := range p.peers {
		flows = append(flows, pipeline.Peer(name, peer)...)
	}
	for _, m := range p.members {
		if m.wanted() {
			flows = append(flows, s.wiring(m.id, m.pod).Flows()...)
			if s.config.IPAM != "" {
				flows = append(flows, s.seal(m.pod.Addresses))
			}
		}
	}
	return flows
}
