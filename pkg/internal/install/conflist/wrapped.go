package conflist

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/meta/source"
)

// Stack returns the folder as it is once our config is in force. So the first layer is ours, or empty if there is none yet.
func (f *Folder) Stack() source.Stack {
	s, _ := source.Read(f.Dir, "") // [Folder.Wrapped] has the error
	var own source.File
	if ours := f.Ours(); ours != nil {
		own, _ = source.Load(ours.Path) // one that is damaged has nothing to keep
	}
	s.Layers = append([]source.File{own}, slices.DeleteFunc(s.Layers, func(l source.File) bool { return l.Path == "" || l.Ours() })...)
	return s
}

// Wrapped returns the file that has the network's own plugins, or nil. Copies of our config may sort before it.
func (f *Folder) Wrapped() *File {
	path := strings.TrimSuffix(f.Stack().Network().Path, source.AsideSuffix)
	if found := f.first(func(c File) bool { return c.Path == path }); found != nil {
		return found
	}
	return f.Source()
}

// Departed returns the plugins that have left our config, and so are only left over in other files.
func (f *Folder) Departed(isInstalled func(plugin string) bool) (d source.Departed) {
	if s := f.Stack(); s.Layers[0].Path != "" {
		d = s.Departed().Except(s.Layers[0])
		d.IsInstalled = isInstalled
	}
	return d
}

// Delegates returns the plugins that our entry stands for while it wraps the folder's network.
func (f *Folder) Delegates(left source.Departed) ([]Plugin, error) {
	s := f.Stack()
	base, err := s.Base(true)
	return PluginsOf(source.Entries(s.Delegates(base, left))), err
}

// PluginsOf reads some entries. It returns nil unless they can all be read.
func PluginsOf(entries []json.RawMessage) (plugins []Plugin) {
	for _, data := range entries {
		var p struct {
			Type         string
			Capabilities map[string]bool
		}
		if json.Unmarshal(data, &p) != nil {
			return nil
		}
		plugins = append(plugins, Plugin{p.Type, p.Capabilities, data})
	}
	return plugins
}
