package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/cni/configkey"
)

const ovsType = "sluice-ovs"

// moveKeys corrects a config in which a key is on the wrong side of a brace: one of
// sluice-ovs among the unknown ones of o, or one of ours in that delegate.
func (c *Config) moveKeys(o cni.Object, unknown []string, w *configkey.Warnings) (err error) {
	isOVS := func(d Delegate) bool { return d.Type == ovsType }
	var ovs *Delegate // nil unless there is exactly one
	if i := slices.IndexFunc(c.Delegates, isOVS); i >= 0 && !slices.ContainsFunc(c.Delegates[i+1:], isOVS) {
		ovs = &c.Delegates[i]
	}
	warnings := len(*w)
	for _, name := range unknown {
		_, belongsToOVS := configkey.BelongsToOVS(name, o[name])
		switch key, match := configkey.OVS.Find(name, o[name]); {
		case key.Isolates && o.Has(name) && (ovs == nil || match == configkey.Similar):
			err = cmp.Or(err, cni.BadKey(name, "isolates nothing on the sluice entry: make it %q in a %s delegate, or remove it", key.Name, ovsType))
		case strings.EqualFold(name, "namespaces") && configkey.KindOf(o[name]) == configkey.List:
			err = cmp.Or(err, cni.BadKey(name, `isolates nothing on the sluice entry: put it in one of the "tenants" of a %s delegate`, ovsType))
		case belongsToOVS && ovs != nil:
			err = cmp.Or(err, key.Put(ovs.Keys, name, o[name]))
			delete(o, name)
			w.Addf(name, "is read as %q of the %s delegate", key.Name, ovsType)
		case string(o[name]) != "{}": // some programs write "ipam": {} into every entry
			err = cmp.Or(err, configkey.CheckBuried(name, o[name]))
			w.Ignored(name)
		}
	}
	if ovs == nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(ovs.Keys)) {
		if configkey.FromRuntime(name) || slices.ContainsFunc(configkey.OVS, func(k configkey.Key) bool { return k.Name == name }) {
			continue
		}
		// Many plugins have a logFile or a runDir of their own, so those may be left over.
		if key, match := Settings.Find(name, ovs.Keys[name]); match == configkey.Same && key.Name != "logFile" && key.Name != "runDir" {
			err = cmp.Or(err, key.Put(o, name, ovs.Keys[name]))
			delete(ovs.Keys, name)
			w.Addf(name, "is read as %q of the sluice entry", key.Name)
		}
	}
	if len(*w) > warnings {
		ovs.JSON = ovs.Keys.JSON()
	}
	return cmp.Or(err, c.checkOtherDelegates())
}

// checkOtherDelegates looks for tenants on a plugin beside sluice-ovs, such as portmap.
func (c *Config) checkOtherDelegates() error {
	for i, d := range c.Delegates {
		if d.Type == ovsType {
			continue
		}
		for _, key := range configkey.OVS {
			if key.Isolates && d.Keys.Has(key.Name) {
				return cni.BadKey(fmt.Sprintf("delegates[%d].%s", i, key.Name), "isolates nothing on the plugin %q: move it to %s", d.Type, ovsType)
			}
		}
	}
	return nil
}
