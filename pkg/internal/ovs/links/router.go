package links

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/containernetworking/plugins/pkg/netlinksafe"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// KeepRouter returns the setting by which a link goes on taking router advertisements on a node that forwards IPv6.
// Without it the kernel drops the link's default route as forwarding is turned on.
func KeepRouter(link string) Sysctl {
	return Sysctl{Path: "net/ipv6/conf/" + link + "/accept_ra", Value: "2", Optional: true}
}

// LinksToRouters returns those that need [KeepRouter], given the node's routes. They are the links with a default route
// or an address from a router, where the kernel is to take advertisements. Others, such as Docker's, lead to containers.
func LinksToRouters(routes []Route) (names []string, err error) {
	addrs, err := netlinksafe.AddrList(nil, netlink.FAMILY_V6)
	if err != nil {
		return nil, fmt.Errorf("listing the node's addresses: %w", err)
	}
	known := linkCache{}
	add := func(index int) {
		name := known.link(index).Name
		if accepts, _ := readSysctl(KeepRouter(name).Path); name != "" && accepts == "1" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	// A node that forwards already, and has such an address, has lost its route or is about to.
	for _, a := range addrs {
		if a.Flags&unix.IFA_F_MANAGETEMPADDR != 0 && a.Flags&unix.IFA_F_PERMANENT == 0 {
			add(a.LinkIndex)
		}
	}
	if forwards, _ := readSysctl("net/ipv6/conf/all/forwarding"); forwards == "0" {
		for _, r := range routes {
			if r.Dst.Bits() == 0 && !r.Blackhole {
				add(r.link)
			}
		}
	}
	return names, nil
}

// DefaultLink returns the name of the link that has the default route of an address's family, or "".
func DefaultLink(family netip.Addr) string {
	routes, _ := Gateway{}.Routes()
	for _, r := range routes {
		if r.Dst.Bits() == 0 && !r.Blackhole && r.Dst.Addr().Is4() == family.Is4() {
			return linkCache{}.link(r.link).Name
		}
	}
	return ""
}
