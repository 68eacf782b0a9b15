// Package config reads the OVS delegate's entry in a network config.
package config

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/cni/configkey"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// Type is the delegate's name in a config.
const Type = "sluice-ovs"

// The defaults of "bridge", "ovsRunDir" and "stateDir".
const (
	DefaultBridge   = "sluice0"
	DefaultRunDir   = "/run/openvswitch"
	DefaultStateDir = "/run/sluice-ovs"
)

// The datapaths of Open vSwitch.
const (
	Kernel    = "system"
	Userspace = "netdev"
)

// The most that one entry may list. An entry with all of them, written out by
// install, is within [cni.MaxConfigBytes].
const (
	MaxPeers        = 8_000
	MaxPeerSubnets  = 16_000 // of all peers together
	MaxClusterCIDRs = 8_000
	MaxTenants      = 5_000
	MaxNamespaces   = 10_000 // of all tenants together, and as many in globalNamespaces
)

func checkCount(key string, count, most int, what string) error {
	if count > most {
		return cni.BadKey(key, "has %d %s, and the limit is %d: list fewer", count, what, most)
	}
	return nil
}

// A Config is the delegate's settings, with defaults filled in.
type Config struct {
	Addressing
	Tenancy

	Bridge     string
	Datapath   string
	OVSRunDir  string
	StateDir   string
	MTU        int // 0 to take it from the uplink
	Masquerade bool
	VXLANPort  int

	Encryption    model.Encryption
	WireGuardPort int

	// IsolateNamespaces makes each namespace that no tenant lists a tenant of its own.
	IsolateNamespaces bool
	// NetworkPolicy keeps pods closed until the agent has stored the cluster's policies.
	NetworkPolicy bool
	// AllowForwarding adds rules for the bridge to the node's chains that drop what is forwarded.
	AllowForwarding bool
	// LogDrops has the node count denied connections, for the agent to log.
	LogDrops bool
	// ServiceCIDRs has the ClusterIPs. In a family of which it has none, any address may be one.
	ServiceCIDRs []netip.Prefix
	// NodeAddress is this node's own in "peers", or the zero Addr if it is not listed.
	NodeAddress  netip.Addr
	OtherAddress netip.Addr // likewise

	Keys cni.Object // the entry, with typing mistakes corrected; an IPAM plugin gets it
	// Typos says which mistakes were corrected, and which keys were ignored.
	Typos configkey.Warnings
}

// Parse reads an entry of type "sluice-ovs".
func Parse(entry []byte) (*Config, error) {
	keys, err := cni.ParseObject(entry)
	if err != nil {
		return nil, err
	}
	return FromObject(keys)
}

// FromObject is [Parse] for an entry that is already split into keys.
func FromObject(o cni.Object) (*Config, error) {
	c := defaults()
	keysErr := c.correctKeys(o)
	o = c.Keys
	err := cmp.Or(
		c.getAddressing(),
		c.getTenancy(),
		c.getLocation(),
		cni.GetInt(o, "mtu", &c.MTU, 576, 65535),
		cni.Get(o, "masquerade", &c.Masquerade),
		cni.Get(o, "allowForwarding", &c.AllowForwarding),
		getPrefixes(o, "serviceCIDRs", &c.ServiceCIDRs),
		checkCount("serviceCIDRs", len(c.ServiceCIDRs), MaxClusterCIDRs, "ranges"),
		cni.Get(o, "networkPolicy", &c.NetworkPolicy),
		cni.Get(o, "logDrops", &c.LogDrops),
		cni.GetInt(o, "vxlanPort", &c.VXLANPort, 1, 65535),
		c.getEncryption(),
		c.checkMTU(),
	)
	if err = cmp.Or(keysErr, c.Typos.Explain(err)); err != nil {
		return nil, err
	}
	return c, nil
}

