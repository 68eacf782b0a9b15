package config_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/containernetworking/cni/pkg/types"
	"github.com/google/go-cmp/cmp"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/cni/configkey"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
)

const shop = `[{"id": 10, "namespaces": ["shop", "shop-*"]}]`

func mustParse(t testing.TB, entry []byte) *ovsconfig.Config {
	t.Helper()
	c, err := ovsconfig.Parse(entry)
	if err != nil {
		t.Fatalf("%.200s: %v", entry, err)
	}
	return c
}

func shopWith(keys string) string { return `"tenants": [{` + keys + `}]` }

func TestATypoMeansWhatWasMeant(t *testing.T) {
	var tenants []string
	for _, key := range []string{"tenant", "Tenants", "TENANTS", "tenants ", " tenants", "tennants", "tennant", "tenents", "tenatns", "tenants:", "\u200btenants", "tеnants"} {
		tenants = append(tenants, fmt.Sprintf("%s: %s", cni.Quote(key), shop))
	}
	for _, list := range []string{
		`"Shop", "SHOP-*"`, `" shop", "shop-* "`, `"shop,shop-*"`, `"shop, shop-*,"`, `"shop; shop-*"`, `"shop\u00a0", "\ufeffshop-*\n"`,
	} {
		tenants = append(tenants, shopWith(`"id": 10, "namespaces": [`+list+`]`))
	}
	for right, typos := range map[string][]string{
		`"tenants": ` + shop: append(tenants,
			shopWith(`"ID": 10, "namespace": ["shop", "shop-*"]`), shopWith(`"id": 10, "nameSpaces": ["shop", "shop-*"]`),
			shopWith(`"id": 10, "namespace": "shop,shop-*"`), `"tenant": {"id": 10, "namespaces": ["shop", "shop-*"]}`,
			`"tenants": `+shop+`, "tenant": `+shop, `"tenants": null, "tenant": `+shop, `"tenants": `+shop+`, "tenant": null`),
		shopWith(`"id": 1, "namespaces": ["[^a]*"]`): {shopWith(`"id": 1, "namespaces": ["[!a]*"]`)},
		`"globalNamespaces": ["ops"]`:                {`"globalNamespace": ["ops"]`, `"global_namespaces": ["ops"]`, `"global-namespace": "ops"`, `"globalNamespaces": ["Ops"]`},
		`"globalNamespaces": []`:                     {`"globalnamespaces": []`},
		`"clusterCIDRs": ["10.128.0.0/14"]`:          {`"clusterCIDR": "10.128.0.0/14"`, `"clusterCidrs": ["10.128.0.0/14"]`},
		`"masquerade": false`:                        {`"masquarade": false`, `"Masquerade": false`},
		`"mtu": 1400`:                                {`"MTU": 1400`, `"mut": 1400`},
		`"datapath": "system"`:                       {`"dataPath": "system"`},
		`"peers": [{"address": "192.0.2.2", "subnets": ["10.2.0.0/24"]}]`: {
			`"peer": [{"address": "192.0.2.2", "subnets": ["10.2.0.0/24"]}]`, `"peers": [{"addrezs": " 192.0.2.2", "subnet": "10.2.0.0/24 "}]`,
		},
	} {
		want := mustParse(t, with(right))
		for _, typo := range typos {
			got := mustParse(t, with(typo))
			if diff := cmp.Diff(want, got, sameSettings); diff != "" || len(got.Typos) == 0 {
				t.Errorf("%s has the warnings %q; -want +got:\n%s", typo, got.Typos, diff)
			}
			if again := mustParse(t, got.Keys.JSON()); !cmp.Equal(want, again, sameSettings) || len(again.Typos) > 0 && len(got.Peers) == 0 {
				t.Errorf("%s is corrected to %s", typo, got.Keys.JSON())
			}
		}
	}
	if got := mustParse(t, []byte(`{"subnets": ["10.128.0.0/23, fd00::/64"]}`)).Subnets; len(got) != 2 {
		t.Errorf("two subnets in one string are %v", got)
	}
}

