package config_test

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/containernetworking/cni/pkg/types"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

const (
	least = `{"subnets": ["10.128.0.0/23"]}`
	most  = `{"subnets": ["fd00:1::/64", "10.128.0.0/23"], "clusterCIDRs": ["10.128.0.0/14"], "bridge": "br-pods_1", "datapath": "netdev",
		"ovsRunDir": "/var/run/ovs/", "stateDir": "/run/a/../b", "mtu": 1280, "masquerade": false, "vxlanPort": 8472, "unknown": [1],
		"allowForwarding": false, "logDrops": false, "serviceCIDRs": ["10.96.0.0/12"],
		"tenants": [{"id": 10, "namespaces": ["shop", "shop-*"]}, {"id": 16000000, "namespaces": ["*-test"]}], "globalNamespaces": ["shop-ingress"],
		"peers": [{"address": "192.0.2.1", "subnets": ["10.128.0.0/23"]}, {"address": "2001:db8::2", "subnets": ["10.128.2.0/23"]}]}`
)

func prefixes(texts ...string) (all []netip.Prefix) {
	for _, text := range texts {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

var sameSettings = cmp.Options{cmpopts.EquateComparable(netip.Addr{}, netip.Prefix{}), cmpopts.IgnoreFields(ovsconfig.Config{}, "Keys", "Typos")}

func TestParse(t *testing.T) {
	defaults := ovsconfig.Config{
		Addressing: ovsconfig.Addressing{Subnets: prefixes("10.128.0.0/23")},
		Tenancy:    ovsconfig.Tenancy{GlobalNamespaces: cni.Globs{"default", "kube-system"}},
		Bridge:     "sluice0", Datapath: "system", OVSRunDir: "/run/openvswitch", StateDir: "/run/sluice-ovs", Masquerade: true, AllowForwarding: true, LogDrops: true,
		VXLANPort: 4789, WireGuardPort: 51892,
	}
	withIPAM := defaults
	withIPAM.Addressing = ovsconfig.Addressing{IPAM: "host-local"}
	encrypted := defaults
	encrypted.Encryption, encrypted.WireGuardPort = model.RequireEncryption, 7
	encrypted.Peers = []model.Peer{{Address: netip.MustParseAddr("192.0.2.2"), Subnets: prefixes("10.2.0.0/24"), PublicKey: model.PublicKey{1}}}

	for entry, want := range map[string]ovsconfig.Config{
		least: defaults,
		`{"subnets": ["10.128.0.0/23"], "peers": [{"address": "127.0.0.1", "subnets": ["10.128.0.0/23"]}]}`: defaults,
		`{"subnets": ["10.128.0.0/23"], "ipam": {}, "mtu": null, "bridge": null, "globalNamespaces": null}`: defaults,

		`{"ipam": {"type": "host-local", "subnet": "10.1.0.0/24"}}`: withIPAM,
		`{"subnets": ["10.128.0.0/23"], "encryption": "WireGuard", "wireguardPort": 7,
			"peers": [{"address": "192.0.2.2", "subnets": ["10.2.0.0/24"], "publicKey": "AQAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=\n"}]}`: encrypted,
		most: {
			Addressing: ovsconfig.Addressing{
				Subnets: prefixes("10.128.0.0/23", "fd00:1::/64"), ClusterCIDRs: prefixes("10.128.0.0/14"),
				Peers: []model.Peer{{Address: netip.MustParseAddr("2001:db8::2"), Subnets: prefixes("10.128.2.0/23")}}, // the other is this node
			},
			Tenancy: ovsconfig.Tenancy{
				Tenants:          []ovsconfig.Tenant{{ID: 10, Namespaces: cni.Globs{"shop", "shop-*"}}, {ID: 16_000_000, Namespaces: cni.Globs{"*-test"}}},
				GlobalNamespaces: cni.Globs{"shop-ingress"},
			},
			Bridge: "br-pods_1", Datapath: "netdev", OVSRunDir: "/var/run/ovs", StateDir: "/run/b", MTU: 1280, VXLANPort: 8472, WireGuardPort: 51892,
			NodeAddress: netip.MustParseAddr("192.0.2.1"), ServiceCIDRs: prefixes("10.96.0.0/12"),
		},
	} {
		got, err := ovsconfig.Parse([]byte(entry))
		if diff := cmp.Diff(&want, got, sameSettings); err != nil || diff != "" {
			t.Errorf("%s: %v; -want +got:\n%s", entry, err, diff)
		}
	}
}

// badValues has, under the name that its error must give, JSON to put in a sound entry.
var badValues = map[string][]string{
	"subnets": {
		`"subnets": null`, `"subnets": []`, `"subnets": "10.1.0.0/24"`, `"subnets": [24]`, `"subnets": [null]`, `"subnets": ["10.1.0.0"]`,
		`"subnets": ["10.1.0.1/24"]`, `"subnets": ["10.1.0.0/31"]`, `"subnets": ["fd00::/127"]`, `"subnets": ["10.1.0.0/24", "10.2.0.0/24"]`,
		`"subnets": ["10.1.0.0/24", "fd00::/64", "fd01::/64"]`, `"subnets": ["127.0.0.0/24"]`, `"subnets": ["224.0.0.0/24"]`,
		`"subnets": ["fe80::/64"]`, `"subnets": ["0.0.0.0/0"]`, `"subnets": ["::ffff:10.1.0.0/120"]`, `"ipam": {"type": "host-local"}`,
	},
	"ipam":         {`"ipam": "host-local"`},
	"ipam.type":    {`"ipam": {"type": 1}`, `"subnets": null, "ipam": {"type": "../sh"}`},
	"clusterCIDRs": {`"clusterCIDRs": "10.0.0.0/8"`, `"clusterCIDRs": ["ten"]`, `"clusterCIDRs": ["10.0.0.1/8"]`},
	"bridge": {
		`"bridge": 0`, `"bridge": ""`, `"bridge": "sixteen-letters-"`, `"bridge": "a/b"`, `"bridge": "a b"`, `"bridge": ".."`,
		`"bridge": "-f"`, `"bridge": "slcv0"`, `"bridge": "a\n\u001b[2J"`,
	},
	"datapath":          {`"datapath": true`, `"datapath": ""`, `"datapath": "kernel"`},
	"ovsRunDir":         {`"ovsRunDir": []`, `"ovsRunDir": "run"`, `"ovsRunDir": "/` + strings.Repeat("x", 80) + `"`},
	"stateDir":          {`"stateDir": 1`, `"stateDir": ""`, `"stateDir": "/run/.."`, `"stateDir": "/a\u0000"`},
	"mtu":               {`"mtu": "1450"`, `"mtu": 575`, `"mtu": 65536`, `"mtu": 1450.5`, `"mtu": 1279, "subnets": ["fd00::/64"]`},
	"allowForwarding":   {`"allowForwarding": "no"`},
	"logDrops":          {`"logDrops": "no"`},
	"serviceCIDRs":      {`"serviceCIDRs": ["10.96.0.0"]`},
	"masquerade":        {`"masquerade": "false"`},
	"isolateNamespaces": {`"isolateNamespaces": "true"`, `"isolateNamespaces": ["shop"]`},
	"networkPolicy":     {`"networkPolicy": 1`},
	"vxlanPort":         {`"vxlanPort": 0`, `"vxlanPort": 65536`, `"vxlanPort": {}`},
	"encryption":        {`"encryption": true`, `"encryption": "ipsec"`, `"encryption": ""`, `"encryption": "allow", "datapath": "netdev"`},
	"wireguardPort":     {`"wireguardPort": 0`, `"wireguardPort": "7"`, `"wireguardPort": 4789, "encryption": "wireguard"`},

	"globalNamespaces":      {`"globalNamespaces": "default"`, `"globalNamespaces": ["["]`, `"globalNamespaces": [""]`},
	"tenants":               {`"tenants": {}`, `"tenants": [10]`},
	"tenants[0]":            {`"tenants": [null]`, `"tenants": [{"id": 10}]`, `"tenants": [{"namespaces": ["a"]}]`},
	"tenants[0].id":         {`"tenants": [{"id": 0}]`, `"tenants": [{"id": 16777215}]`, `"tenants": [{"id": "10"}]`},
	"tenants[1].namespaces": {`"tenants": [{"id": 1, "namespaces": ["a"]}, {"id": 2, "namespaces": ["b-["]}]`},

	"peers":            {`"peers": {}`, `"peers": ["192.0.2.2"]`},
	"peers[0].address": {`"peers": [{"address": "node-b"}]`, `"peers": [{"address": 2}]`},
	"peers[0].subnets": {`"peers": [{"address": "192.0.2.2", "subnets": ["10.2.0.1/24"]}]`},
	"peers[0].publicKey": {
		`"peers": [{"address": "192.0.2.2", "subnets": ["10.2.0.0/24"], "publicKey": "AQAA"}]`,
		`"peers": [{"address": "192.0.2.2", "subnets": ["10.2.0.0/24"], "publicKey": 1}]`,
	},
	"peers[0].otherAddress": {
		`"peers": [{"address": "192.0.2.2", "subnets": ["10.2.0.0/24"], "otherAddress": "192.0.2.3"}]`,
		`"peers": [{"address": "192.0.2.2", "subnets": ["10.2.0.0/24"], "otherAddress": "fe80::1"}]`,
		`"peers": [{"address": "192.0.2.2", "subnets": ["10.2.0.0/24"], "otherAddress": "node-b"}]`,
	},
	"peers[0]": {
		`"peers": [{"subnets": ["10.2.0.0/24"]}]`, `"peers": [{"address": "192.0.2.2"}]`,
		`"peers": [{"address": "127.0.0.1", "subnets": ["10.2.0.0/24"]}]`, `"peers": [{"address": "2001:db8::2%eth0", "subnets": ["10.2.0.0/24"]}]`,
		`"peers": [{"address": "192.0.2.2", "subnets": ["0.0.0.0/0"]}]`, `"peers": [{"address": "192.0.2.2", "subnets": ["10.128.1.0/24"]}]`,
		`"peers": [{"address": "10.2.0.9", "subnets": ["10.2.0.0/24"]}]`, `"peers": [{"address": "10.128.0.9", "subnets": ["10.2.0.0/24"]}]`,
	},
	"peers[1]": {`"peers": [{"address": "192.0.2.2", "subnets": ["10.2.0.0/23"]}, {"address": "192.0.2.3", "subnets": ["10.2.1.0/24"]}]`},
}

// with relies on the last of two equal keys winning.
func with(keys string) []byte { return []byte(strings.TrimSuffix(least, "}") + ", " + keys + "}") }

func TestErrorNamesTheKey(t *testing.T) {
	for key, values := range badValues {
		for _, value := range values {
			_, err := ovsconfig.Parse(with(value))
			if err == nil || cni.AsError(err).Code != types.ErrInvalidNetworkConfig || !strings.Contains(err.Error(), `key "`+key+`"`) {
				t.Errorf("%s: %v; want error 7 about %q", value, err, key)
			}
		}
	}
}

func TestTenantOf(t *testing.T) {
	for entry, tenants := range map[string]map[string]int{
		least: {"shop": 0, "": 0},
		// These numbers travel between nodes, which may run different releases.
		most: {"shop": 10, "shop-test": 10, "bank-test": 16_000_000, "shop-ingress": 0, "shopping": 0xffffff, "default": 0xffffff, "": 0xffffff},
	} {
		c, err := ovsconfig.Parse([]byte(entry))
		if err != nil {
			t.Fatal(err)
		}
		for namespace, want := range tenants {
			if got := c.TenantOf(namespace); got != want {
				t.Errorf("with %d tenants, %q is in %d; want %d", len(c.Tenants), namespace, got, want)
			}
		}
	}
}

// FuzzParse checks that an entry is either refused with a config error, or safe to act on.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{least, most, `null`, `[]`, `{"subnets":`} {
		f.Add([]byte(seed))
	}
	for _, values := range badValues {
		f.Add(with(values[len(values)-1]))
	}
	f.Fuzz(func(t *testing.T, entry []byte) {
		c, err := ovsconfig.Parse(entry)
		if err != nil {
			code := cni.AsError(err).Code
			if code != types.ErrDecodingFailure && (code != types.ErrInvalidNetworkConfig || !strings.HasPrefix(err.Error(), `config key "`)) {
				t.Errorf("error %d names no key: %v", code, err)
			}
			return
		}
		if (len(c.Subnets) == 0) == (c.IPAM == "") || len(c.Bridge) > 15 || strings.ContainsAny(c.Bridge+c.IPAM, "/\x00") {
			t.Errorf("accepted %+v", c)
		}
		taken := c.Subnets
		for _, p := range c.Peers {
			if ovsconfig.Overlap(taken, p.Subnets) {
				t.Errorf("two nodes have addresses in %v", p.Subnets)
			}
			taken = slices.Concat(taken, p.Subnets)
		}
		for _, tenant := range c.Tenants {
			if tenant.ID <= model.GlobalTenant || tenant.ID >= model.NoTenant {
				t.Errorf("accepted the reserved tenant %d", tenant.ID)
			}
		}
		if again, err := ovsconfig.Parse(c.Keys.JSON()); err != nil || !cmp.Equal(c, again, sameSettings) {
			t.Errorf("its keys parse as %+v, %v; want %+v", again, err, c)
		}
	})
}
