package install

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"

	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
)

// Wrap installs the plugins, and a config that sorts first and runs the node's
// network through the meta-plugin. It never edits that network's own config, though it renames podman's.
// Call it again whenever the folder changes. On an error our config stays as
// it was, so after [ErrNoSource] a caller that follows the source calls [Uninstall].
//
// If the config that is installed is the OVS network, Wrap keeps that network.
func Wrap(ctx context.Context, o Options) (Result, error) {
	return run(ctx, o, func(p *plan) error {
		installed, err := p.installed()
		if err != nil {
			return err
		}
		if installed != nil && installed.Marker.Source == "" {
			return p.configureOVS(ctx, *installed, installed.WrittenChain())
		}
		source := p.folder.Source()
		switch {
		case source == nil && p.folder.Multus() != nil:
			return fmt.Errorf("%w in %s, only Multus, which is never wrapped: install the network that goes under it first", ErrNoSource, p.ConfDir)
		case source == nil:
			return fmt.Errorf("%w in %s", ErrNoSource, p.ConfDir)
		case source.Err != nil:
			return source.Err
		case conflist.Names(conflist.Array(source.List.Entries()), metaconfig.Type):
			return p.copyPluginsOnly(source.List)
		}
		return p.wrap(ctx, *source.List)
	})
}

func (p *plan) wrap(ctx context.Context, source conflist.List) error {
	p.Source = source.Path
	if err := checkVersions(source); err != nil {
		return err
	}
	marker := conflist.Marker{Source: filepath.Base(source.Path), SHA256: source.Digest()}
	if err := p.checkLeftover(ctx, &source); err != nil {
		return err
	}
	source.Keys = maps.Clone(source.Keys)
	if err := p.fitVersions(ctx, &source); err != nil {
		return err
	}
	if len(source.DropIns) > 0 {
		// They become delegates, and would run twice if the runtime appended them too.
		source.Keys[conflist.OnlyInlinedKey] = json.RawMessage("true")
		p.warnf("The chain includes the files in %s, which older runtimes, such as containerd 1.6, ignored until now.", filepath.Dir(source.DropIns[0]))
	}
	if p.folder.PodmanMayUse(&source) {
		fitPodman(&source)
	}
	if err := p.configure(source, source.Plugins, marker); err != nil {
		return err
	}
	if p.folder.PodmanOwns(&source) {
		p.setAside(&source)
	}
	return nil
}

// copyPluginsOnly is for a config that runs the meta-plugin already.
func (p *plan) copyPluginsOnly(source *conflist.List) error {
	if err := p.review(source); err != nil {
		return fmt.Errorf("%s: %w", source.Path, err)
	}
	p.Network, p.Config = source.Name, source.Path
	p.warnf("%s runs sluice already, so it is not wrapped. To change its settings, edit it.", source.Path)
	if err := p.copyPlugins(); err != nil {
		return err
	}
	p.removeConfigs("")
	p.copyNRIPlugin()
	return nil
}

// CiliumAdvice says how to get past [ErrCiliumExclusive].
const CiliumAdvice = "set cni.exclusive=false in Cilium's Helm values (cni-exclusive in its ConfigMap) and restart its agent"

// checkCilium goes by what exclusive mode leaves behind, for Cilium's config does not show it.
func (p *plan) checkCilium() error {
	source := p.folder.Source()
	if source == nil || source.Err != nil || !source.List.Has("cilium-cni") || p.folder.Ours() != nil {
		return nil
	}
	if len(p.folder.CiliumRenamed) > 0 && !p.Force {
		return fmt.Errorf("%w, as it did to %s, and would do so to ours: %s; then remove the renamed files, or install with --force",
			ErrCiliumExclusive, p.folder.CiliumRenamed[0], CiliumAdvice)
	}
	p.warnf("In exclusive mode, which is its default, Cilium renames this config away. If status says so, %s.", CiliumAdvice)
	return nil
}
