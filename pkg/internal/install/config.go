package install

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
)

// installed returns the config that an earlier install wrote, or nil.
func (p *plan) installed() (*conflist.List, error) {
	ours := p.folder.Ours()
	switch {
	case ours == nil:
		return nil, nil
	case ours.Err != nil:
		return nil, ours.Err
	case ours.List.Marker.V > conflist.MarkerVersion:
		return nil, fmt.Errorf("%s was written by a newer Sluice (format %d): use that release, or uninstall first", ours.Path, ours.List.Marker.V)
	}
	return ours.List, nil
}

// configure plans the plugins, and then our config: the keys and mode of list
// around a sluice entry that runs chain.
func (p *plan) configure(list conflist.List, chain []conflist.Plugin, marker conflist.Marker) error {
	if err := p.checkCilium(); err != nil {
		return err
	}
	entry, err := p.entry(chain)
	if err != nil {
		return err
	}
	marker.V = conflist.MarkerVersion
	keys := maps.Clone(list.Keys)
	keys[conflist.MarkerKey], _ = json.Marshal(marker) // it holds only strings and a number
	keys["plugins"] = conflist.Array([]json.RawMessage{entry})
	var text bytes.Buffer
	if err := json.Indent(&text, ordered(keys, "cniVersion", "cniVersions", "name", conflist.MarkerKey), "", "  "); err != nil {
		return err
	}
	text.WriteByte('\n')

	p.Network, p.Config = list.Name, filepath.Join(p.ConfDir, p.configName())
	if err := p.copyPlugins(); err != nil {
		return err
	}
	if err := p.write(p.Config, text.Bytes(), list.Mode); err != nil {
		return err
	}
	p.removeConfigs(p.Config)

	for _, plugin := range chain {
		if plugin.Type != ovsconfig.Type && FindPlugin(p.BinDir, plugin.Type) == "" {
			p.warnf("The plugin %q is not in %s. If the runtime keeps its plugins elsewhere, it will not find ours: install again with that folder as --bin-dir.", plugin.Type, p.BinDir)
		}
	}
	if multus := p.folder.Multus(); multus != nil && !multus.List.Adopts(&conflist.List{Path: p.Config, Name: list.Name}) {
		p.warnf("Multus (%s) stays first. Restart its pod on this node, so that it adopts %s as its default network.", multus.Name(), p.Config)
	}
	return nil
}

// entry returns the sluice entry for a chain.
func (p *plan) entry(chain []conflist.Plugin) (json.RawMessage, error) {
	var installed json.RawMessage
	if ours := p.folder.Ours(); ours != nil && p.KeepSettings {
		installed = ours.List.Entry(metaconfig.Type)
	}
	keys, err := overlay(installed, p.Settings)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBadSettings, err)
	}
	// The runtime sends only the capabilities that our entry declares.
	capabilities := map[string]bool{"cgroupPath": true}
	for _, plugin := range chain {
		for name, wanted := range plugin.Capabilities {
			if wanted {
				capabilities[name] = true
			}
		}
	}
	keys["type"] = cni.Quote(metaconfig.Type)
	keys["capabilities"], _ = json.Marshal(capabilities) // strings and booleans always encode
	delete(keys, "delegates")
	settings := slices.Sorted(maps.Keys(keys))
	keys["delegates"] = conflist.Array((&conflist.List{Plugins: chain}).Entries())
	entry := ordered(keys, append([]string{"type"}, settings...)...)
	if _, err := metaconfig.Parse(entry); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBadSettings, err)
	}
	return entry, nil
}

// configName returns a name that sorts before every network's config, yet
// after Multus's, which must stay first and adopts the next.
func (p *plan) configName() string {
	const usual = "00" + conflist.NameSuffix
	next, multus := p.folder.Source(), p.folder.Multus()
	switch {
	case next != nil && (next.Name() <= usual || multus != nil && multus.Name() > usual):
		// A hyphen sorts before the dot of the extension.
		return strings.TrimSuffix(next.Name(), filepath.Ext(next.Name())) + conflist.NameSuffix
	case multus != nil && multus.Name() > usual:
		return "z" + conflist.NameSuffix
	}
	return usual
}

// removeConfigs plans to remove every config that install wrote, except keep.
func (p *plan) removeConfigs(keep string) {
	for _, file := range p.folder.Files {
		if file.Ours && file.Path != keep {
			p.remove(file.Path)
		}
	}
	for _, path := range p.folder.SetAside {
		if conflist.LooksOurs(path) {
			p.remove(path)
		}
	}
}

// overlay merges JSON objects, of which any may be empty. Later keys win, and a null takes one out.
func overlay(layers ...json.RawMessage) (cni.Object, error) {
	merged := cni.Object{}
	for _, layer := range layers {
		if len(layer) == 0 {
			continue
		}
		keys, err := cni.ParseObject(layer)
		if err != nil {
			return nil, err
		}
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
