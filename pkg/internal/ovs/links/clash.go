package links

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/containernetworking/plugins/pkg/netlinksafe"
	"github.com/vishvananda/netlink"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// A Clash is a pod subnet that the node already uses for something else.
type Clash struct {
	Subnet netip.Prefix
	With   string
	// Shadows is true if that keeps some of the subnet's traffic from the bridge.
	Shadows bool
}

func (c Clash) Error() string { return fmt.Sprintf("%s overlaps %s", c.Subnet, c.With) }

// Clashes returns where the subnets overlap another link's, or a route that they would replace or lose to.
func Clashes(routes []Route, subnets []netip.Prefix) (clashes []Clash) {
	all := model.SetOf(subnets)
	for _, r := range routes {
		if !r.Elsewhere || (!r.Connected && !all.ContainsPrefix(r.Dst)) { // as nearly all are, which saves the scan
			continue
		}
		if i := slices.IndexFunc(subnets, r.Dst.Overlaps); i >= 0 && r.clashesWith(subnets[i]) {
			clashes = append(clashes, Clash{Subnet: subnets[i], With: r.describe(), Shadows: r.shadows(subnets[i])})
		}
	}
	return clashes
}

// A wider route is only a way out, and a black hole for the same subnet is how routing daemons announce it.
func (r Route) clashesWith(subnet netip.Prefix) bool {
	return r.Dst.Bits() > 0 && (r.shadows(subnet) || (!r.Blackhole && (r.Connected || r.Dst == subnet)))
}

// shadows reports whether the route wins over ours to the subnet. No IPv4 metric is lower than ours.
func (r Route) shadows(subnet netip.Prefix) bool {
	return r.Dst.Bits() > subnet.Bits() || (r.Dst == subnet && subnet.Addr().Is6() && r.Metric > 0 && r.Metric < defaultIPv6Metric)
}

func (r Route) describe() string {
	switch {
	case r.Blackhole:
		return fmt.Sprintf("the node's black hole for %s", r.Dst)
	case r.Connected:
		return fmt.Sprintf("the node's own network %s on %s", r.Dst, linkName(r.link))
	}
	return fmt.Sprintf("the node's route to %s through %s", r.Dst, linkName(r.link))
}

func linkName(index int) string {
	if link, err := netlink.LinkByIndex(index); err == nil {
		return link.Attrs().Name
	}
	return "another link"
}

// AddressClashes returns where the subnets hold an address of another link, which need not have a route.
func (g Gateway) AddressClashes(subnets []netip.Prefix) ([]Clash, error) {
	addrs, err := netlinksafe.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return nil, fmt.Errorf("listing the node's addresses: %w", err)
	}
	var clashes []Clash
	for _, a := range addrs {
		if i := slices.IndexFunc(subnets, Prefix(a.IPNet).Overlaps); i >= 0 && (g.link == nil || a.LinkIndex != g.index()) {
			clashes = append(clashes, Clash{Subnet: subnets[i], With: fmt.Sprintf("the node's own address %s on %s", Prefix(a.IPNet), linkName(a.LinkIndex))})
		}
	}
	return clashes, nil
}

// CheckSubnet returns an error if a subnet's first host is on one of the node's own
// networks. Its cost does not grow with the routing table. Any other route to a
// subnet that Kubernetes has given to a node is a leftover, which ours replaces.
func (g Gateway) CheckSubnet(subnet netip.Prefix) error {
	if r, err := routeTo(subnet.Addr().Next()); err == nil && g.routeOf(r).Connected { // with no route there is no clash
		if clashes := Clashes([]Route{g.routeOf(r)}, []netip.Prefix{subnet}); len(clashes) > 0 {
			return clashes[0]
		}
	}
	return nil
}
