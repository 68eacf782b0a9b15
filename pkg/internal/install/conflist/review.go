package conflist

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/utils"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/cni/configkey"
	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
	"github.com/sluice-cni/sluice/pkg/internal/meta/source"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
)

// Review looks for typing mistakes in the parts of a config that are Sluice's. It
// finds all that our plugins would, and those that never reach a plugin: a key that
// is there twice, one on the list itself, and a misspelt capability.
func (l *List) Review() (configkey.Warnings, error) {
	var w configkey.Warnings
	if err := CheckName(l.Name); err != nil {
		return nil, err
	}
	for _, p := range slices.Concat(l.Plugins, l.WrittenChain()) {
		ours, match := ourTypes.Find(p.Type, cni.Quote(p.Type))
		if match != configkey.Same {
			continue
		}
		if p.Type != ours.Name {
			return nil, cni.BadKey("type", "is %+.40q, which names no plugin: write %q", p.Type, ours.Name)
		}
		if err := configkey.CheckRepeats(p.JSON); err != nil {
			return nil, err
		}
		reviewCapabilities(p, &w)
	}
	corrected := List{Plugins: slices.Clone(l.Plugins)}
	for i, p := range l.Plugins {
		if p.Type != metaconfig.Type {
			continue
		}
		keys, _ := cni.ParseObject(p.JSON) // the list was parsed
		keys, warnings, err := metaconfig.Correct(keys)
		if err != nil {
			return nil, err
		}
		if _, err := metaconfig.FromObject(keys); err != nil {
			return nil, warnings.Explain(err)
		}
		w, corrected.Plugins[i].JSON = append(w, warnings...), keys.JSON()
	}
	for _, p := range corrected.WrittenChain() {
		if p.Type != ovsconfig.Type {
			continue
		}
		config, err := ovsconfig.Parse(p.JSON)
		if err != nil {
			return nil, w.Explain(err)
		}
		w = append(w, config.Warnings()...)
	}
	if err := l.reviewOwnKeys(&w); err != nil {
		return nil, err
	}
	slices.Sort(w)
	return slices.Compact(w), nil
}

// CheckName returns an error for a name that runtimes accept in a file, yet add no pod under.
func CheckName(network string) error {
	if utils.ValidateNetworkName(network) != nil {
		return fmt.Errorf("the network's name is %q, to which runtimes add no pod: use letters, digits, '_', '.' and '-'", network)
	}
	return nil
}

var (
	ourTypes = configkey.Schema{{Name: metaconfig.Type}, {Name: ovsconfig.Type}}
	listKeys = []string{"cniVersion", "cniVersions", "name", "disableCheck", "disableGC", source.OnlyInlinedKey, source.MarkerKey}
	// Those that our plugins, and the companions of sluice-ovs, act on.
	capabilities = configkey.Schema{{Name: "cgroupPath"}, {Name: "portMappings"}, {Name: "bandwidth"}, {Name: "ips"}, {Name: "mac"}}
)

func reviewCapabilities(p Plugin, w *configkey.Warnings) {
	for name := range p.Capabilities {
		if key, match := capabilities.Find(name, []byte("true")); match == configkey.Same && key.Name != name {
			w.Addf("capabilities."+name, "is not one that runtimes send: write %q", key.Name)
		}
	}
}

// reviewOwnKeys looks at the list's own keys, of which plugins get only the name and the version.
func (l *List) reviewOwnKeys(w *configkey.Warnings) error {
	runsOVS := (&List{Plugins: l.WrittenChain()}).Has(ovsconfig.Type)
	copied := l.Marker != nil && l.Marker.Source != ""
	for _, name := range slices.Sorted(maps.Keys(l.Keys)) {
		ovsKey, ovsMatch := configkey.OVS.Find(name, l.Keys[name])
		_, metaMatch := metaconfig.Settings.Find(name, l.Keys[name])
		switch {
		case slices.Contains(listKeys, name) || !l.Keys.Has(name):
		case runsOVS && (ovsKey.Isolates || strings.EqualFold(name, "namespaces")):
			return cni.BadKey(name, "is on the list, where no plugin sees it, so it isolates nothing: move it into the %s entry", ovsconfig.Type)
		case runsOVS && ovsMatch == configkey.Same, ovsKey.Isolates:
			w.Addf(name, "is on the list, where no plugin sees it: move it into a %s entry", ovsconfig.Type)
		case metaMatch == configkey.Same:
			w.Addf(name, "is on the list, where no plugin sees it: move it into the %s entry", metaconfig.Type)
		case !copied: // or else it is the wrapped network's business
			w.Ignored(name)
		}
	}
	return nil
}
