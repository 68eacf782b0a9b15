package install

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
	"github.com/sluice-cni/sluice/pkg/internal/meta/source"
)

// Other programs have built on our config while it was there. This file plans to leave their
// configs as they would be if Sluice had never come. It is the only place that edits them.

// handBack is for before a config that wraps a network goes. Each copy of it gets that network's plugins in place
// of our entry, and the file that comes first from then on gets the plugins that others have added to ours.
func (p *plan) handBack() error {
	s, left := p.folder.Stack(), p.folder.Departed(p.mayHavePlugin)
	files := slices.Clone(s.Layers[1:])
	if s.Source.Path != "" {
		files = append(files, s.Source)
	}
	if len(files) == 0 {
		return nil
	}
	first := plainList(files[0], s.Source, s.Plain(0, left))
	for i, f := range slices.Backward(files) {
		list := first
		if i > 0 {
			list = plainList(f, s.Source, s.Plain(i+1, left))
		}
		if f.Single {
			continue
		}
		if err := p.edit(f.Path, list); err != nil {
			return err
		}
	}
	if before, after := s.Layers[0].Additions(); files[0].Single {
		for _, added := range slices.Concat(before, after) {
			p.warnf("The plugin %q had been added to our config, and %s has room for only one. Restart the program that added it.", added.Type, files[0].Path)
		}
	}
	return p.repointMultus(files[0].Path, first)
}

// plainList returns a file with these plugins, and without the keys that it has from ours.
func plainList(f, network source.File, plugins []source.Plugin) cni.Object {
	keys := maps.Clone(f.Keys)
	if keys.Has(source.MarkerKey) && !network.Keys.Has(source.OnlyInlinedKey) {
		delete(keys, source.OnlyInlinedKey)
	}
	delete(keys, source.MarkerKey)
	if len(plugins) > 0 { // or they are all drop-ins
		keys["plugins"] = cni.Array(source.Entries(plugins))
	}
	return keys
}

// repointMultus gives a Multus that has adopted our config the file that takes its place. The thick plugin keeps the
// path, and fails every pod if that goes. The thin one keeps a copy, which list replaces unless it is nil.
func (p *plan) repointMultus(path string, list cni.Object) error {
	multus, ours := p.folder.Multus(), p.folder.Ours()
	if multus == nil || ours == nil || ours.Path == path {
		return nil
	}
	entries := multus.List.Entries()
	for i, plugin := range multus.List.Plugins {
		keys, _ := cni.ParseObject(plugin.JSON) // the list was parsed
		var adopted string
		var copies []json.RawMessage
		_, _ = cni.Get(keys, "clusterNetwork", &adopted), cni.Get(keys, "delegates", &copies) // a key of another shape refers to nothing
		if dir, name := filepath.Split(adopted); name == ours.Name() {
			keys["clusterNetwork"] = cni.Quote(dir + filepath.Base(strings.TrimSuffix(path, source.AsideSuffix)))
			p.warnf("Multus is pointed at %s. If its own settings name %s, change them before it next restarts.", filepath.Base(path), name)
		}
		if list != nil && len(copies) > 0 && conflist.Names(copies[0], metaconfig.Type) {
			copies[0] = list.JSON()
			keys["delegates"] = cni.Array(copies)
		}
		if entries[i] = keys.JSON(); filepath.Ext(multus.Path) != ".conflist" {
			return p.edit(multus.Path, keys)
		}
	}
	keys := maps.Clone(multus.List.Keys)
	keys["plugins"] = cni.Array(entries)
	return p.edit(multus.Path, keys)
}

// edit plans to give another program's config these keys.
func (p *plan) edit(path string, keys cni.Object) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	return p.write(path, indented(keys), info.Mode().Perm())
}
