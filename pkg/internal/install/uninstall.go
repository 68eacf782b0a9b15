package install

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containernetworking/cni/libcni"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
	"github.com/sluice-cni/sluice/pkg/internal/meta/admission"
	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
	"github.com/sluice-cni/sluice/pkg/internal/meta/podfacts"
	"github.com/sluice-cni/sluice/pkg/internal/meta/source"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
)

// DefaultCacheDir is where runtimes keep the config that each pod was added with.
const DefaultCacheDir = source.DefaultCacheDir

// A Removal says how far to uninstall.
type Removal struct {
	// Purge removes the plugins too. CRI-O and Multus delete a pod with the config
	// that added it, so the plugins must outlive every such pod.
	Purge bool
	// CacheDir is DefaultCacheDir if empty.
	CacheDir string
}

// Uninstall removes the config that [Wrap] or [OVS] wrote, and on a node all that the OVS network
// has set up. It returns [ErrInUse] rather than leave a pod that cannot be deleted.
func Uninstall(ctx context.Context, o Options, r Removal) (Result, error) {
	if r.CacheDir == "" {
		r.CacheDir = DefaultCacheDir
	}
	return run(ctx, o, func(p *plan) error {
		if r.Purge {
			if i := slices.IndexFunc(p.folder.Files, p.stays); i >= 0 {
				return fmt.Errorf("the plugins are %w by %s: take Sluice out of that file first", ErrInUse, p.folder.Files[i].Path)
			}
			if err := p.checkPluginsUnused(r.CacheDir); err != nil {
				return err
			}
		}
		if err := p.unconfigure(r.CacheDir); err != nil {
			return err
		}
		if err := p.apply(ctx); err != nil {
			return err
		}
		var bridgeErr error
		if p.OnNode {
			bridgeErr = p.removeBridges(ctx)
		}
		if !r.Purge {
			return nil
		} else if bridgeErr != nil {
			return bridgeErr
		}
		// An ADD may have begun between the first check and the removal of the config.
		if err := p.checkPluginsUnused(r.CacheDir); err != nil {
			return err
		}
		if p.OnNode && p.hasPlugin(metaconfig.Type) {
			p.removeFolder(p.runDir())
			p.removeFolder(filepath.Dir(string(podfacts.Node)))
		}
		for _, name := range Plugins() {
			p.remove(filepath.Join(p.binDir(), name))
		}
		p.removeReferencePlugins()
		return nil
	})
}

// wraps reports whether Sluice is around the folder's network, if only in a copy of our config.
func (p *plan) wraps() bool {
	return slices.ContainsFunc(p.folder.Files, func(f conflist.File) bool {
		return f.Err == nil && f.List.Marker != nil && f.List.Marker.Source != ""
	})
}

// stays reports whether a file will still run Sluice after an uninstall.
func (p *plan) stays(f conflist.File) bool {
	if f.Ours || f.Err != nil || !conflist.Names(cni.Array(f.List.Entries()), Plugins()...) {
		return false
	}
	handedBack := f.List.IsMultus() || slices.ContainsFunc(p.folder.Stack().Layers, func(l source.File) bool { return l.Path == f.Path })
	return !handedBack || !p.wraps()
}

func (p *plan) runDir() string {
	if ours := p.folder.Ours(); ours != nil && ours.Err == nil {
		if config, _ := ours.List.Wrapper(); config != nil {
			return config.RunDir
		}
	}
	return metaconfig.DefaultRunDir
}

