package source

import (
	"encoding/json"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/sys/atomicfile"
)

// A mesh keeps its plugin in the first file. When ours comes first, it adds itself there and leaves its
// old entry in the source. When it is removed, it takes only the new entry out. Without Sluice there
// would have been one entry, and now none. So we note who has added themselves to our file.

// AddedFile is the name of those notes in the config folder.
const AddedFile = "sluice-added.v1"

// Departed tells which plugins are only left over in the files behind ours. Its zero value knows of none.
type Departed struct {
	ids []string
	// IsInstalled, if set, finds the leftover of an Istio that came and went before anything looked.
	IsInstalled func(pluginType string) bool
}

func (d Departed) has(p Plugin) bool {
	return !p.main && (slices.Contains(d.ids, p.id) || p.Type == "istio-cni" && d.IsInstalled != nil && !d.IsInstalled(p.Type))
}

// Except returns the same notes without the plugins that are still in a file.
func (d Departed) Except(f File) Departed {
	d.ids = slices.DeleteFunc(slices.Clone(d.ids), f.has)
	return d
}

func (f File) has(id string) bool {
	return slices.ContainsFunc(f.Plugins, func(p Plugin) bool { return p.id == id })
}

// byHand has the reference plugins, which no program looks after. A person may move one from file to file.
var byHand = []string{"bandwidth", "firewall", "portmap", "sbr", "tuning", "vrf"}

// Departed reads the notes.
func (s Stack) Departed() (d Departed) {
	data, _ := readFile(filepath.Join(s.Dir, AddedFile))
	_ = json.Unmarshal(data, &d.ids) // with no notes, every plugin runs
	return d
}

// Note brings the notes up to date, and returns them. It writes only when a plugin has come or gone.
func (s Stack) Note() Departed {
	d := s.Departed()
	ids := slices.DeleteFunc(slices.Clone(d.ids), func(id string) bool {
		return s.Source.Path != "" && !s.Source.has(id) && !slices.ContainsFunc(s.Layers, func(f File) bool { return f.has(id) })
	})
	for _, f := range s.Layers {
		before, after := f.Additions()
		for _, p := range slices.Concat(before, after) {
			if f.Ours() && f.Plugins[f.entry].follows && !slices.Contains(byHand, p.Type) && !slices.Contains(ids, p.id) {
				ids = append(ids, p.id)
			}
		}
	}
	// Where the folder cannot be written, no mesh comes or goes either.
	switch path := filepath.Join(s.Dir, AddedFile); {
	case slices.Equal(ids, d.ids):
	case len(ids) == 0:
		_ = atomicfile.Remove(path)
	default:
		data, _ := json.Marshal(ids) // strings always encode
		_ = atomicfile.Write(path, append(data, '\n'), 0o644)
	}
	return Departed{ids: ids}
}

// SameJSON ignores the order of keys and the spelling of numbers, which other programs change when they rewrite a file.
func SameJSON(a, b []byte) bool {
	var x, y any
	return json.Unmarshal(a, &x) == nil && json.Unmarshal(b, &y) == nil && reflect.DeepEqual(x, y)
}