// refusedTypos has, for JSON to put in a sound entry, what its error must name.
var refusedTypos = map[string]string{
	`"tenants": ` + shop + `, "tenant": [{"id": 20, "namespaces": ["bank"]}]`: `"tenant"`,
	`"tenants": [], "Tenants": ` + shop:                                       `"Tenants"`,
	`"tennents": ` + shop:                                                     `"tennents"`,
	`"tenant": "shop"`:                                                        `"tenant"`,
	`"namespaces": ["shop"]`:                                                  `"namespaces"`,
	`"ipam": {"tenants": ` + shop + `}`:                                       `"ipam.tenants"`,
	`"brigde": "br1"`:                                                         `"brigde"`,
	`"statedir": "/run/a"`:                                                    `"statedir"`,
	`"capabilitiez": {"bandwidth": true}`:                                     `"capabilitiez"`,

	shopWith(`"id": 10, "namespaces": ["shop"], "namespace": ["bank"]`):  `"tenants[0].namespace"`,
	shopWith(`"id": 10, "namespaces": ["shop"], "globalNamespaces": []`): `"tenants[0].globalNamespaces"`,
	shopWith(`"id": 10, "namespaces": ["shop bank"]`):                    `"shop bank"`,
	shopWith(`"id": 10, "namespaces": ["shop_eu"]`):                      `"shop_eu"`,
	shopWith(`"id": 10, "namespaces": ["shop-.*"]`):                      `"shop-.*"`,
	shopWith(`"id": 10, "namespaces": ["shop-"]`):                        `"shop-"`,
	shopWith(`"id": 10, "namespaces": ["shop–eu"]`):                      `"shop\u2013eu"`,
	shopWith(`"id": 10, "namespaces": ["{shop,bank}"]`):                  `"{shop,bank}"`,
	shopWith(`"id": 10, "namespaces": ["[shop, bank]"]`):                 `"[shop, bank]"`,
	shopWith(`"id": 10, "namespaces": ["ns/shop"]`):                      `"ns/shop"`,
	shopWith(`"id": 10, "namespaces": [" "]`):                            `"tenants[0].namespaces"`,
	`"globalNamespaces": ["kube_system"]`:                                `"kube_system"`,

	shopWith(`"id": 10, "namespaces": ["` + strings.Repeat("a", 64) + `"]`): `"aaaa`,
}

func TestAnAmbiguousTypoIsRefusedByName(t *testing.T) {
	for typo, name := range refusedTypos {
		_, err := ovsconfig.Parse(with(typo))
		if err == nil || cni.AsError(err).Code != types.ErrInvalidNetworkConfig || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: %v; want error 7 about %s", typo, err, name)
		}
	}
}

func TestOtherKeysAreIgnored(t *testing.T) {
	want := mustParse(t, []byte(least))
	for _, name := range strings.Fields("comment description note owner version mac tags users ipMasq isGateway logLevel vlan _tenants #tenants //tenants x-tenants tenantsOld") {
		got := mustParse(t, with(fmt.Sprintf("%q: %s", name, shop)))
		if !cmp.Equal(want, got, sameSettings) || len(got.Typos) != 1 || !strings.Contains(got.Typos[0], `"`+name+`" is not known`) {
			t.Errorf("with %s: %+v", name, got)
		}
	}
	added := `"cniVersion": "1.1.0", "name": "n", "type": "t", "args": {"cni": {}}, "runtimeConfig": {}, "prevResult": {}, "capabilities": {"ips": true},
		"dns": {}, "cni.dev/valid-attachments": [], "deviceID": "0", "pciBusID": "0", "peers": [{"name": "b", "address": "192.0.2.2", "subnets": ["10.2.0.0/24"]}]`
	for _, entry := range [][]byte{with(added), []byte(strings.Replace(most, `"unknown": [1],`, "", 1))} {
		if w := mustParse(t, entry).Typos; len(w) > 0 {
			t.Errorf("known keys have the warnings %q", w)
		}
	}
	if c := mustParse(t, []byte(`{"ipam": {"type": "host-local"}, "subnet": "10.1.0.0/24"}`)); c.IPAM != "host-local" || len(c.Subnets) > 0 {
		t.Errorf("with an IPAM plugin's key astray: %+v", c)
	}
}

