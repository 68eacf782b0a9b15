package config

import (
	"cmp"
	"encoding/json"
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
	// Other programs read these objects, so only a key of ours is a mistake in them.
	for _, name := range []string{"ipam", "dns", "capabilities"} {
		var inner cni.Object
		if c.Keys.Has(name) && json.Unmarshal(c.Keys[name], &inner) == nil {
			err = cmp.Or(err, refuseMisplaced(name+".", inner, slices.Sorted(maps.Keys(inner))))
		}
	}
	return err
}

// correctNested is correctKeys for a tenant or a peer.
func (c *Config) correctNested(schema configkey.Schema, prefix string, o cni.Object) (cni.Object, error) {
	corrected, unknown, err := schema.Correct(prefix, o, &c.Typos)
	for _, name := range unknown {
		c.Typos.Ignored(prefix + name)
	}
	return corrected, cmp.Or(err, refuseMisplaced(prefix, o, unknown))
}

// refuseMisplaced looks among some keys of a nested object for one that isolates
// pods only at the top of the entry.
func refuseMisplaced(prefix string, o cni.Object, names []string) error {
	for _, name := range names {
		if key, match := configkey.OVS.Find(name, o[name]); match == configkey.Same && key.Isolates && configkey.KindOf(o[name]) == key.Kind {
			return cni.BadKey(prefix+name, `has no effect there: move it out, next to "type": %q`, Type)
		}
	}
	return nil
}

// only returns one key of a nested object under its full name, for errors to use.
func only(o cni.Object, prefix, name string) cni.Object {
	if !o.Has(name) {
		return nil
	}
	return cni.Object{prefix + name: o[name]}
}
