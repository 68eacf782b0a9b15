package status

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/install"
	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
	"github.com/sluice-cni/sluice/pkg/internal/meta/source"
)

const reinstall = `run "sluicectl install"`

// checkConfig returns the config that runs Sluice, if there is one that can be read. It has the plugins that a new pod gets.
func (s *Status) checkConfig(o Options) *conflist.List {
	folder, err := conflist.Read(o.ConfDir)
	if err != nil {
		s.addf("config", Failed, "%s", explain(err))
		return nil
	}
	file := folder.Sluice()
	if file == nil {
		s.addf("config", Failed, "%s", whyAbsent(folder))
		return nil
	}
	if s.Config = file.Path; file.Err != nil {
		s.addf("config", Failed, "%s", explain(file.Err))
		return nil
	}
	list := file.List
	s.Network = list.Name
	warnings, err := list.Review()
	if err != nil {
		s.addf("config", Failed, "%s: %v", file.Path, err)
	} else if through, err := inForce(folder, file); err != nil {
		s.addf("config", Failed, "%s", explain(err))
	} else {
		s.addf("config", OK, "%s is in force%s, for the network %q", file.Path, through, list.Name)
	}
	for _, warning := range warnings.Few() {
		s.addf("keys", Warning, "%s", warning)
	}
	if list.Marker != nil && list.Marker.Source != "" {
		return s.checkSource(folder, list, o)
	}
	return list
}

func whyAbsent(folder *conflist.Folder) string {
	picked := folder.Picked()
	switch i := slices.IndexFunc(folder.CiliumRenamed, conflist.LooksOurs); {
	case i >= 0:
		return fmt.Sprintf("Cilium, in exclusive mode, has renamed our config to %s: %s, then install with --force", folder.CiliumRenamed[i], install.CiliumAdvice)
	case picked == nil:
		return fmt.Sprintf("not installed, and %s holds no network config: %s, or name the runtime's folder with --conf-dir; to look at a cluster's nodes, pass --cluster", folder.Dir, reinstall)
	case picked.Err != nil:
		return explain(picked.Err)
	}
	return fmt.Sprintf("not installed; the runtime uses %s: %s", picked.Path, reinstall)
}

// inForce returns an error unless new pods go through file, and otherwise by what way they do.
func inForce(folder *conflist.Folder, file *conflist.File) (through string, err error) {
	config, err := file.List.Wrapper()
	if err != nil {
		return "", err
	}
	if config != nil {
		if err := config.CheckCapabilities(); err != nil {
			return "", fmt.Errorf("%s: %w", file.Path, err)
		}
	}
	switch picked := folder.Picked(); {
	case picked == file && file.Ours && folder.Multus() != nil:
		return "", fmt.Errorf("%s sorts before Multus (%s), which so does not run: %s", file.Path, folder.Multus().Name(), reinstall)
	case picked == file:
		return "", nil
	case picked.Err != nil:
		return "", fmt.Errorf("a config that sorts before %s is unusable: %w", file.Name(), picked.Err)
	case !picked.List.IsMultus():
		return "", fmt.Errorf("%s is not in force, because %s sorts before it: %s to wrap that one", file.Path, picked.Name(), reinstall)
	case !picked.List.Adopts(file.List):
		return "", fmt.Errorf("%s is not in force, because Multus (%s) has another default network: restart Multus's pod on this node", file.Path, picked.Name())
	case picked.List.HoldsOtherCopy(file.List.Entry(metaconfig.Type)):
		return "", fmt.Errorf("%s is not in force, because Multus (%s) still has an earlier copy of it: restart Multus's pod on this node", file.Path, picked.Name())
	}
	return " under Multus", nil
}

// checkSource returns the list with the plugins that a new pod gets.
func (s *Status) checkSource(folder *conflist.Folder, list *conflist.List, o Options) *conflist.List {
	config, _ := list.Wrapper() // checkConfig has reported any error
	follows := config != nil && config.Follow == metaconfig.FollowSource
	name, wrapped := list.Marker.Source, folder.Wrapped()
	changed := wrapped != nil && wrapped.Err == nil && !wrapped.IsCopy() && (wrapped.Name() != name || wrapped.List.Digest() != list.Marker.SHA256)
	switch {
	case list.Marker.V > conflist.MarkerVersion:
		s.addf("source", Warning, "not checked, because a newer Sluice wrote the config: upgrade sluicectl")
		return list
	case wrapped == nil:
		s.addf("source", Failed, `%s is gone: install a network, or run "sluicectl uninstall"`, name)
		return list
	case wrapped.Err != nil:
		s.addf("source", Failed, "%s", explain(wrapped.Err))
		return list
	case changed && !follows:
		s.addf("source", Failed, "the network has changed since %s was wrapped, and new pods get the old one: %s", name, reinstall)
	case changed && wrapped.List.Name != list.Name:
		s.addf("source", Warning, "new pods get the network %q of %s, which the runtime still knows as %q: %s", wrapped.List.Name, wrapped.Name(), list.Name, reinstall)
	case folder.PodmanOwns(wrapped.List) && !wrapped.Aside:
		s.addf("source", Warning, "podman warns that %s is a duplicate: %s to set it aside", name, reinstall)
	default:
		s.addf("source", OK, "new pods get %s as it is now", wrapped.Name())
	}
	if !follows {
		return list
	}
	now := *list
	if changed {
		now.Keys, now.Version = wrapped.List.Keys, wrapped.List.Version
	}
	left := folder.Departed(func(plugin string) bool { return install.FindPlugin(o.BinDir, plugin) != "" })
	all, _ := folder.Delegates(source.Departed{}) // the source has been read
	run, _ := folder.Delegates(left)
	for _, p := range all {
		if !(&conflist.List{Plugins: run}).Has(p.Type) {
			s.addf("source", OK, "%s is left out, since it has removed itself from %s; to run it again, add it there", p.Type, filepath.Base(list.Path))
		}
	}
	now.Plugins = slices.Clone(list.Plugins)
	for i, p := range now.Plugins {
		if keys, err := cni.ParseObject(p.JSON); p.Type == metaconfig.Type && err == nil {
			keys["delegates"] = cni.Array((&conflist.List{Plugins: run}).Entries())
			now.Plugins[i].JSON = keys.JSON()
		}
	}
	return &now
}

func explain(err error) string {
	if errors.Is(err, fs.ErrPermission) {
		return err.Error() + ": run status as root"
	}
	return err.Error()
}
