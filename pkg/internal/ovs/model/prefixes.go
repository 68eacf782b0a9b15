package model

import (
	"net/netip"
	"slices"
)

// A PrefixSet is prefixes in order, none of which lies within another. Unlike a
// netipx.IPSet it joins no neighbours, so a lookup can name the subnet that it hits, and that takes no scan.
type PrefixSet []netip.Prefix

// NewPrefixSet returns the set of all the addresses in the prefixes.
func NewPrefixSet(prefixes []netip.Prefix) PrefixSet {
	var set PrefixSet
	for _, p := range slices.SortedFunc(slices.Values(prefixes), netip.Prefix.Compare) {
		if len(set) == 0 || !set[len(set)-1].Overlaps(p) {
			set = append(set, p.Masked())
		}
	}
	return set
}

// Overlapping returns a member that shares an address with p.
func (s PrefixSet) Overlapping(p netip.Prefix) (netip.Prefix, bool) {
	next, _ := slices.BinarySearchFunc(s, p.Masked().Addr(), func(member netip.Prefix, a netip.Addr) int { return member.Addr().Compare(a) })
	for _, member := range s[max(next-1, 0):min(next+1, len(s))] {
		if member.Overlaps(p) {
			return member, true
		}
	}
	return netip.Prefix{}, false
}

// Covers reports whether p lies within one member.
func (s PrefixSet) Covers(p netip.Prefix) bool {
	member, ok := s.Overlapping(p)
	return ok && member.Bits() <= p.Bits()
}

// Host returns the prefix that holds just one address.
func Host(a netip.Addr) netip.Prefix { return netip.PrefixFrom(a, a.BitLen()) }
