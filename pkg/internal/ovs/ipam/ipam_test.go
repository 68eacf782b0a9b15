package ipam

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
)

func parse(texts string) (s Subnets) {
	for text := range strings.FieldsSeq(strings.NewReplacer(`"`, "", ",", "").Replace(texts)) {
		s = append(s, netip.MustParsePrefix(text))
	}
	slices.SortFunc(s, netip.Prefix.Compare)
	return s
}

func TestSlotsOfASubnet(t *testing.T) {
	for subnets, want := range map[string]string{
		`"10.0.0.4/30"`:               "1: [{10.0.0.6/30 10.0.0.5}] to [{10.0.0.6/30 10.0.0.5}]",
		`"10.0.0.0/28"`:               "13: [{10.0.0.2/28 10.0.0.1}] to [{10.0.0.14/28 10.0.0.1}]",
		`"10.128.0.0/23"`:             "509: [{10.128.0.2/23 10.128.0.1}] to [{10.128.1.254/23 10.128.0.1}]",
		`"10.0.0.0/8"`:                "4096: [{10.0.0.2/8 10.0.0.1}] to [{10.0.16.1/8 10.0.0.1}]",
		`"fd00::/48"`:                 "4096: [{fd00::2/48 fd00::1}] to [{fd00::1001/48 fd00::1}]",
		`"fd00::/126", "10.0.0.0/24"`: "2: [{10.0.0.2/24 10.0.0.1} {fd00::2/126 fd00::1}] to [{10.0.0.3/24 10.0.0.1} {fd00::3/126 fd00::1}]",
	} {
		n := parse(subnets)
		if got := fmt.Sprintf("%d: %v to %v", n.Slots(), n.Addresses(0), n.Addresses(n.Slots()-1)); got != want {
			t.Errorf("%s has %s; want %s", subnets, got, want)
		}
	}
}

func TestEverySlotHasAnAddressAndMACOfItsOwn(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for range 40 {
		b := [16]byte{0xfd}
		for i := 1; i < len(b); i++ {
			b[i] = byte(random.Uint32())
		}
		addr := netip.AddrFrom16(b)
		if random.IntN(2) == 0 {
			addr = netip.AddrFrom4([4]byte{10, b[1], b[2], b[3]})
		}
		subnet := netip.PrefixFrom(addr, addr.BitLen()-2-random.IntN(16)).Masked()
		n := Subnets{subnet}
		macs := map[string]bool{}
		for slot, want := 0, subnet.Addr().Next().Next(); slot < n.Slots(); slot, want = slot+1, want.Next() {
			p := model.Pod{Slot: slot, Addresses: n.Addresses(slot)}
			mac, broadcast := string(p.MAC()), want.Is4() && !subnet.Contains(want.Next())
			if back, ok := n.SlotOf(want); p.Addrs()[0] != want || !subnet.Contains(want) || broadcast || macs[mac] || !ok || back != slot {
				t.Fatalf("slot %d of %s has %s, after %s, which leads back to %d; MAC in use: %v", slot, subnet, p.Addrs()[0], want.Prev(), back, macs[mac])
			}
			macs[mac] = true
		}
	}
}

func TestSubnetsMayChangeOnlyIfRunningPodsKeepTheirAddresses(t *testing.T) {
	address := parse("10.128.0.0/24").Addresses(100)[0]
	for subnets, allowed := range map[string]bool{
		`"10.128.0.0/24"`: true, `"10.128.0.0/23"`: true, `"10.128.0.0/25"`: true, `"10.128.0.0/24", "fd00::/64"`: true,
		`"10.128.0.0/26"`: false, `"10.129.0.0/24"`: false, `"10.0.0.0/8"`: false,
	} {
		if got := parse(subnets).Keep(address); got != allowed {
			t.Errorf("changing to %s: allowed = %v, want %v", subnets, got, allowed)
		}
	}
}

var allocations = map[string]string{
	`"ips": [{"address": "10.1.0.9/24", "gateway": "10.1.0.254"}]`:        "[{10.1.0.9/24 10.1.0.254}]",
	`"ips": [{"address": "fd00::9/64"}, {"address": "10.1.0.9/24"}]`:      "[{10.1.0.9/24 10.1.0.1} {fd00::9/64 fd00::1}]",
	`"ips": [{"address": "10.1.0.1/24"}]`:                                 "leaves out its gateway",
	`"ips": [{"address": "10.1.0.9/24", "gateway": "fd00::1"}]`:           "with the gateway fd00::1",
	`"ips": [{"address": "127.0.0.9/8"}]`:                                 "gave the address 127.0.0.9/8",
	`"ips": [], "routes": [{"dst": "0.0.0.0/0"}], "dns": {"domain": "a"}`: "gave no address",
}

func TestIPAMResults(t *testing.T) {
	for keys, want := range allocations {
		a, err := parseAllocation([]byte(`{"cniVersion": "1.0.0", `+keys+`}`), "1.0.0")
		if got := fmt.Sprint(a.Addresses, err); !strings.Contains(got, want) {
			t.Errorf("%s gives %s; want %s", keys, got, want)
		}
	}
}

// FuzzIPAMResult checks that whatever a plugin prints is refused, or can be stored and wired.
func FuzzIPAMResult(f *testing.F) {
	for keys := range allocations {
		f.Add([]byte(`{"cniVersion": "1.0.0", ` + keys + `}`))
	}
	f.Add([]byte(`{"cniVersion": "1.0.0", "ips": [null, {}], "routes": [null]}`))
	f.Add([]byte(`{"cniVersion": "0.4.0", "ips": [null, {"version": "4", "address": "10.1.0.9/24"}], "routes": [null], "interfaces": [null]}`))
	f.Add([]byte(`{"cniVersion": "0.2.0", "ip4": {"ip": "10.1.0.9/24"}}`))
	f.Add([]byte(`{"cniVersion": "1.0.0", "ips": [{"address": "::ffff:10.1.0.9/120", "gateway": "10.1.0.1"}]}`))
	f.Fuzz(func(t *testing.T, stdout []byte) {
		a, err := parseAllocation(stdout, "1.0.0")
		if err != nil {
			return
		}
		for _, address := range a.Addresses {
			if !address.Prefix.IsValid() || !address.Gateway.IsValid() {
				t.Fatalf("accepted %v", address)
			}
		}
		pod, ok := state.Decode(1, state.Encode(1, model.Pod{Addresses: a.Addresses}))
		if !ok {
			t.Fatalf("%v cannot be stored", a.Addresses)
		}
		if flows := pipeline.Pod(model.Network{}, 1, pod, 0); len(flows) == 0 {
			t.Errorf("%v has no flows", a.Addresses)
		}
	})
}
