package description

import "github.com/sluice-cni/sluice/pkg/internal/ovs/links"

// TSO is the state of segmentation offload on the userspace datapath.
type TSO struct {
	Asked     bool // in the switch's settings
	AtStart   bool // see links.Gateway.OpenedForTSO
	OnGateway bool // see links.Gateway.HasTSO
}

// Works reports whether the switch takes offloads.
func (t TSO) Works() bool { return t.Asked && t.AtStart }

// SoftLinks returns the interfaces that may have offloads, and must have none. The
// gateway never keeps those that the switch gives it, since it sends into tunnels too.
func SoftLinks(bridge string, tso TSO, pods []Pod) (soft []links.SoftLink) {
	if tso.Works() || tso.OnGateway {
		soft = append(soft, links.SoftLink{Name: bridge})
	}
	for _, p := range pods {
		if !tso.Works() && p.HasVeth && p.Link.OffloadsIn != "" {
			soft = append(soft, links.SoftLink{Name: p.ID.Name(), NetNS: p.Link.OffloadsIn})
		}
	}
	return soft
}
