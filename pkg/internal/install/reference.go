package install

import (
	"debug/buildinfo"
	"path/filepath"
	"runtime/debug"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
)

// referencePlugins are those of the CNI project that the OVS network goes with. The agent's image has them beside ours.
var referencePlugins = []string{"loopback", "portmap", "bandwidth"}

// isOurBuild tells the image's copy from one that the node's owner has installed, by the build tag that "make image" gives it.
func isOurBuild(path string) bool {
	info, err := buildinfo.ReadFile(path)
	return err == nil && slices.Contains(info.Settings, debug.BuildSetting{Key: "-tags", Value: "sluice"})
}

// copyReferencePlugins plans to give the node those that it lacks, and to upgrade those that it has from us.
func (p *plan) copyReferencePlugins() error {
	for _, name := range referencePlugins {
		from, to := filepath.Join(p.SourceDir, name), filepath.Join(p.binDir(), name)
		if !isOurBuild(from) || p.hasPlugin(name) && !isOurBuild(to) {
			continue
		}
		if err := p.copyPlugin(name); err != nil {
			return err
		}
	}
	return nil
}

// removeReferencePlugins plans to remove ours, unless there is another network, which may have come to rely on them.
func (p *plan) removeReferencePlugins() {
	if slices.ContainsFunc(p.folder.Files, func(f conflist.File) bool { return !f.Ours }) {
		return
	}
	for _, name := range referencePlugins {
		if path := filepath.Join(p.binDir(), name); isOurBuild(path) {
			p.remove(path)
		}
	}
}
