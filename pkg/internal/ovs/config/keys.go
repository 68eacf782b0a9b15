package config

import (
	"cmp"
	"maps"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/cni/configkey"
)

// correctKeys sets Keys to a copy of o in which misspelt keys are renamed.
func (c *Config) correctKeys(o cni.Object) error {
	schema := append(slices.Clone(configkey.OVS), configkey.Capabilities)
	// Beside an IPAM plugin, "subnet" is that plugin's key, and was never meant for us.
	if plugin, _ := ipamType(o); plugin != "" && o["subnets"] == nil {
		schema = slices.DeleteFunc(schema, func(k configkey.Key) bool { return k.Name == "subnets" })
	}
	corrected, unknown, err := schema.Correct("", o, &c.Typos)
	c.Keys = maps.Clone(corrected)
	for _, name := range unknown {
		if key, match := tenantKeys.Find(name, o[name]); match == configkey.Same && key.Name == "namespaces" && configkey.KindOf(o[name]) == key.Kind {
			err = cmp.Or(err, cni.BadKey(name, `isolates nothing here: put it in a tenant, as in "tenants": [{"id": 10, "namespaces": ["shop"]}]`))
		}
		c.Typos.Ignored(name)
	}
	for _, name := range append(unknown, "ipam", "dns", "capabilities") {
		err = cmp.Or(err, configkey.CheckBuried(name, c.Keys[name]))
	}
	return err
}

// correctNested is correctKeys for a tenant or a peer.
func (c *Config) correctNested(schema configkey.Schema, prefix string, o cni.Object) (cni.Object, error) {
	corrected, unknown, err := schema.Correct(prefix, o, &c.Typos)
	for _, name := range unknown {
		c.Typos.Ignored(prefix + name)
	}
	return corrected, cmp.Or(err, configkey.CheckMisplaced(prefix, o, unknown))
}

// only returns one key of a nested object under its full name, for errors to use.
func only(o cni.Object, prefix, name string) cni.Object {
	if !o.Has(name) {
		return nil
	}
	return cni.Object{prefix + name: o[name]}
}
