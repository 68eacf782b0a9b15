// Package conflist reads a folder of CNI configs the way container runtimes do.
package conflist

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/containernetworking/cni/libcni"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/meta/source"
)

// A List is a network and its chain of plugins. A single plugin's config is a
// list of one. It is safe for concurrent reads.
type List struct {
	Path    string
	Mode    fs.FileMode // the permissions that all of its files grant
	Name    string
	Version string     // the specification version that a recent runtime picks
	Keys    cni.Object // the list's own keys as they were written, less "plugins"
	Plugins []Plugin
	DropIns []string // the files <Name>/*.conf that the last of Plugins came from
	Marker  *Marker  // nil unless the file was written by install, or is a copy of one that was
}

// A Plugin is one entry of a chain.
type Plugin struct {
	Type         string
	Capabilities map[string]bool
	JSON         json.RawMessage // as it was written
}

// Load reads a config. If it is one that no runtime could use, the error is a [*DamagedError].
func Load(path string) (*List, error) { return loadFrom(path, path) }

// loadFrom reads the config of that path from file.
func loadFrom(path, file string) (*List, error) {
	data, mode, err := readJSON(file)
	if err != nil {
		return nil, err
	}
	l := &List{Path: path, Mode: mode}
	if filepath.Ext(path) == ".conflist" {
		err = l.parseList(data)
	} else {
		err = l.parseSingle(data)
	}
	if err != nil {
		return nil, damaged(file, err)
	}
	return l, nil
}

func (l *List) parseList(data []byte) error {
	parsed, err := libcni.NetworkConfFromBytes(data)
	if err != nil {
		return err
	}
	l.Name, l.Version = parsed.Name, parsed.CNIVersion
	if l.Keys, err = cni.ParseObject(data); err != nil {
		return err
	}
	// libcni's copies of the entries have their keys sorted and their numbers rounded.
	var entries []json.RawMessage
	if err := cni.Get(l.Keys, "plugins", &entries); err != nil {
		return err
	}
	delete(l.Keys, "plugins")
	for i, p := range parsed.Plugins {
		l.Plugins = append(l.Plugins, Plugin{p.Network.Type, p.Network.Capabilities, entries[i]})
	}
	if !parsed.LoadOnlyInlinedPlugins {
		if err := l.addDropIns(); err != nil {
			return err
		}
	}
	if len(l.Plugins) == 0 {
		return errNoPlugins
	}
	return cni.Get(l.Keys, source.MarkerKey, &l.Marker)
}

func (l *List) addDropIns() error {
	files, err := libcni.ConfFiles(filepath.Join(filepath.Dir(l.Path), l.Name), []string{".conf"})
	if err != nil {
		return err
	}
	for _, file := range files {
		data, mode, err := readJSON(file)
		if err != nil {
			return err
		}
		p, err := libcni.NetworkPluginConfFromBytes(data)
		if err != nil {
			return damaged(file, err)
		}
		l.Plugins = append(l.Plugins, Plugin{p.Network.Type, p.Network.Capabilities, data})
		l.Mode &= mode
	}
	l.DropIns = files
	return nil
}

func (l *List) parseSingle(data []byte) error {
	p, err := libcni.NetworkPluginConfFromBytes(data)
	if err != nil {
		if keys, _ := cni.ParseObject(data); keys.Has("plugins") {
			return errListInSingle
		}
		return err
	}
	l.Name, l.Version = p.Network.Name, p.Network.CNIVersion
	l.Plugins = []Plugin{{p.Network.Type, p.Network.Capabilities, data}}
	// Runtimes append no drop-ins to a single plugin, so its list must not get any.
	l.Keys = cni.Object{"name": cni.Quote(l.Name), "cniVersion": cni.Quote(l.Version), source.OnlyInlinedKey: json.RawMessage("true")}
	return nil
}

// readJSON returns a file that holds one JSON object, and its permissions.
func readJSON(path string) ([]byte, fs.FileMode, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, 0, err
	}
	if !info.Mode().IsRegular() || info.Size() > cni.MaxConfigBytes {
		return nil, 0, damaged(path, fmt.Errorf("it is not a plain file of at most %d MiB", cni.MaxConfigBytes>>20))
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, 0, err
	}
	// A file that runtimes cannot read must not be wrapped: after an uninstall, its
	// pods would have no config to be deleted by. So a byte-order mark is an error here.
	if line, err := CheckSyntax(data); err != nil {
		return nil, 0, &DamagedError{Path: path, Line: line, Err: err}
	}
	return data, info.Mode().Perm(), nil
}

// Versions returns the list's "cniVersion", which older runtimes use, and its "cniVersions".
func (l *List) Versions() (plain string, offered []string) {
	_, _ = cni.Get(l.Keys, "cniVersion", &plain), cni.Get(l.Keys, "cniVersions", &offered) // libcni has checked both
	return plain, offered
}

// Digest identifies what the list says, whatever its white space.
func (l *List) Digest() string {
	keys := maps.Clone(l.Keys)
	keys["plugins"] = cni.Array(l.Entries())
	compact, _ := json.Marshal(keys) // all of it was parsed as JSON
	sum := sha256.Sum256(compact)
	return hex.EncodeToString(sum[:])
}

// Entries returns the JSON of each plugin.
func (l *List) Entries() []json.RawMessage {
	entries := make([]json.RawMessage, len(l.Plugins))
	for i, p := range l.Plugins {
		entries[i] = p.JSON
	}
	return entries
}

// Has reports whether the chain has a plugin of one of the types.
func (l *List) Has(types ...string) bool {
	return slices.ContainsFunc(l.Plugins, func(p Plugin) bool { return slices.Contains(types, p.Type) })
}
