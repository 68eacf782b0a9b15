// Package config reads the OVS delegate's entry in a network config.
package config

import (
	"cmp"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// Type is the delegate's name in a config.
const Type = "sluice-ovs"

// The datapaths of Open vSwitch.
const (
	Kernel    = "system"
	Userspace = "netdev"
)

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

	Keys cni.Object // the entry as it was written, for an IPAM plugin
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
	c := &Config{
		Bridge: "sluice0", Datapath: Kernel, OVSRunDir: "/run/openvswitch", StateDir: "/run/sluice-ovs",
		Masquerade: true, VXLANPort: 4789, Keys: o,
	}
	if err := cmp.Or(
		c.Addressing.get(o),
		c.Tenancy.get(o),
		cni.Get(o, "bridge", &c.Bridge),
		cni.Get(o, "datapath", &c.Datapath),
		cni.GetPath(o, "ovsRunDir", &c.OVSRunDir),
		cni.GetPath(o, "stateDir", &c.StateDir),
		cni.GetInt(o, "mtu", &c.MTU, 576, 65535),
		cni.Get(o, "masquerade", &c.Masquerade),
		cni.GetInt(o, "vxlanPort", &c.VXLANPort, 1, 65535),
		c.validate(),
	); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Config) validate() error {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"
	switch {
	case c.Bridge == "" || len(c.Bridge) > 15 || strings.Trim(c.Bridge, allowed) != "" || c.Bridge[0] == '-':
		return cni.BadKey("bridge", "is %.40q: use 1 to 15 letters, digits, dashes and underscores", c.Bridge)
	case strings.HasPrefix(c.Bridge, model.VethPrefix):
		return cni.BadKey("bridge", "is %q, but names that start with %s are for pods' interfaces: choose another", c.Bridge, model.VethPrefix)
	case c.Datapath != Kernel && c.Datapath != Userspace:
		return cni.BadKey("datapath", "is %.40q: use %q for the kernel's, or %q for the userspace one", c.Datapath, Kernel, Userspace)
	case len(c.OVSRunDir) > 80:
		return cni.BadKey("ovsRunDir", "is too long for a socket's address: use a path of at most 80 bytes")
	}
	for _, subnet := range c.Subnets {
		if subnet.Addr().Is6() && c.MTU != 0 && c.MTU < 1280 {
			return cni.BadKey("mtu", "is %d, but IPv6 needs at least 1280: raise it", c.MTU)
		}
	}
	return nil
}
