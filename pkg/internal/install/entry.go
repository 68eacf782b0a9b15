package install

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/cni/configkey"
	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
)

// conventionalCapabilities are all that runtimes send. Our entry declares them for the plugins that a network may get later.
var conventionalCapabilities = []string{"aliases", "bandwidth", "deviceID", "dns", "infinibandGUID", "ipRanges", "ips", "mac", "portMappings"}

// entry returns the sluice entry for a chain, with typing mistakes corrected.
func (p *plan) entry(chain []conflist.Plugin) (json.RawMessage, error) {
	var installed json.RawMessage
	if ours := p.folder.Ours(); ours != nil && p.KeepSettings {
		installed = ours.List.Entry(metaconfig.Type)
	}
	keys, err := overlay(metaconfig.Settings, installed, p.Settings)
	if err != nil {
		return nil, err
	}
	if conflist.Names(p.Settings, ovsconfig.Type) {
		return nil, fmt.Errorf("those of the sluice entry hold a %s entry, which would not be used: give its keys as the OVS network's settings", ovsconfig.Type)
	}
	// The runtime sends only the capabilities that our entry declares.
	capabilities := map[string]bool{"cgroupPath": true, metaconfig.AnnotationsCapability: true}
	if string(p.own["follow"]) == string(cni.Quote(metaconfig.FollowSource)) || p.folder.Source() != nil && p.folder.Source().IsCopy() {
		for _, name := range conventionalCapabilities {
			capabilities[name] = true
		}
	}
	for _, plugin := range chain {
		for name, wanted := range plugin.Capabilities {
			if wanted {
				capabilities[name] = true
			}
		}
	}
	if dir := p.confDirOnNode(); dir != "" && !keys.Has("confDir") && !slices.Contains(metaconfig.UsualConfDirs, dir) {
		keys["confDir"] = cni.Quote(dir)
	}
	delete(keys, "follow")
	delete(keys, "replaces")
	maps.Copy(keys, p.own)
	keys["type"] = cni.Quote(metaconfig.Type)
	keys["capabilities"], _ = json.Marshal(capabilities) // strings and booleans always encode
	keys["delegates"] = cni.Array((&conflist.List{Plugins: chain}).Entries())
	corrected, warnings, err := metaconfig.Correct(keys)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(keys)) {
		// The next install would copy the source's delegate again, without the key.
		if _, match := configkey.OVS.Find(name, keys[name]); match == configkey.Same && corrected[name] == nil && p.Source != "" {
			return nil, cni.BadKey(name, "is for %s: put it in %s", ovsconfig.Type, p.Source)
		}
	}
	if _, err := metaconfig.FromObject(corrected); err != nil {
		return nil, warnings.Explain(err)
	}
	p.warnOfKeys(warnings)
	for name, value := range p.defaults {
		if !corrected.Has(name) {
			corrected[name] = value
		}
	}
	settings := slices.DeleteFunc(slices.Sorted(maps.Keys(corrected)), func(name string) bool { return name == "delegates" })
	return ordered(corrected, append([]string{"type"}, settings...)...), nil
}

// confDirOnNode keeps what is installed while the agent cannot find out.
func (p *plan) confDirOnNode() string {
	dir := p.onNode().ConfDir
	if ours := p.folder.Ours(); dir == "" && ours != nil {
		if config, _ := ours.List.Wrapper(); config != nil {
			return config.ConfDir
		}
	}
	return dir
}

func (p *plan) warnOfKeys(warnings configkey.Warnings) {
	for _, warning := range warnings.Few() {
		p.warnf("The %s.", warning)
	}
}

// overlay lays the JSON object given over kept; either may be empty. A key that
// is given replaces its misspellings too, and a null takes it out.
func overlay(schema configkey.Schema, kept, given json.RawMessage) (cni.Object, error) {
	merged := cni.Object{}
	for _, layer := range []json.RawMessage{kept, given} {
		if len(layer) == 0 {
			continue
		}
		keys, err := cni.ParseObject(layer)
		if err != nil {
			return nil, err
		}
		if err := configkey.CheckRepeats(layer); err != nil {
			return nil, err
		}
		maps.DeleteFunc(merged, func(name string, value json.RawMessage) bool {
			key, match := schema.Find(name, value)
			return match == configkey.Same && keys[key.Name] != nil
		})
		maps.Copy(merged, keys)
	}
	maps.DeleteFunc(merged, func(key string, _ json.RawMessage) bool { return !merged.Has(key) })
	return merged, nil
}

// ordered writes an object for people to read: the given keys first, then the rest by name.
func ordered(o cni.Object, first ...string) json.RawMessage {
	var members [][]byte
	seen := map[string]bool{}
	for _, key := range append(first, slices.Sorted(maps.Keys(o))...) {
		if value, ok := o[key]; ok && !seen[key] {
			seen[key] = true
			members = append(members, slices.Concat(cni.Quote(key), []byte(":"), value))
		}
	}
	return slices.Concat([]byte("{"), bytes.Join(members, []byte(",")), []byte("}"))
}
