package description

import "github.com/sluice-cni/sluice/pkg/internal/ovs/links"

// TakesOffloads reports whether the userspace datapath does, on a node whose gateway is as described.
func TakesOffloads(gateway links.TSO) bool { return gateway.On && gateway.Taken }

// SoftLinks returns the interfaces that have had offloads, and must have none now. Open vSwitch
// 3.1 drops an offloaded packet that is bound for a tunnel, so a node with one can have none.
func SoftLinks(bridge string, gateway links.TSO, hasTunnel bool, pods []Pod) (soft []links.SoftLink) {
	if TakesOffloads(gateway) && !hasTunnel {
		return nil
	}
	if gateway.On {
		soft = append(soft, links.SoftLink{Name: bridge})
	}
	for _, p := range pods {
		if p.HasVeth && p.Link.OffloadsIn != "" {
			soft = append(soft, links.SoftLink{Name: p.ID.Name(), NetNS: p.Link.OffloadsIn})
		}
	}
	return soft
}
