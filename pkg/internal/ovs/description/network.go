package description

import (
	"encoding/json"
	"slices"
	"strconv"

	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/ipam"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
)

// Revision counts changes to the description. The first repair under a new one migrates the node.
const Revision = 3

// A Network is a config under its network's name.
type Network struct {
	Name   string
	Config *ovsconfig.Config
	// Fingerprint is equal for two networks that have the same description, in the same revision.
	Fingerprint uint64
}

// NewNetwork works out the fingerprint. It leaves out where the stores are, which callers may see at different paths.
func NewNetwork(name string, c *ovsconfig.Config) Network {
	shape := *c
	shape.OVSRunDir, shape.StateDir, shape.Keys, shape.Typos = "", "", nil, nil
	data, _ := json.Marshal(shape) // nothing in it can fail
	return Network{Name: name, Config: c, Fingerprint: digest.Of(strconv.Itoa(Revision), name, string(data))}
}

// Shared returns the network's settings as plain data, with some gateways beside those of its subnets.
func (n Network) Shared(gateways []model.Gateway) model.Network {
	c := n.Config
	shared := model.Network{
		Bridge: c.Bridge, Userspace: c.Datapath == ovsconfig.Userspace, Masquerade: c.Masquerade, LogDrops: c.LogDrops, VXLANPort: c.VXLANPort,
		Encryption: c.Encryption, WireGuardPort: c.WireGuardPort,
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
	base := strconv.FormatUint(n.Fingerprint, 16) + " " + start
	flows := []openflow.Flow{pipeline.Marker(digest.Of(base))}
	if n.Config.IPAM != "" {
		for _, g := range gateways {
			flows = append(flows, pipeline.Marker(digest.Of(base, g.Addr.String(), g.Subnet.String())))
		}
	}
	return flows
}
