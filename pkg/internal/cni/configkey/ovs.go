package configkey

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
)

// OVS is the keys of a sluice-ovs entry. They are here and not in ovs/config
// because the meta-plugin, which may not import that, looks for them in its own entry.
var OVS = Schema{
	{Name: "subnets", Kind: List},
	{Name: "ipam", Kind: Object},
	{Name: "bridge", Kind: Text, Default: `"sluice0"`},
	{Name: "datapath", Kind: Text, Default: `"system"`},
	{Name: "ovsRunDir", Kind: Text, Default: `"/run/openvswitch"`},
	{Name: "stateDir", Kind: Text, Default: `"/run/sluice-ovs"`},
	{Name: "mtu", Kind: Number},
	{Name: "clusterCIDRs", Kind: List},
	{Name: "serviceCIDRs", Kind: List},
	{Name: "masquerade", Kind: Bool},
	{Name: "allowForwarding", Kind: Bool},
	{Name: "tenants", Kind: List, Isolates: true},
	{Name: "globalNamespaces", Kind: List, Isolates: true},
	{Name: "isolateNamespaces", Kind: Bool, Isolates: true},
	{Name: "networkPolicy", Kind: Bool, Isolates: true},
	{Name: "logDrops", Kind: Bool},
	{Name: "vxlanPort", Kind: Number},
	{Name: "encryption", Kind: Text, Isolates: true},
	{Name: "wireguardPort", Kind: Number},
	{Name: "peers", Kind: List},
}

// BelongsToOVS reports whether a key of a sluice entry is read as one of its sluice-ovs delegate's, and as which.
func BelongsToOVS(name string, value json.RawMessage) (Key, bool) {
	key, match := OVS.Find(name, value)
	return key, match == Same && key.Name != "ipam"
}

// CheckBuried returns an error if value, which no plugin of ours looks into, is an
// object with a key that isolates pods, as in {"settings": {"tenants": [...]}}.
func CheckBuried(name string, value json.RawMessage) error {
	var inner cni.Object
	if len(value) == 0 || KindOf(value) != Object || commentedOut(name) || json.Unmarshal(value, &inner) != nil {
		return nil
	}
	return CheckMisplaced(name+".", inner, slices.Sorted(maps.Keys(inner)))
}

// CheckMisplaced looks among some keys of a nested object for one that isolates
// pods only at the top of a sluice-ovs entry.
func CheckMisplaced(prefix string, o cni.Object, names []string) error {
	for _, name := range names {
		if key, match := OVS.Find(name, o[name]); match == Same && key.Isolates && KindOf(o[name]) == key.Kind {
			return cni.BadKey(prefix+name, `has no effect there: make it a key of the sluice-ovs entry itself`)
		}
	}
	return nil
}

// Capabilities is read by the runtime, so a plugin cannot make up for a misspelling.
var Capabilities = Key{Name: "capabilities", Kind: Object, Default: "{}"}
