package ipam

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// A Request is what a runtime asks of a pod's addresses.
type Request struct {
	Addrs  []netip.Prefix // a single address's length if the runtime gave none
	Ranges [][]Range      // the pod needs an address from each list
}

// A Range is one entry of the ipRanges capability.
type Range struct {
	Subnet     netip.Prefix `json:"subnet"`
	RangeStart netip.Addr   `json:"rangeStart"`
	RangeEnd   netip.Addr   `json:"rangeEnd"`
	Gateway    netip.Addr   `json:"gateway"`
}

func (r Range) contains(a netip.Addr) bool {
	return r.Subnet.Contains(a) && a.Compare(r.RangeStart) >= 0 && (!r.RangeEnd.IsValid() || a.Compare(r.RangeEnd) <= 0)
}

// ParseAddrs reads addresses, each with or without the length of its subnet.
func ParseAddrs(texts []string) ([]netip.Prefix, error) {
	var addrs []netip.Prefix
	for _, text := range texts {
		if text = strings.TrimSpace(text); text == "" {
			continue
		}
		p, err := netip.ParsePrefix(text)
		if a, plainErr := netip.ParseAddr(text); plainErr == nil && a.Zone() == "" {
			p, err = model.Host(a.Unmap()), nil
		}
		if err != nil {
			return nil, fmt.Errorf("the requested address %.60q is none: write one such as 10.128.0.9", text)
		}
		if !slices.ContainsFunc(addrs, func(other netip.Prefix) bool { return other.Addr() == p.Addr() }) {
			addrs = append(addrs, p)
		}
	}
	return addrs, nil
}

// Check returns an error if no pod could be given what is asked, however empty the subnets.
func (r Request) Check(s Subnets) error {
	for i, p := range r.Addrs {
		at := slices.IndexFunc(s, func(subnet netip.Prefix) bool { return subnet.Contains(p.Addr()) })
		switch {
		case at < 0:
			return fmt.Errorf("the requested address %s is outside this node's subnets %v: ask for one inside", p.Addr(), s)
		case !isHost(s[at], p.Addr()):
			return fmt.Errorf("the requested address %s is the gateway's, or one that %s keeps for itself: ask for another", p.Addr(), s[at])
		case !p.IsSingleIP() && p.Bits() != s[at].Bits():
			return fmt.Errorf("the requested address %s is in the subnet %s: ask for it with /%d, or with no length", p, s[at], s[at].Bits())
		case i > 0 && slices.ContainsFunc(r.Addrs[:i], s[at].Overlaps):
			return fmt.Errorf("the requested address %s is the second in %s, and an interface gets one: ask for one, or attach the pod twice", p.Addr(), s[at])
		}
	}
	for _, within := range slices.Concat(r.Ranges...) {
		at := slices.IndexFunc(s, within.Subnet.Overlaps)
		if at < 0 || (within.Gateway.IsValid() && within.Gateway != s[at].Addr().Next()) {
			return fmt.Errorf("the requested range %s is outside this node's subnets %v, or has another gateway: change ipRanges, or use an ipam plugin", within.Subnet, s)
		}
	}
	return nil
}

// Addresses returns what a pod in that slot would have.
func (r Request) Addresses(s Subnets, slot int) []model.Address {
	addresses := s.Addresses(slot)
	for i, a := range addresses {
		for _, p := range r.Addrs {
			if a.Prefix.Contains(p.Addr()) {
				addresses[i].Prefix = netip.PrefixFrom(p.Addr(), a.Prefix.Bits())
			}
		}
	}
	return addresses
}

// Unmet returns an error that names the first part of the request that these addresses do not meet.
func (r Request) Unmet(addresses []model.Address) error {
	addrs := model.Pod{Addresses: addresses}.Addrs()
	for _, p := range r.Addrs {
		if !slices.Contains(addrs, p.Addr()) {
			return fmt.Errorf("the requested address %s is not among %v", p.Addr(), addrs)
		}
	}
	for _, ranges := range r.Ranges {
		if len(ranges) > 0 && !slices.ContainsFunc(ranges, func(r Range) bool { return slices.ContainsFunc(addrs, r.contains) }) {
			return fmt.Errorf("the requested range of %s holds none of %v", ranges[0].Subnet, addrs)
		}
	}
	return nil
}
