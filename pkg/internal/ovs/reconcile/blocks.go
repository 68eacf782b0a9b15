package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/cluster"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/hostfirewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/site"
)

// A Block is a rule of the node's own firewall that stops a path which pods need. It is not ours to override.
type Block struct {
	hostfirewall.Drop
	path, remedy string
}

func (b Block) String() string {
	some := ", but for what earlier rules accept"
	if b.Total {
		some = ""
	}
	return fmt.Sprintf("%s drops %s%s; %s", b.Rule, b.path, some, b.remedy)
}

// Blocks reads the node's whole firewall, which on a large cluster takes too long to do often. It changes nothing.
func Blocks(ctx context.Context, n *site.Network) (blocks []Block) {
	s := node{Site: n.Open(ctx)}
	defer s.Close()
	name, ruleset := s.Config.Bridge, hostfirewall.Load()
	var opened []hostfirewall.Chain
	if s.Config.AllowForwarding {
		opened, _, _ = hostfirewall.Read(name) // inspection reports an error
	}
	look := func(p hostfirewall.Packet, path string) {
		for _, drop := range ruleset.Find(p, opened) {
			remedy := fmt.Sprintf(`accept that first, as "%s" would`, drop.Remedy(name, p.In == ""))
			if p.Port != 0 {
				remedy = fmt.Sprintf("accept UDP port %d from them first", p.Port)
			}
			if b := (Block{drop, path, remedy}); !slices.Contains(blocks, b) {
				blocks = append(blocks, b)
			}
		}
	}
	var addresses []links.Address
	if gateway, err := links.FindGateway(name); err == nil {
		addresses, _ = gateway.Addresses() // those of an IPAM plugin, which only the node knows
	}
	for _, g := range s.Shared(s.idleGateways(addresses, nil)).Gateways {
		pod := g.Addr.Next()
		look(hostfirewall.Packet{In: name, From: pod, To: g.Addr}, "what pods send to their own node")
		look(hostfirewall.Packet{Out: name, From: g.Addr, To: pod}, "what the node sends to its pods, such as probes")
		look(hostfirewall.Packet{In: name, Out: cmp.Or(links.DefaultLink(g.Addr), hostfirewall.Unknown), From: pod}, "what pods send to the outside")
	}
	// The userspace datapath takes a tunnel's packets before the firewall sees them.
	if peers, _ := new(cluster.Copy).Peers(s.Site); len(peers.ByName) > 0 && !s.Userspace() {
		peer := peers.ByName[slices.Min(slices.Collect(maps.Keys(peers.ByName)))].Address
		uplinks, _ := links.ReadUplinks([]netip.Addr{peer}, nil) // with no path, the link is unknown
		path := uplinks.Paths[peer]
		lookFrom := func(link string, port int, what string) {
			look(hostfirewall.Packet{In: cmp.Or(link, hostfirewall.Unknown), From: peer, To: path.Source, Protocol: unix.IPPROTO_UDP, Port: uint16(port)}, what+" from other nodes")
		}
		if s.Config.Encryption != model.RequireEncryption {
			lookFrom(path.Link, s.Config.VXLANPort, "the tunnel")
		}
		if s.hasEncryption() {
			lookFrom(path.Link, s.Config.WireGuardPort, "WireGuard")
			lookFrom(model.WireGuardName(name), s.Config.VXLANPort, "the tunnel")
		}
	}
	return blocks
}
