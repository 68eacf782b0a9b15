package description

import (
	"fmt"
	"slices"

	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/ipam"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
)

// Revision counts changes to the description. A new one makes the first ADD
// after an upgrade bring the node up to date.
const Revision = 3

// A Network is a config under its network's name.
type Network struct {
	Name   string
	Config *ovsconfig.Config
	// Fingerprint stands for the two. It is stored, and calls of the first release compute it too.
	Fingerprint uint64
}

// NewNetwork works out the fingerprint.
func NewNetwork(name string, c *ovsconfig.Config) Network {
	const version = 1
	settings := fmt.Sprint(version, c.Addressing, c.Tenancy, c.Datapath, c.MTU, c.Masquerade, c.VXLANPort)
	return Network{Name: name, Config: c, Fingerprint: digest.Of(name, settings)}
}

// Identity is equal for two networks that have the same description. A new key
// goes in here: in the fingerprint it would make older calls set the bridge back.
func (n Network) Identity() string {
	return fmt.Sprint(n.Fingerprint, n.Config.NodeAddress, n.Config.IsolateNamespaces, n.Config.NetworkPolicy, n.Config.AllowForwarding, n.Config.ServiceCIDRs)
}

// Shared returns the network's settings as plain data, with some gateways beside those of its subnets.
func (n Network) Shared(gateways []model.Gateway) model.Network {
	c := n.Config
	shared := model.Network{
		Bridge: c.Bridge, Userspace: c.Datapath == ovsconfig.Userspace, Masquerade: c.Masquerade, VXLANPort: c.VXLANPort,
		Flat: c.Flat(), ClusterCIDRs: c.ClusterCIDRs, ServiceCIDRs: c.ServiceCIDRs, Gateways: append(ipam.Subnets(c.Subnets).Gateways(), gateways...),
	}
	// The widest subnet of a gateway comes first. The rest are those of pods from before it grew.
	slices.SortFunc(shared.Gateways, func(a, b model.Gateway) int {
		if order := a.Addr.Compare(b.Addr); order != 0 {
			return order
		}
		return a.Subnet.Compare(b.Subnet)
	})
	shared.Gateways = slices.Compact(shared.Gateways)
	for _, t := range c.Tenants {
		shared.Tenants = append(shared.Tenants, t.ID)
	}
	return shared
}

// Markers returns the flows that say a bridge is set up for this network, this
// revision and, with an IPAM plugin, these gateways. They cover the start of the
// switch too, since a restart script may carry flows over, but not qdiscs.
func (n Network) Markers(start string, gateways []model.Gateway) []openflow.Flow {
	base := fmt.Sprint("revision ", Revision, " ", n.Identity(), " ", start)
	flows := []openflow.Flow{pipeline.Marker(digest.Of(base))}
	if n.Config.IPAM != "" {
		for _, g := range gateways {
			flows = append(flows, pipeline.Marker(digest.Of(base, fmt.Sprint(g))))
		}
	}
	return flows
}

// FirstReleaseMarker returns the flow that a call of the first release looks for.
// With it there, such a call adds its pod and leaves the rest of the bridge alone.
func (n Network) FirstReleaseMarker(start string, addresses []model.Address) openflow.Flow {
	parts := []string{fmt.Sprint(n.Fingerprint), start}
	if n.Config.IPAM != "" {
		parts = append(parts, fmt.Sprint(model.GatewaysOf(addresses)))
	}
	return pipeline.Marker(digest.Of(parts...))
}

// Revision2Marker returns the flow by which a bridge is known to be at that revision, for this config.
func (n Network) Revision2Marker(start string) openflow.Flow {
	identity := fmt.Sprint(n.Fingerprint, n.Config.NodeAddress, n.Config.IsolateNamespaces, n.Config.NetworkPolicy)
	return pipeline.Marker(digest.Of("revision 2 " + identity + " " + start))
}

func (n Network) markers(start string, gateways []model.Gateway, pods []Pod) []openflow.Flow {
	flows := append(n.Markers(start, gateways), n.FirstReleaseMarker(start, nil))
	if n.Config.IPAM != "" {
		for _, p := range pods {
			flows = append(flows, n.FirstReleaseMarker(start, p.Addresses))
		}
	}
	return flows
}
