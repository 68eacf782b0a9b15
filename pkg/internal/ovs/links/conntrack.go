package links

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/containernetworking/plugins/pkg/netlinksafe"
	"github.com/vishvananda/netlink"
)

// ForgetConnections deletes the kernel's conntrack entries, in every zone, that
// have one of these addresses at either end. It reads the family's whole table.
func ForgetConnections(addrs []netip.Addr) error {
	for family, ipv4 := range map[netlink.InetFamily]bool{netlink.FAMILY_V4: true, netlink.FAMILY_V6: false} {
		if !slices.ContainsFunc(addrs, func(a netip.Addr) bool { return a.Is4() == ipv4 }) {
			continue
		}
		if _, err := netlinksafe.ConntrackDeleteFilters(netlink.ConntrackTable, family, involving(addrs)); err != nil {
			return fmt.Errorf("deleting the conntrack entries of the last pod at %v, which needs nf_conntrack_netlink: %w", addrs, err)
		}
	}
	return nil
}

type involving []netip.Addr

func (addrs involving) MatchConntrackFlow(f *netlink.ConntrackFlow) bool {
	return slices.ContainsFunc([]net.IP{f.Forward.SrcIP, f.Forward.DstIP, f.Reverse.SrcIP, f.Reverse.DstIP}, func(ip net.IP) bool {
		return slices.Contains(addrs, Addr(ip))
	})
}
