package install

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
	"github.com/sluice-cni/sluice/pkg/internal/meta/source"
)

// Wrap installs the plugins, and a config that sorts first and runs the node's
// network through the meta-plugin. It never edits that network's own config, though it renames podman's.
// Each call reads that config anew. Call Wrap again when the folder changes, so that our list has the network's
// name and versions, and stays first. On an error our config stays as it was.
//
// If the config that is installed is the OVS network, Wrap keeps that network.
func Wrap(ctx context.Context, o Options) (Result, error) {
	return run(ctx, o, func(p *plan) error {
		installed, err := p.installed()
		if err != nil {
			return err
		}
		if installed != nil && installed.Marker.Source == "" {
			return p.configureOVS(ctx, *installed, installed.Delegates())
		}
		switch wrapped := p.folder.Wrapped(); {
		case wrapped == nil && p.folder.Multus() != nil:
			return fmt.Errorf("%w in %s, only Multus, which is never wrapped: install the network that goes under it first", ErrNoSource, p.ConfDir)
		case wrapped == nil:
			return fmt.Errorf("%w in %s", ErrNoSource, p.ConfDir)
		case wrapped.Err != nil:
			return wrapped.Err
		case wrapped == p.folder.Source() && wrapped.List.Marker == nil && conflist.Names(cni.Array(wrapped.List.Entries()), metaconfig.Type):
			return p.copyPluginsOnly(wrapped.List)
		default:
			return p.wrap(ctx, *wrapped.List)
		}
	})
}

func (p *plan) wrap(ctx context.Context, list conflist.List) (err error) {
	p.Source = list.Path
	if err := checkVersions(list); err != nil {
		return err
	}
	marker := conflist.Marker{Source: filepath.Base(list.Path)}
	if list.Marker == nil { // a copy of our config would change whenever ours does
		marker.SHA256 = list.Digest()
	}
	if list.Plugins, err = p.folder.Delegates(p.folder.Departed(p.hasPlugin)); err != nil || len(list.Plugins) == 0 {
		return cmp.Or(err, fmt.Errorf("%s has just changed: %w", list.Path, ErrIncomplete))
	}
	if err := p.checkLeftover(ctx, &list); err != nil {
		return err
	}
	list.Keys = maps.Clone(list.Keys)
	if err := p.fitVersions(ctx, &list); err != nil {
		return err
	}
	if len(list.DropIns) > 0 {
		// They become delegates, and would run twice if the runtime appended them too.
		list.Keys[source.OnlyInlinedKey] = json.RawMessage("true")
		p.warnf("The chain includes the files in %s, which older runtimes, such as containerd 1.6, ignored until now.", filepath.Dir(list.DropIns[0]))
	}
	p.own = cni.Object{"follow": cni.Quote(metaconfig.FollowSource)}
	if err := p.fitPodman(&list, &marker); err != nil {
		return err
	}
	if err := p.configure(list, list.Plugins, marker); err != nil {
		return err
	}
	if p.folder.PodmanOwns(&list) {
		p.setAside(&list)
	}
	return nil
}

// copyPluginsOnly is for a config that runs the meta-plugin already.
func (p *plan) copyPluginsOnly(list *conflist.List) error {
	if err := p.review(list); err != nil {
		return fmt.Errorf("%s: %w", list.Path, err)
	}
	p.Network, p.Config = list.Name, list.Path
	p.warnf("%s runs sluice already, so it is not wrapped. To change its settings, edit it.", list.Path)
	if err := p.copyPlugins(); err != nil {
		return err
	}
	if p.folder.Ours() != nil {
		if err := p.handBack(); err != nil {
			return err
		}
	}
	p.removeConfigs("")
	p.copyNRIPlugin()
	return nil
}

// CiliumAdvice says how to get past [ErrCiliumExclusive].
const CiliumAdvice = "set cni.exclusive=false in Cilium's Helm values (cni-exclusive in its ConfigMap) and restart its agent"

// checkCilium goes by what exclusive mode leaves behind, for Cilium's config does not show it.
func (p *plan) checkCilium() error {
	first := p.folder.Source()
	if first == nil || first.Err != nil || !first.List.Has("cilium-cni") || p.folder.Ours() != nil {
		return nil
	}
	if len(p.folder.CiliumRenamed) > 0 && !p.Force {
		return fmt.Errorf("%w, as it did to %s, and would do so to ours: %s; then remove the renamed files, or install with --force",
			ErrCiliumExclusive, p.folder.CiliumRenamed[0], CiliumAdvice)
	}
	p.warnf("In exclusive mode, which is its default, Cilium renames this config away. If status says so, %s.", CiliumAdvice)
	return nil
}
