package conflist

import (
	"encoding/json"
	"path/filepath"
	"slices"

	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
	"github.com/sluice-cni/sluice/pkg/internal/meta/source"
)

// IsMultus reports whether the list runs Multus.
func (l *List) IsMultus() bool {
	return slices.ContainsFunc(l.Plugins, func(p Plugin) bool { return source.IsMultus(p.Type) })
}

// Adopts reports whether this Multus config has inner, a config with a sluice
// entry, as its default network. Multus refers to that network by path or
// name, or holds a copy of it.
func (l *List) Adopts(inner *List) bool {
	return slices.ContainsFunc(l.Plugins, func(p Plugin) bool {
		var multus struct{ ClusterNetwork string }
		_ = json.Unmarshal(p.JSON, &multus) // a key of another shape refers to nothing
		ref := multus.ClusterNetwork
		return Names(p.JSON, metaconfig.Type) || ref == inner.Name || filepath.Base(ref) == filepath.Base(inner.Path)
	})
}

// HoldsOtherCopy reports whether this Multus config has a copy of a network
// whose sluice entry is not that one. Multus makes its copy when it starts.
func (l *List) HoldsOtherCopy(entry json.RawMessage) bool {
	return slices.ContainsFunc(l.Plugins, func(p Plugin) bool {
		var multus struct {
			Delegates []struct{ Plugins []json.RawMessage }
		}
		if json.Unmarshal(p.JSON, &multus) != nil || len(multus.Delegates) == 0 {
			return false
		}
		// The first is the default network.
		return slices.ContainsFunc(multus.Delegates[0].Plugins, func(copied json.RawMessage) bool {
			return Names(copied, metaconfig.Type) && !source.SameJSON(copied, entry)
		})
	})
}
