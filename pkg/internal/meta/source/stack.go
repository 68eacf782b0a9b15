package source

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A Stack is the files that together make a node's network.
type Stack struct {
	Dir string
	// Layers have our entry: our own config, and copies of it. The runtime runs the first. The one
	// that Multus keeps within its own config has no Path.
	Layers []File
	// Source has the network's own plugins. It has no Path if there is none.
	Source File
}

// Read goes through a folder as a runtime would, until it has found the source.
//
// name is for podman, which picks a network by its name and not by the order of the files. It is "" for any other runtime.
// With an error, which is about a file that may be the source, the Stack has the layers before that.
func Read(dir, name string) (Stack, error) {
	s := Stack{Dir: dir}
	paths, err := list(dir)
	for _, path := range paths {
		f, err := Load(path)
		switch copied, isMultus := f.multus(); {
		case err != nil && (name != "" || errors.Is(err, fs.ErrNotExist) || strings.HasSuffix(path, NameSuffix)):
		case err != nil:
			return s, err
		case isMultus:
			if copied.entry >= 0 && len(s.Layers) == 0 {
				s.Layers = append(s.Layers, copied)
			}
		case f.entry >= 0:
			// A copy was made of one network, and would go on running that whatever else came.
			if s.Layers = append(s.Layers, f); !f.Ours() {
				name = f.Name
			}
		case f.Ours(): // it has lost our entry, or is in a newer format
		case strings.HasSuffix(path, AsideSuffix) && !slices.ContainsFunc(s.Layers, File.Ours): // its config of ours has gone
		case name == "" || f.Name == name:
			s.Source = f
			return s, nil
		}
	}
	return s, err
}

// list returns the configs of a folder in the order in which runtimes try them, with those that are set aside.
func list(dir string) (paths []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		name := entry.Name()
		if !entry.IsDir() && (slices.Contains([]string{".conf", ".conflist", ".json"}, filepath.Ext(name)) || strings.HasSuffix(name, ".conflist"+AsideSuffix)) {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths, err
}

// Network returns the file whose name, versions and flags the plugins are to get. That is the source, or
// with none the last copy, which still lists the source's plugins. It has no Path if there is neither.
func (s Stack) Network() File {
	if s.Source.Path == "" {
		for _, f := range slices.Backward(s.Layers) {
			if f.Path != "" && !f.Ours() {
				return f
			}
		}
	}
	return s.Source
}

// Base returns the network's own plugins.
func (s Stack) Base(withDropIns bool) (plugins []Plugin, err error) {
	f := s.Network()
	if plugins = f.Plugins; s.Source.Path == "" && f.Path != "" {
		plugins = f.Plugins[f.entry : f.entry+1]
	} else if withDropIns {
		var dropIns []Plugin
		dropIns, err = f.dropIns()
		plugins = slices.Concat(plugins, dropIns)
	}
	return unwrapped(plugins), err
}

// Delegates returns the plugins that the first layer's entry stands for: those of base, and what the
// other layers add. It leaves out those that the runtime runs anyway, and those that have left.
func (s Stack) Delegates(base []Plugin, left Departed) []Plugin {
	chain := slices.Clone(base)
	if len(chain) > 0 {
		chain[0].main = true
	}
	for i, layer := range slices.Backward(s.Layers) {
		before, after := layer.Additions()
		for _, added := range slices.Concat(before, after) {
			chain = slices.DeleteFunc(chain, added.replaces)
		}
		if i > 0 {
			chain = slices.Concat(before, chain, after)
		}
	}
	return slices.DeleteFunc(chain, left.has)
}

// replaces reports whether a program that added p would have put it in the place of an earlier one. Only tuning is of use twice.
func (p Plugin) replaces(earlier Plugin) bool {
	return p.id == earlier.id && !earlier.main && (p.Type != "tuning" || SameJSON(p.JSON, earlier.JSON))
}

// Plain returns the plugins that a layer would have if Sluice had never come. Layer len(s.Layers) is the source.
func (s Stack) Plain(layer int, left Departed) []Plugin {
	base := s.Source.Plugins
	if s.Source.Path == "" {
		base, _ = s.Base(false) // only drop-ins can fail
	}
	return Stack{Layers: append([]File{{}}, s.Layers[layer:]...)}.Delegates(base, left)
}