// ForDel reads only what DEL needs: Bridge, Datapath, OVSRunDir, StateDir, IPAM
// and Keys. It never fails, since a mistake that is made in the config must not
// keep earlier pods from being deleted. A key with a wrong value has its
// default, and a misspelt one counts as the right one.
//
// The other fields have their defaults, so the result must never be used to
// set up or repair the node: it has no tenants.
func ForDel(o cni.Object) *Config {
	c := defaults()
	_ = c.correctKeys(o)
	_ = c.getLocation()
	c.IPAM, _ = ipamType(c.Keys)
	return c
}

func defaults() *Config {
	return &Config{
		Bridge: DefaultBridge, Datapath: Kernel, OVSRunDir: DefaultRunDir, StateDir: DefaultStateDir,
		Masquerade: true, AllowForwarding: true, LogDrops: true, VXLANPort: 4789, WireGuardPort: 51892,
	}
}

// getLocation reads the keys that say where pods are. A wrong one keeps its default.
func (c *Config) getLocation() error {
	return cmp.Or(
		getChecked(c.Keys, "bridge", &c.Bridge, cni.Get, checkBridge),
		getChecked(c.Keys, "datapath", &c.Datapath, cni.Get, checkDatapath),
		getChecked(c.Keys, "ovsRunDir", &c.OVSRunDir, cni.GetPath, checkRunDir),
		cni.GetPath(c.Keys, "stateDir", &c.StateDir),
	)
}

func getChecked(o cni.Object, key string, dst *string, get func(cni.Object, string, *string) error, check func(string) error) error {
	value := *dst
	if err := get(o, key, &value); err != nil {
		return err
	}
	err := check(value)
	// ADD refuses "br0 " by name, but DEL must still find the pods on br0.
	if value = strings.TrimSpace(value); check(value) == nil {
		*dst = value
	}
	return err
}

func checkBridge(name string) error {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"
	switch {
	case name == "" || len(name) > 15 || strings.Trim(name, allowed) != "" || name[0] == '-':
		return cni.BadKey("bridge", "is %.40q: use 1 to 15 letters, digits, dashes and underscores", name)
	case strings.HasPrefix(name, model.VethPrefix):
		return cni.BadKey("bridge", "is %q, but names that start with %s are for pods' interfaces: choose another", name, model.VethPrefix)
	}
	return nil
}

func checkDatapath(name string) error {
	if name != Kernel && name != Userspace {
		return cni.BadKey("datapath", "is %.40q: use %q for the kernel's, or %q for the userspace one", name, Kernel, Userspace)
	}
	return nil
}

func checkRunDir(path string) error {
	if len(path) > 80 {
		return cni.BadKey("ovsRunDir", "is too long for a socket's address: use a path of at most 80 bytes")
	}
	return nil
}

func (c *Config) getEncryption() error {
	name := model.Unencrypted.String()
	if err := cmp.Or(cni.Get(c.Keys, "encryption", &name), cni.GetInt(c.Keys, "wireguardPort", &c.WireGuardPort, 1, 65535)); err != nil {
		return err
	}
	i := slices.Index(model.EncryptionNames, strings.ToLower(strings.TrimSpace(name)))
	switch c.Encryption = model.Encryption(max(i, 0)); {
	case i < 0:
		return cni.BadKey("encryption", `is %.40q: use "wireguard" or "off", or on the way between them "allow" and "prefer"`, name)
	case c.Encryption != model.Unencrypted && c.Datapath == Userspace:
		return cni.BadKey("encryption", `needs the kernel's datapath, since the tunnels of %q do not pass through the kernel: take one of the two out`, Userspace)
	case c.Encryption != model.Unencrypted && c.WireGuardPort == c.VXLANPort:
		return cni.BadKey("wireguardPort", "is the same as vxlanPort: choose another")
	}
	return nil
}

func (c *Config) checkMTU() error {
	for _, subnet := range c.Subnets {
		if subnet.Addr().Is6() && c.MTU != 0 && c.MTU < 1280 {
			return cni.BadKey("mtu", "is %d, but IPv6 needs at least 1280: raise it", c.MTU)
		}
	}
	return nil
}
