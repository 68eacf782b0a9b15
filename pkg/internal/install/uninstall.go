package install

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containernetworking/cni/libcni"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
	"github.com/sluice-cni/sluice/pkg/internal/meta/admission"
	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
)

// DefaultCacheDir is where runtimes keep the config that each pod was added with.
const DefaultCacheDir = "/var/lib/cni"

// A Removal says how far to uninstall.
type Removal struct {
	// Purge removes the plugins too. CRI-O and Multus delete a pod with the config
	// that added it, so the plugins must outlive every such pod.
	Purge bool
	// CacheDir is DefaultCacheDir if empty.
	CacheDir string
}

// Uninstall removes the config that [Wrap] or [OVS] wrote. It returns
// [ErrInUse] rather than leave a pod that cannot be deleted.
func Uninstall(ctx context.Context, o Options, r Removal) (Result, error) {
	if r.CacheDir == "" {
		r.CacheDir = DefaultCacheDir
	}
	return run(ctx, o, func(p *plan) error {
		if r.Purge {
			if err := p.checkPluginsUnused(r.CacheDir); err != nil {
				return err
			}
		}
		if err := p.unconfigure(r.CacheDir); err != nil || !r.Purge {
			return err
		}
		// An ADD may have begun between the first check and the removal of the config.
		if err := p.apply(ctx); err != nil {
			return err
		}
		if err := p.checkPluginsUnused(r.CacheDir); err != nil {
			return err
		}
		for _, name := range Plugins() {
			p.remove(filepath.Join(p.binDir(), name))
		}
		return nil
	})
}

func (p *plan) unconfigure(cacheDir string) error {
	p.removeConfigs("")
	p.removeNRIPlugin()
	for _, file := range p.folder.Files {
		if !file.Ours && file.Err == nil && file.List.Has(Plugins()...) {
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
	if multus := p.folder.Multus(); multus != nil && multus.List.Adopts(ours.List) {
		p.warnf("Multus (%s) has this config as its default network. Restart its pod on this node now, or new pods may fail.", multus.Name())
	}
	if source := ours.List.Marker.Source; source != "" {
		p.Source = filepath.Join(p.ConfDir, source)
		putBack := slices.ContainsFunc(p.folder.Files, func(f conflist.File) bool { return f.Path == p.Source && f.Aside && f.Err == nil })
		if _, err := conflist.Load(p.Source); err != nil && !putBack {
			p.warnf("The config that was wrapped is unusable, and containerd needs it to delete running pods: %v.", err)
		}
		return nil
	}
	if p.Force {
		return nil
	}
	// containerd deletes a pod with the current config, which without ours would not run sluice-ovs.
	pods, err := cachedPods(cacheDir, ovsconfig.Type)
	if err == nil && len(pods) > 0 {
		err = fmt.Errorf("the OVS network is %w by %s, which containerd could not delete without its config: drain the node first, or use --force", ErrInUse, some(pods))
	}
	return err
}

func (p *plan) checkPluginsUnused(cacheDir string) error {
	runDir := metaconfig.DefaultRunDir
	for _, file := range p.folder.Files {
		switch {
		case file.Err != nil:
		case file.Ours:
			if config, _ := file.List.Wrapper(); config != nil {
				runDir = config.RunDir
			}
		case conflist.Names(conflist.Array(file.List.Entries()), Plugins()...):
			return fmt.Errorf("the plugins are %w by %s: take Sluice out of that file first (for Multus, uninstall without --purge and restart it)", ErrInUse, file.Path)
		}
	}
	// An ADD shows in the queue until it ends, and in the cache from then on.
	calls, err := admission.Calls(runDir)
	if err != nil {
		return fmt.Errorf("looking for calls under way: %w", err)
	}
	if len(calls) > 0 {
		return fmt.Errorf("the plugins are %w by %s under way: try again when they have ended", ErrInUse, console.Count(len(calls), "call"))
	}
	pods, err := cachedPods(cacheDir, Plugins()...)
	if err == nil && len(pods) > 0 {
		err = fmt.Errorf("the plugins are %w by %s, cached in %s, which the runtime may need them to delete: uninstall without --purge, replace those pods, then purge",
			ErrInUse, some(pods), cacheDir)
	}
	return err
}

// cachedPods names the attachments that were added by a plugin of one of the types.
func cachedPods(cacheDir string, types ...string) ([]string, error) {
	var pods []string
	for _, dir := range []string{cacheDir, filepath.Join(cacheDir, "multus")} {
		attachments, err := libcni.NewCNIConfigWithCacheDir(nil, dir, nil).GetCachedAttachments("")
		if err != nil {
			return nil, fmt.Errorf("reading the runtime's cache: %w", err)
		}
		for _, a := range attachments {
			if conflist.Names(a.Config, types...) {
				pods = append(pods, podName(a))
			}
		}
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
