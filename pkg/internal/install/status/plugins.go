package status

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/install"
	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
)

func (s *Status) checkPlugins(list *conflist.List, o Options) {
	var names, missing, stale []string
	for _, plugin := range slices.Concat(list.Plugins, list.Chain()) {
		var keys struct{ IPAM struct{ Type string } }
		_ = json.Unmarshal(plugin.JSON, &keys) // an ipam of another shape names no plugin
		for _, name := range []string{plugin.Type, keys.IPAM.Type} {
			if name != "" && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	advice := "install the network's plugins, or list all of the runtime's folders in --bin-dir, joined by ':'"
	for _, name := range names {
		path, ours := install.FindPlugin(o.BinDir, name), slices.Contains(install.Plugins(), name)
		switch {
		case path == "":
			if missing = append(missing, name); ours {
				advice = reinstall + ", or name the runtime's folder with --bin-dir"
			}
		case ours && differ(path, filepath.Join(o.SourceDir, name)):
			stale = append(stale, name)
		}
	}
	switch {
	case len(missing) > 0:
		s.addf("plugins", Failed, "%s lacks %s: %s", o.BinDir, strings.Join(missing, ", "), advice)
	case len(stale) > 0:
		s.addf("plugins", Warning, "%s has another build of %s than %s: %s to change to that one", o.BinDir, strings.Join(stale, ", "), o.SourceDir, reinstall)
	default:
		s.addf("plugins", OK, "%s has %s", o.BinDir, strings.Join(names, ", "))
	}
}

// differ reports whether two files can both be read, and are not the same.
func differ(a, b string) bool {
	first, errA := os.ReadFile(a)
	second, errB := os.ReadFile(b)
	return errA == nil && errB == nil && !bytes.Equal(first, second)
}
