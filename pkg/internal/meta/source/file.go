package source

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
)

// A config is ours if it has both the key and such a name. With only the key, it is another program's copy of ours.
const (
	MarkerKey  = "sluiceInstall" // a key of the list, which no plugin is sent
	NameSuffix = "-sluice.conflist"
)

// AsideSuffix is what install appends to the name of a source of podman's while it is wrapped.
const AsideSuffix = ".wrapped"

// OnlyInlinedKey is the key that keeps libcni from appending the files <network name>/*.conf to a list's plugins.
const OnlyInlinedKey = "loadOnlyInlinedPlugins"

// A Plugin is one entry of a list.
type Plugin struct {
	Type string
	JSON json.RawMessage // as it was written

	id      string // the same for two entries of which one program would replace the other
	follows bool   // it has the key that only install writes
	main    bool   // it is the first of its network
}

// A File is a network config. A single plugin's is a list of one.
type File struct {
	Path    string
	Name    string     // of the network
	Keys    cni.Object // the list's own, less "plugins"
	Plugins []Plugin
	Single  bool

	entry int // the index of the sluice entry that install wrote, or -1
}

// Load reads a config.
func Load(path string) (File, error) {
	data, err := readFile(path)
	if err != nil {
		return File{}, err
	}
	f, err := parse(data, filepath.Ext(strings.TrimSuffix(path, AsideSuffix)) != ".conflist")
	if f.Path = path; err != nil {
		return File{}, fmt.Errorf("%s: %w", path, err)
	}
	return f, nil
}

// readFile neither waits for a pipe nor reads a device for ever.
func readFile(path string) ([]byte, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	return io.ReadAll(io.LimitReader(f, 2*cni.MaxConfigBytes))
}

func parse(data []byte, single bool) (f File, err error) {
	if f.Keys, err = cni.ParseObject(data); err != nil {
		return f, err
	}
	entries := []json.RawMessage{data}
	if f.Single = single; single {
		maps.DeleteFunc(f.Keys, func(key string, _ json.RawMessage) bool { return key != "name" && key != "cniVersion" })
		f.Keys[OnlyInlinedKey] = json.RawMessage("true")
	} else {
		entries = nil
		err = cni.Get(f.Keys, "plugins", &entries)
		delete(f.Keys, "plugins")
	}
	if err = cmp.Or(err, cni.Get(f.Keys, "name", &f.Name)); err != nil {
		return f, err
	}
	f.Plugins, err = parsePlugins(entries)
	f.entry = slices.IndexFunc(f.Plugins, func(p Plugin) bool { return p.Type == metaconfig.Type && (p.follows || f.Keys.Has(MarkerKey)) })
	return f, err
}

func parsePlugins(entries []json.RawMessage) ([]Plugin, error) {
	plugins := make([]Plugin, len(entries))
	for i, entry := range entries {
		var keys struct {
			Type         string
			Name, Follow json.RawMessage
		}
		if json.Unmarshal(entry, &keys) != nil || keys.Type == "" {
			return nil, errors.New(`one of its plugins has no "type"`)
		}
		plugins[i] = Plugin{Type: keys.Type, JSON: entry, id: strings.TrimSpace(keys.Type + " " + strings.Trim(string(keys.Name), `"`)), follows: keys.Follow != nil}
	}
	return plugins, nil
}

// Ours reports whether install wrote the file.
func (f File) Ours() bool { return strings.HasSuffix(f.Path, NameSuffix) && f.Keys.Has(MarkerKey) }

// Additions returns the plugins that others have put before and after our entry.
func (f File) Additions() (before, after []Plugin) {
	if f.entry < 0 || len(f.Plugins) == 0 {
		return nil, nil
	}
	var marker struct{ Outside uint8 } // so many of the first are install's own
	_ = cni.Get(f.Keys, MarkerKey, &marker)
	return f.Plugins[min(int(marker.Outside), f.entry):f.entry], f.Plugins[f.entry+1:]
}

// IsMultus reports whether a plugin's type is that of Multus.
func IsMultus(pluginType string) bool { return pluginType == "multus" || pluginType == "multus-shim" }

// multus reports whether the file runs Multus, and returns the copy that the thin plugin keeps of its default network.
func (f File) multus() (copied File, is bool) {
	i := slices.IndexFunc(f.Plugins, func(p Plugin) bool { return IsMultus(p.Type) })
	var thin struct{ Delegates []json.RawMessage }
	if i >= 0 && json.Unmarshal(f.Plugins[i].JSON, &thin) == nil && len(thin.Delegates) > 0 {
		if copied, err := parse(thin.Delegates[0], false); err == nil {
			return copied, true
		}
	}
	return File{entry: -1}, i >= 0
}

// flag reads a key that libcni takes as true or as "true".
func (f File) flag(key string) bool {
	return strings.EqualFold(strings.Trim(string(f.Keys[key]), `"`), "true")
}

// dropIns returns the plugins that recent runtimes append to the list.
func (f File) dropIns() ([]Plugin, error) {
	if f.flag(OnlyInlinedKey) {
		return nil, nil
	}
	dir := filepath.Join(filepath.Dir(f.Path), f.Name)
	entries, _ := os.ReadDir(dir) // most networks have no such folder
	var plugins []Plugin
	for _, entry := range entries {
		if !entry.IsDir() && filepath.Ext(entry.Name()) == ".conf" {
			dropIn, err := Load(filepath.Join(dir, entry.Name()))
			if err != nil {
				return nil, err
			}
			plugins = append(plugins, dropIn.Plugins...)
		}
	}
	return plugins, nil
}

// unwrapped replaces each sluice entry with the delegates that it lists.
func unwrapped(plugins []Plugin) (flat []Plugin) {
	for _, p := range plugins {
		if p.Type != metaconfig.Type {
			flat = append(flat, p)
			continue
		}
		var entry struct{ Delegates []json.RawMessage }
		_ = json.Unmarshal(p.JSON, &entry) // one that is wrong stands for no plugin, which its caller refuses
		delegates, _ := parsePlugins(entry.Delegates)
		flat = append(flat, delegates...)
	}
	return flat
}

// Entries returns the JSON of each plugin.
func Entries(plugins []Plugin) []json.RawMessage {
	entries := make([]json.RawMessage, len(plugins))
	for i, p := range plugins {
		entries[i] = p.JSON
	}
	return entries
}
