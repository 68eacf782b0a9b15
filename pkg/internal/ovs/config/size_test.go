package config_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
)

func list(key string, count int, item func(i int) string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = item(i)
	}
	return fmt.Sprintf("%q: [%s]", key, strings.Join(items, ","))
}

// These write each item about as long as it can be.

func peers(count int) string {
	return list("peers", count, func(i int) string {
		i = i * 7919 % count // out of order
		return fmt.Sprintf(`{"address": "2001:1db8:1111:2222:3333:4444:5555:%x", "subnets": ["172.%d.%d.128/25", "fd00:1111:2222:%x::/64"]}`, 0x1000+i, 100+i/100, 100+i%100, 0x1000+i)
	})
}

func clusterCIDRs(count int) string {
	return list("clusterCIDRs", count, func(i int) string { return fmt.Sprintf(`"fd00:1111:2222:%x::/64"`, 0x1000+i) })
}

func tenants(count, namespacesEach int) string {
	return list("tenants", count, func(i int) string {
		return fmt.Sprintf(`{"id": %d, %s}`, 10_000_000+i, list("namespaces", namespacesEach, func(j int) string { return fmt.Sprintf(`"n%031d-%030d"`, i, j) }))
	})
}

func TestAnEntryAtEveryLimitFitsInAConfig(t *testing.T) {
	entry := with(peers(ovsconfig.MaxPeers) + "," + clusterCIDRs(ovsconfig.MaxClusterCIDRs) + "," + tenants(ovsconfig.MaxTenants, 2))
	c := mustParse(t, entry)
	if got, want := fmt.Sprint(len(c.Peers), len(c.ClusterCIDRs), len(c.Tenants)), "8000 8000 5000"; got != want || len(c.Warnings()) > 0 {
		t.Errorf("got %s, want %s; warnings: %.200q", got, want, c.Warnings())
	}
	var installed bytes.Buffer
	if err := json.Indent(&installed, fmt.Appendf(nil, `{"plugins": [{"delegates": [%s]}]}`, entry), "", "  "); err != nil || installed.Len() > cni.MaxConfigBytes {
		t.Errorf("as install writes it, it has %d bytes: %v", installed.Len(), err)
	}
}

func TestPastALimitIsRefusedByName(t *testing.T) {
	subnets := list("subnets", ovsconfig.MaxPeerSubnets+1, func(i int) string { return fmt.Sprintf(`"fd00:%x::/32"`, i) })
	for want, keys := range map[string]string{
		`"peers" has 8001 peers, and the limit is 8000`:                   peers(ovsconfig.MaxPeers + 1),
		`"peers" has 8002 peers, and the limit is 8000`:                   strings.ReplaceAll(peers(ovsconfig.MaxPeers+2), "address", "addrezs"),
		`"peers" has 16001 subnets, and the limit is 16000`:               `"peers": [{"address": "192.0.2.2", ` + subnets + `}]`,
		`"clusterCIDRs" has 8001 ranges, and the limit is 8000`:           clusterCIDRs(ovsconfig.MaxClusterCIDRs + 1),
		`"tenants" has 5001 tenants, and the limit is 5000`:               tenants(ovsconfig.MaxTenants+1, 1),
		`"tenants" has 10002 namespaces, and the limit is 10000`:          tenants(2, 5001),
		`"globalNamespaces" has 10001 namespaces, and the limit is 10000`: list("globalNamespaces", 10_001, func(i int) string { return fmt.Sprintf(`"n%d"`, i) }),
	} {
		if _, err := ovsconfig.Parse(with(keys)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestOverlapAgreesWithComparingEveryPair(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	outcomes := map[bool]int{}
	for range 2000 {
		var all [][]netip.Prefix
		overlap := false
		keys := list("peers", 1+random.IntN(5), func(i int) string {
			var own []netip.Prefix
			subnets := list("subnets", 1+random.IntN(3), func(int) string {
				own = append(own, netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 1, byte(random.IntN(256)), 0}), 19+random.IntN(6)).Masked())
				return fmt.Sprintf("%q", own[len(own)-1])
			})
			for _, other := range all {
				overlap = overlap || ovsconfig.Overlap(own, other)
			}
			all = append(all, own)
			return fmt.Sprintf(`{"address": "192.0.2.%d", %s}`, i+1, subnets)
		})
		outcomes[overlap]++
		if _, err := ovsconfig.Parse(with(keys)); (err != nil) != overlap {
			t.Fatalf("%s: %v", keys, err)
		}
	}
	if min(outcomes[true], outcomes[false]) < 200 {
		t.Errorf("the cases are one-sided: %v", outcomes)
	}
}

func TestIndexAgreesWithTenantOf(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	words := strings.Fields("a b ab ba a* *b ? * [ab]b")
	pick := func(int) string { return fmt.Sprintf("%q", words[random.IntN(len(words))]) }
	for range 500 {
		keys := list("globalNamespaces", random.IntN(2), pick) + "," + list("tenants", random.IntN(4), func(i int) string {
			return fmt.Sprintf(`{"id": %d, %s}`, 9-i, list("namespaces", 1+random.IntN(2), pick))
		})
		c := mustParse(t, with(keys))
		index := c.Index()
		for _, namespace := range []string{"", "a", "b", "ab", "Ba", "bb", "cc"} {
			if got, want := index(namespace), c.TenantOf(namespace); got != want {
				t.Fatalf("%s: %q is in %d, want %d", keys, namespace, got, want)
			}
		}
	}
}

func BenchmarkParse(b *testing.B) {
	for _, count := range []int{0, 500, 5000} {
		for name, keys := range map[string]string{"peers": peers(count), "clusterCIDRs": clusterCIDRs(count), "tenants": tenants(count, 2)} {
			o, err := cni.ParseObject(with(keys))
			if err != nil {
				b.Fatal(err)
			}
			b.Run(fmt.Sprint(name, "=", count), func(b *testing.B) {
				for b.Loop() {
					if _, err := ovsconfig.FromObject(o); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
