// Package description says all that a node should have, and how a node differs
// from that. It does no I/O.
//
// Repair applies only what [Compare] finds, so nothing can be set up without
// also being watched.
package description

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/firewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/hostfirewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/ipam"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wireguard"
)

// A Node is what a node has of one bridge, or should have, or a part of that.
type Node struct {
	// In OVSDB.
	Settings  []bridge.Settings
	Ports     []bridge.Port
	Listeners []string
	Timeouts  []bridge.Timeouts

	// In the switch.
	Flows        []openflow.Flow
	TunnelRoutes []bridge.TunnelRoute // in order of peer

	// In the kernel.
	Links          []links.Link
	SoftLinks      []links.SoftLink
	PodMTUs        []links.PodMTU
	Sysctls        []links.Sysctl
	Addresses      []links.Address
	Neighbours     []links.Neighbour
	Routes         []links.Route
	Redirects      []links.Redirect
	Firewall       firewall.Table
	PolicyFirewall firewall.Table
	Openings       []hostfirewall.Opening
	WireGuard      wireguard.Setup

	// In the state folder.
	Leases  []Lease
	Records []Record
}

// A Lease is a slot and its holder.
type Lease struct {
	Slot int
	Pod  model.ID
}

// A Record is the state folder's copy of a pod's record, or with no pod of the config's.
type Record struct {
	Pod  model.ID
	Text string
}

// Add adds the part of a pod, of some peers, or of the policies.
func (n *Node) Add(part Node) {
	n.Ports, n.Flows = append(n.Ports, part.Ports...), append(n.Flows, part.Flows...)
	n.Links, n.Sysctls = append(n.Links, part.Links...), append(n.Sysctls, part.Sysctls...)
	n.Neighbours, n.Routes = append(n.Neighbours, part.Neighbours...), append(n.Routes, part.Routes...)
	n.Firewall.Elements, n.Records = append(n.Firewall.Elements, part.Firewall.Elements...), append(n.Records, part.Records...)
	w, more := &n.WireGuard, part.WireGuard
	w.Addresses, w.Peers = append(w.Addresses, more.Addresses...), append(w.Peers, more.Peers...)
	w.Routes, w.Rules = append(w.Routes, more.Routes...), append(w.Rules, more.Rules...)
	if len(part.PolicyFirewall.Chains) > 0 {
		n.PolicyFirewall = part.PolicyFirewall
	}
}

// Inputs are all that the description depends on.
type Inputs struct {
	Network
	Record state.Config // of this config, with the tunnels' sources as they were

	Pods []Pod // those that should have flows
	// Leases are the table's. They settle which of the pods that asked for a slot's addresses holds it.
	Leases map[int]model.ID
	// Reserved are the slots of other pods that may still be using them.
	Reserved map[int]model.ID

	Policies model.Policies

	Peers        map[string]model.Peer
	NodeAddress  netip.Addr // by which the peers know this node, if that is known
	OtherAddress netip.Addr // likewise, in the other family
	Uplinks      links.Uplinks
	PrivateKey   wireguard.PrivateKey // the node's, with encryption
	// IgnoresIPv6Source is true of a switch that needs a bridge.TunnelRoute for each IPv6 peer.
	IgnoresIPv6Source bool

	LinksToRouters []string             // see links.LinksToRouters
	DroppingChains []hostfirewall.Chain // see hostfirewall.Read

	// IdleGateways are those of an IPAM plugin's ranges that may stay though no pod uses them.
	IdleGateways []model.Gateway
	Shapers      map[string]bool // see links.Shapers
	TSO          TSO
	Conntrack    Conntrack
	Start        string // see bridge.Client.Start
	SocketDir    string // see bridge.Client.SocketDir
}

