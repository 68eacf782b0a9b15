package conflist

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/meta/source"
)

// PodmanDefaultNetwork is the network of a container that names none.
const PodmanDefaultNetwork = "podman"

// PodmanMayUse reports whether podman may attach containers to a network. It lists every .conflist in its folder.
func (f *Folder) PodmanMayUse(l *List) bool {
	return l.Name == PodmanDefaultNetwork || source.PodmanHasRun(f.Dir)
}

// PodmanOwns reports whether a config is the default network of a podman that has run, or one that it has made.
// Unlike a cluster's network, nothing writes such a file again.
func (f *Folder) PodmanOwns(l *List) bool {
	name := filepath.Base(l.Path)
	return source.PodmanHasRun(f.Dir) && (name == l.Name+".conflist" || l.Name == PodmanDefaultNetwork && filepath.Ext(name) == ".conflist")
}

// addAside adds the sources that are set aside, under their own names. A newer file of that name counts instead.
func (f *Folder) addAside(paths []string) {
	if f.Ours() == nil {
		f.Orphans = paths
		return
	}
	for _, path := range paths {
		file := File{Path: strings.TrimSuffix(path, source.AsideSuffix), Aside: true}
		at, replaced := slices.BinarySearchFunc(f.Files, file.Path, func(c File, path string) int { return strings.Compare(c.Path, path) })
		if !replaced {
			file.List, file.Err = loadFrom(file.Path, path)
			f.Files = slices.Insert(f.Files, at, file)
		}
	}
}
