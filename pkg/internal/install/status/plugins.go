package status

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/install"
	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
)

// checkPlugins looks at what stands between the config and a pod: the programs, and the runtime.
func (s *Status) checkPlugins(list *conflist.List, o Options) {
	s.checkPrograms(context.Background(), list, o) // each has its own time limit
	s.checkRuntime(list, o)
}

func (s *Status) checkPrograms(ctx context.Context, list *conflist.List, o Options) {
	names := conflist.Programs(slices.Concat(list.Plugins, list.WrittenChain()))
	advice := "install the network's plugins, or list all of the runtime's folders in --bin-dir, joined by ':'; if the network is left over, remove its config and install again"
	remedy := "upgrade the plugin, or lower the config's cniVersion and cniVersions"
	if list.Marker != nil {
		remedy = "upgrade the plugin, or " + reinstall + " to choose a version that it speaks"
	}
	plain, _ := list.Versions()
	var missing, stale []string
	before := len(s.Checks)
	for _, name := range names {
		a, ours := install.Ask(ctx, o.BinDir, name), slices.Contains(install.Plugins(), name)
		switch {
		case a.Path == "":
			if missing = append(missing, name); ours {
				advice = reinstall + ", or name the runtime's folder with --bin-dir"
			}
		case a.Broken():
			s.addf("plugins", Failed, "%v; install that plugin again", a.Err)
		case a.Lacks(list.Version):
			s.addf("plugins", Failed, "%s, which the config asks for: %s", a.Mismatch(list.Version), remedy)
		case plain != "" && a.Lacks(plain):
			s.addf("plugins", Warning, "%s, which containerd before 2.0 and CRI-O before 1.31 would use: with one of those, change cniVersion", a.Mismatch(plain))
		case a.Err != nil:
			s.addf("plugins", Warning, "%s; its versions are not checked", explain(a.Err))
		case ours && differ(a.Path, filepath.Join(o.SourceDir, name)):
			stale = append(stale, name)
		}
	}
	switch {
	case len(missing) > 0:
		s.addf("plugins", Failed, "%s lacks %s: %s", o.BinDir, strings.Join(missing, ", "), advice)
	case len(stale) > 0:
		s.addf("plugins", Warning, "%s has another build of %s than %s: %s to change to that one", o.BinDir, strings.Join(stale, ", "), o.SourceDir, reinstall)
	case len(s.Checks) == before:
		s.addf("plugins", OK, "%s has %s", o.BinDir, strings.Join(names, ", "))
	}
}

// checkRuntime adds a check only if it finds a fault, or a config that it cannot read.
func (s *Status) checkRuntime(list *conflist.List, o Options) {
	folder, err := conflist.Read(o.ConfDir)
	ownPlugin := install.FindPlugin(o.BinDir, list.Plugins[0].Type)
	if err != nil || list.Marker == nil || ownPlugin == "" {
		return // another check has said so, or the config is not one more file
	}
	// This explains why ours is not in force. A Multus that has adopted it is clearly alive.
	if first := folder.Picked(); first != nil && first.Err == nil && !first.List.Adopts(list) && install.FindPlugin(o.BinDir, first.List.Plugins[0].Type) == "" {
		s.addf("runtime", Failed, "%s sorts first, but %s lacks its plugin %q, so containerd starts no pod: if it is left over, move it out of the folder",
			first.Path, o.BinDir, first.List.Plugins[0].Type)
	}
	source := ""
	if list.Marker.Source != "" {
		source = filepath.Join(o.ConfDir, list.Marker.Source)
	}
	switch use, err := install.CheckContainerd(folder, install.Options{ConfDir: o.ConfDir, BinDir: filepath.Dir(ownPlugin)}, list.Path, source); {
	case err != nil:
		s.addf("runtime", Failed, "%v", err)
	case use.Unread != nil:
		s.addf("runtime", Warning, "max_conf_num is not checked: %s", explain(use.Unread))
	}
}

// differ reports whether two files can both be read, and are not the same.
func differ(a, b string) bool {
	first, errA := os.ReadFile(a)
	second, errB := os.ReadFile(b)
	return errA == nil && errB == nil && !bytes.Equal(first, second)
}