// Of returns all that a node should have.
func Of(in Inputs) Node {
	var addresses []model.Address
	for _, p := range in.Pods {
		addresses = append(addresses, p.Addresses...)
	}
	shared := in.Shared(slices.Concat(model.GatewaysOf(addresses), in.IdleGateways))
	tunnels := TunnelsOf(in.Peers, in.Uplinks, in.NodeAddress, in.Record.TunnelSources)
	in.Record.NodeAddress, in.Record.TunnelSources = tunnels.Self, tunnels.Remembered

	mtu := in.mtu(shared, tunnels)
	n := OfShared(in.Network, shared, mtu)
	first, openings := in.besideOthers(shared)
	n.Sysctls, n.Openings = append(first, n.Sysctls...), openings // those must be set before forwarding is
	n.Settings[0].Config = in.Record.Encode()
	n.Records = []Record{{Text: n.Settings[0].Config}}
	n.Listeners = bridge.Listeners(in.SocketDir, shared.Bridge)
	if shared.Userspace {
		n.Timeouts = in.Conntrack.timeouts()
	}
	n.Flows = append(n.Flows, in.Markers(in.Start, shared.Gateways)...)
	if in.Record.OldConnections {
		n.Flows = append(n.Flows, pipeline.OldConnections()...)
	}

	// Without peers there is no tunnel, so that its UDP port is left to others.
	if len(tunnels.Peers) > 0 {
		n.Ports = append(n.Ports, tunnelPort(shared))
	}
	n.SoftLinks = SoftLinks(shared.Bridge, in.TSO, in.Pods)
	if shared.Encryption != model.Unencrypted {
		tunnels.OwnKey, tunnels.OtherSelf = in.PrivateKey.Public(), in.Uplinks.IfOwn(in.OtherAddress)
		n.WireGuard.Devices = []wireguard.Device{deviceOf(shared, in.PrivateKey, mtu)}
	}
	n.Add(OfPeers(shared, tunnels, mtu))
	if in.IgnoresIPv6Source {
		n.TunnelRoutes = tunnels.ipv6Routes(in.Uplinks)
	}

	tenantOf := in.Config.Index()
	for _, p := range in.Pods {
		// A pod's MTU is changed only once its record says so, by the repair's next pass.
		follows := p.HasVeth && p.Link.FollowsMTU
		p.Link.FollowsMTU = follows || (p.HasVeth && p.Link.MTU != mtu.Pod)
		part := OfPod(shared, p.ID, p.Pod, tenantOf(p.Namespace))
		if part.Routes = hostRoutes(p.Pod, mtu); follows {
			m := podMTU(shared, p, mtu)
			n.PodMTUs, part.Links[0].MTU = append(n.PodMTUs, m), m.Link
		}
		if !p.HasVeth {
			part.Ports, part.Links, part.Sysctls, part.Routes = nil, nil, nil, nil
		} else if shaper := links.ShaperName(in.Name, p.ContainerID); in.Shapers[shaper] {
			n.Redirects = append(n.Redirects, links.Redirect{Veth: p.ID.Name(), Shaper: shaper})
		}
		n.Add(part)
	}
	n.Leases = in.leases()
	n.Flows = distinct(n.Flows, flows.key)
	n.Routes = distinct(n.Routes, routes.key)
	n.Add(OfPolicies(shared, in.Policies))
	return n
}

// leases gives each pod its own slot, and any other that stands for an address
// of its, so that the built-in allocator passes that one over.
func (in Inputs) leases() []Lease {
	holders := map[int]model.ID{}
	maps.Copy(holders, in.Reserved)
	for _, p := range in.Pods {
		holders[p.Slot] = p.ID
	}
	for _, presentHoldersOnly := range []bool{true, false} {
		for _, p := range in.Pods {
			for _, a := range p.Addrs() {
				slot, ok := ipam.Subnets(in.Config.Subnets).SlotOf(a)
				if ok && holders[slot] == 0 && (!presentHoldersOnly || in.Leases[slot] == p.ID) {
					holders[slot] = p.ID
				}
			}
		}
	}
	var leases []Lease
	for _, slot := range slices.Sorted(maps.Keys(holders)) {
		leases = append(leases, Lease{slot, holders[slot]})
	}
	return leases
}

// distinct keeps the first of several that the node can have only one of, such
// as the flows of two peers at one address.
func distinct[T Element](all []T, key func(T) string) []T {
	seen := make(map[string]bool, len(all))
	return slices.DeleteFunc(all, func(e T) bool {
		k := key(e)
		repeated := seen[k]
		seen[k] = true
		return repeated
	})
}
