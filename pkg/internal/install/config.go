package install

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
	"github.com/sluice-cni/sluice/pkg/internal/meta/source"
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

// configure plans the plugins, and then our config: the keys and mode of list around a
// sluice entry that runs chain. The plugins that others have added beside that entry stay.
func (p *plan) configure(list conflist.List, chain []conflist.Plugin, marker conflist.Marker) error {
	if err := p.checkCilium(); err != nil {
		return err
	}
	p.Network, p.Config = list.Name, filepath.Join(p.ConfDir, p.configName())
	entry, err := p.entry(chain[marker.Outside:])
	if err != nil {
		return fmt.Errorf("%w: %w", ErrBadSettings, err)
	}
	list.Plugins, list.Marker = []conflist.Plugin{{Type: metaconfig.Type, JSON: entry}}, &marker
	if err := p.review(&list); err != nil {
		return fmt.Errorf("%s: %w", cmp.Or(list.Path, p.Config), err)
	}
	if err := p.checkRuntime(chain[0].Type); err != nil {
		return err
	}
	marker.V = conflist.MarkerVersion
	keys := maps.Clone(list.Keys)
	keys[source.MarkerKey], _ = json.Marshal(marker) // it holds only strings and numbers
	before, after := p.folder.Stack().Layers[0].Additions()
	outside := (&conflist.List{Plugins: chain[:marker.Outside]}).Entries()
	keys["plugins"] = cni.Array(slices.Concat(outside, source.Entries(before), []json.RawMessage{entry}, source.Entries(after)))
	text := indented(keys)
	if len(text) > cni.MaxConfigBytes {
		return fmt.Errorf("%w: the config would be larger than %d MiB, which plugins refuse: shorten its lists", ErrBadSettings, cni.MaxConfigBytes>>20)
	}

	if err := p.copyPlugins(); err != nil {
		return err
	}
	if p.folder.Ours() == nil {
		p.remove(filepath.Join(p.ConfDir, source.AddedFile)) // those plugins are not in the new file, and have not left it
	}
	if err := cmp.Or(p.write(p.Config, text, list.Mode), p.repointMultus(p.Config, nil)); err != nil {
		return err
	}
	p.removeConfigs(p.Config)
	p.copyNRIPlugin()

	for _, plugin := range chain {
		if plugin.Type != ovsconfig.Type && !p.hasPlugin(plugin.Type) {
			p.warnf("The plugin %q is not in %s. If the runtime keeps its plugins elsewhere, it may not find ours: %s.", plugin.Type, p.BinDir, p.binDirAdvice("that folder"))
		}
	}
	if multus := p.folder.Multus(); multus != nil && (!multus.List.Adopts(&conflist.List{Path: p.Config, Name: list.Name}) || multus.List.HoldsOtherCopy(entry)) {
		p.warnf("Multus (%s) stays first. Restart its pod on this node, so that it adopts %s as its default network; if Multus is gone, remove that file.", multus.Name(), p.Config)
	}
	return nil
}

// indented returns a list as people would write it.
func indented(keys cni.Object) []byte {
	var text bytes.Buffer
	_ = json.Indent(&text, ordered(keys, "cniVersion", "cniVersions", "name", source.MarkerKey), "", "  ") // all of it was parsed as JSON
	return append(text.Bytes(), '\n')
}

// review refuses a config that no plugin would take, or that has a mistake which
// would cost pods their isolation.
func (p *plan) review(list *conflist.List) error {
	warnings, err := list.Review()
	p.warnOfKeys(warnings)
	return err
}

// configName returns a name that sorts before every network's config, yet
// after Multus's, which must stay first and adopts the next.
func (p *plan) configName() string {
	const usual = "00" + source.NameSuffix
	next, multus := p.folder.Source(), p.folder.Multus()
	switch {
	case next != nil && (next.Name() <= usual || multus != nil && multus.Name() > usual):
		// A hyphen sorts before the dot of the extension.
		return strings.TrimSuffix(next.Name(), filepath.Ext(next.Name())) + source.NameSuffix
	case multus != nil && multus.Name() > usual:
		return "z" + source.NameSuffix
	}
	return usual
}

// removeConfigs plans to remove every config that install wrote, except keep.
// First it puts back what they replaced, unless keep still wraps that.
func (p *plan) removeConfigs(keep string) {
	p.putBack(p.Source)
	for _, file := range p.folder.Files {
		if file.Ours && file.Path != keep {
			p.remove(file.Path)
		}
	}
	if keep == "" {
		p.remove(filepath.Join(p.ConfDir, source.AddedFile))
	}
	for _, path := range p.folder.CiliumRenamed {
		if conflist.LooksOurs(path) {
			p.remove(path)
		}
	}
}