// The schema is kept apart from the code that reads the keys, so the two could drift.
func TestTheSchemaIsWhatIsRead(t *testing.T) {
	plain := mustParse(t, []byte(least))
	for _, key := range configkey.OVS {
		if len(badValues[key.Name]) == 0 {
			t.Errorf("no test gives %q a wrong value", key.Name)
		}
		if key.Default != "" && !cmp.Equal(plain, mustParse(t, with(fmt.Sprintf("%q: %s", key.Name, key.Default))), sameSettings) {
			t.Errorf("the default of %q is not %s", key.Name, key.Default)
		}
	}
}

func TestTenantsThatIsolateLessThanTheySeem(t *testing.T) {
	for keys, want := range map[string]string{
		`"tenants": ` + shop:                                                             "",
		shopWith(`"id": 1, "namespaces": ["default"]`):                                   `"default", which every tenant reaches`,
		`"globalNamespaces": ["*"], "tenants": ` + shop:                                  `"shop", which every tenant reaches`,
		shopWith(`"id": 1, "namespaces": ["a"]}, {"id": 2, "namespaces": ["a"]`):         `"a", which tenant 1 takes`,
		shopWith(`"id": 1, "namespaces": ["a-*"]}, {"id": 2, "namespaces": ["a-db-*"]`):  `"a-db-*", which tenant 1 takes`,
		shopWith(`"id": 10, "namespaces": ["shop"]}, {"id": 10, "namespaces": ["bank"]`): "as in tenants[0], so their pods reach each other",
		shopWith(`"id": 2, "namespaces": ["a-db-*"]}, {"id": 1, "namespaces": ["a-*"]`):  "",
	} {
		if got := strings.Join(mustParse(t, with(keys)).Warnings(), "\n"); !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("%s: got %q, want %q", keys, got, want)
		}
	}
}

func TestForDelFindsThePodsWhateverElseIsWrong(t *testing.T) {
	const where = `"bridge": "br1", "datapath": "netdev", "ovsRunDir": "/run/o", "stateDir": "/run/s", "ipam": {"type": "static"}`
	location := func(keys string) string {
		o, err := cni.ParseObject([]byte("{" + keys + "}"))
		if err != nil {
			t.Fatal(err)
		}
		c := ovsconfig.ForDel(o)
		return fmt.Sprint(c.Bridge, " ", c.Datapath, " ", c.OVSRunDir, " ", c.StateDir, " ", c.IPAM, " ", c.Keys.Has("ipam"))
	}
	mistakes := []string{`"unknown": 1`}
	for typo := range refusedTypos {
		mistakes = append(mistakes, typo)
	}
	for _, values := range badValues {
		mistakes = append(mistakes, values...)
	}
	const want = "br1 netdev /run/o /run/s static true"
	for _, mistake := range mistakes {
		if got := location(mistake + ", " + where); got != want {
			t.Errorf("with %s: %s", mistake, got)
		}
	}
	for keys, want := range map[string]string{
		strings.NewReplacer("bridge", "brigde", "stateDir", "state_dir", `"netdev"`, `"netdev "`).Replace(where): want,
		`"bridge": "../a", "datapath": 1, "ovsRunDir": "o", "stateDir": "/", "ipam": {"type": "../sh"}`:          "sluice0 system /run/openvswitch /run/sluice-ovs  true",
	} {
		if got := location(keys); got != want {
			t.Errorf("with %s: got %s, want %s", keys, got, want)
		}
	}
}
