package configkey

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
	{Name: "masquerade", Kind: Bool},
	{Name: "tenants", Kind: List, Isolates: true},
	{Name: "globalNamespaces", Kind: List, Isolates: true},
	{Name: "vxlanPort", Kind: Number},
	{Name: "peers", Kind: List},
}

// Capabilities is read by the runtime, so a plugin cannot make up for a misspelling.
var Capabilities = Key{Name: "capabilities", Kind: Object, Default: "{}"}