func (p *plan) unconfigure(cacheDir string) error {
	var err error
	if next := p.folder.Source(); p.wraps() {
		err = p.handBack()
	} else if next != nil {
		err = p.repointMultus(next.Path, nil)
	}
	if err != nil {
		return err
	}
	p.removeRepairer()
	p.removeConfigs("")
	p.removeNRIPlugin()
	for _, file := range p.folder.Files {
		if p.stays(file) {
			p.warnf("%s runs Sluice too, but install did not write it, so it stays.", file.Path)
		}
	}
	ours := p.folder.Ours()
	if ours == nil {
		return nil
	}
	p.Config = ours.Path
	if ours.Err != nil {
		return nil
	}
	p.Network = ours.List.Name
	if name := ours.List.Marker.Source; name != "" {
		p.Source = filepath.Join(p.ConfDir, name)
		putBack := slices.ContainsFunc(p.folder.Files, func(f conflist.File) bool { return f.Path == p.Source && f.Aside && f.Err == nil })
		if _, err := conflist.Load(p.Source); err != nil && !putBack {
			p.warnf("The config that was wrapped is unusable, and containerd needs it to delete running pods: %v.", err)
		}
		return nil
	}
	if p.Force {
		return nil
	}
	if i := slices.IndexFunc(p.folder.Files, conflist.File.IsCopy); i >= 0 {
		return fmt.Errorf("the OVS network is %w by %s, another program's copy of its config, which new pods would get: remove that file first", ErrInUse, p.folder.Files[i].Path)
	}
	// containerd deletes a pod with the current config, which without ours would not run sluice-ovs.
	pods, err := p.runningPods(cacheDir, ovsconfig.Type)
	if err == nil && len(pods) > 0 {
		err = fmt.Errorf("the OVS network is %w by %s, which containerd could not delete without its config: drain the node first, or use --force", ErrInUse, some(pods))
	}
	return err
}

func (p *plan) checkPluginsUnused(cacheDir string) error {
	// An ADD shows in the queue until it ends, and in the cache from then on.
	calls, err := admission.Calls(p.runDir())
	if err != nil {
		return fmt.Errorf("looking for calls under way: %w", err)
	}
	if len(calls) > 0 {
		return fmt.Errorf("the plugins are %w by %s under way: try again when they have ended", ErrInUse, console.Count(len(calls), "call"))
	}
	pods, err := p.runningPods(cacheDir, Plugins()...)
	if err == nil && len(pods) > 0 {
		err = fmt.Errorf("the plugins are %w by %s, cached in %s, which the runtime may need them to delete: uninstall without --purge, replace those pods, then purge",
			ErrInUse, some(pods), cacheDir)
	}
	return err
}

// runningPods names those of [cachedPods] whose namespace may still be there. The cache keeps for ever a pod whose DEL went to another network.
func (p *plan) runningPods(cacheDir string, types ...string) (names []string, err error) {
	pods, err := cachedPods(cacheDir, types...)
	for _, a := range pods {
		if _, err := os.Stat(a.NetNS); !p.OnNode || a.NetNS == "" || !errors.Is(err, fs.ErrNotExist) {
			names = append(names, podName(a))
		}
	}
	return names, err
}

// cachedPods returns the attachments that were added by a plugin of one of the types.
func cachedPods(cacheDir string, types ...string) (pods []*libcni.NetworkAttachment, err error) {
	for _, dir := range []string{cacheDir, filepath.Join(cacheDir, "multus")} {
		attachments, err := libcni.NewCNIConfigWithCacheDir(nil, dir, nil).GetCachedAttachments("")
		if err != nil {
			return nil, fmt.Errorf("reading the runtime's cache: %w", err)
		}
		pods = append(pods, slices.DeleteFunc(attachments, func(a *libcni.NetworkAttachment) bool { return !conflist.Names(a.Config, types...) })...)
	}
	return pods, nil
}

func podName(a *libcni.NetworkAttachment) string {
	var args []string
	for _, arg := range a.CniArgs {
		args = append(args, arg[0]+"="+arg[1])
	}
	pod := cni.ParsePod(strings.Join(args, ";"))
	return console.Text(console.Pod(pod.Namespace, pod.Name, a.ContainerID))
}

// some counts the pods and names the first few.
func some(pods []string) string {
	const most = 3
	names := strings.Join(pods[:min(most, len(pods))], ", ")
	if len(pods) > most {
		names += ", ..."
	}
	return fmt.Sprintf("%s (%s)", console.Count(len(pods), "pod"), names)
}
