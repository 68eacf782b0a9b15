package status

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/install"
	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
)

const reinstall = `run "sluicectl install"`

// checkConfig returns the config that runs Sluice, if there is one that can be read.
func (s *Status) checkConfig(dir string) *conflist.List {
	folder, err := conflist.Read(dir)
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
		s.checkSource(folder, list)
	}
	return list
}

func whyAbsent(folder *conflist.Folder) string {
	picked := folder.Picked()
	switch i := slices.IndexFunc(folder.CiliumRenamed, conflist.LooksOurs); {
	case i >= 0:
		return fmt.Sprintf("Cilium, in exclusive mode, has renamed our config to %s: %s, then install with --force", folder.CiliumRenamed[i], install.CiliumAdvice)
	case picked == nil:
		return fmt.Sprintf("not installed, and %s holds no network config: %s, or name the runtime's folder with --conf-dir", folder.Dir, reinstall)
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

// checkSource fails for a stale copy, which may hold an expired token or an old subnet.
func (s *Status) checkSource(folder *conflist.Folder, list *conflist.List) {
	name, source := list.Marker.Source, folder.Source()
	switch {
	case list.Marker.V > conflist.MarkerVersion:
		s.addf("source", Warning, "not checked, because a newer Sluice wrote the config: upgrade sluicectl")
	case !slices.ContainsFunc(folder.Files, func(f conflist.File) bool { return f.Name() == name }) || source == nil:
		s.addf("source", Failed, `%s is gone, yet pods still get its network: %s to wrap its successor, or "sluicectl uninstall"`, name, reinstall)
	case source.Err != nil:
		s.addf("source", Failed, "%s", explain(source.Err))
	case source.Name() != name:
		s.addf("source", Failed, "%s has come before %s, which is the one wrapped: %s to wrap the new one", source.Name(), name, reinstall)
	case source.List.Digest() != list.Marker.SHA256:
		s.addf("source", Failed, "%s has changed since it was wrapped: %s to follow it", name, reinstall)
	case folder.PodmanOwns(source.List) && !source.Aside:
		s.addf("source", Warning, "podman warns that %s is a duplicate: %s to set it aside", name, reinstall)
	default:
		s.addf("source", OK, "%s is as it was when it was wrapped", name)
	}
}

func explain(err error) string {
	if errors.Is(err, fs.ErrPermission) {
		return err.Error() + ": run status as root"
	}
	return err.Error()
}
