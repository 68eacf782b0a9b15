package model

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"go4.org/netipx"
)

func TestPrefixSetAgreesWithAScan(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	prefix := func() netip.Prefix {
		if random.IntN(2) == 0 {
			return netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 0, 0, byte(random.Uint32())}), 25+random.IntN(8)).Masked()
		}
		return netip.PrefixFrom(netip.AddrFrom16([16]byte{0: 0xfd, 15: byte(random.Uint32())}), 121+random.IntN(8)).Masked()
	}
	for range 2000 {
		var list []netip.Prefix
		for range random.IntN(12) {
			list = append(list, prefix())
		}
		set, p := NewPrefixSet(list), prefix()
		if _, got := set.Overlapping(p); got != slices.ContainsFunc(list, p.Overlaps) {
			t.Fatalf("%v overlaps %s: %t", list, p, got)
		}
		covers := func(q netip.Prefix) bool { return q.Contains(p.Addr()) && q.Contains(netipx.PrefixLastIP(p)) }
		if got := set.Covers(p); got != slices.ContainsFunc(list, covers) {
			t.Fatalf("%v covers %s: %t", list, p, got)
		}
	}
}
