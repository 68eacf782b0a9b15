package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/containernetworking/cni/libcni"

	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
	"github.com/sluice-cni/sluice/pkg/internal/install/containerd"
	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
)

// ErrRuntime means that our config would break the node, because of how its
// runtime chooses configs or finds plugins. [Options.Force] goes on in spite of it.
var ErrRuntime = errors.New("the runtime would not run the network as it should")

// ErrBinDir is the [ErrRuntime] of a runtime that would not find our plugins.
var ErrBinDir = fmt.Errorf("%w", ErrRuntime)

// checkLeftover refuses a source that CRI-O passes over for a later config. Our
// copy would pass CRI-O's test, which looks only at the sluice entry, and so take
// the place of a network that works. containerd has no such test, and fails every
// pod either way.
func (p *plan) checkLeftover(ctx context.Context, source *conflist.List) error {
	reason := p.whyCRIOSkips(ctx, source)
	if reason == "" || p.Force {
		return nil
	}
	for _, file := range p.laterNetworks(source.Path) {
		if p.whyCRIOSkips(ctx, file.List) == "" {
			return fmt.Errorf("%w: %s sorts first, but %s. CRI-O passes over such a config and uses %s, and containerd starts no pod. "+
				"If it is left over, move it out of the folder. If its plugins are elsewhere, list that folder too in --bin-dir, joined by ':'",
				ErrRuntime, source.Path, reason, file.Name())
		}
	}
	return nil
}

func (p *plan) whyCRIOSkips(ctx context.Context, list *conflist.List) string {
	for _, plugin := range list.Plugins {
		if slices.Contains(Plugins(), plugin.Type) {
			continue // about to be installed
		}
		switch a := Ask(ctx, p.BinDir, plugin.Type); {
		case !p.hasPlugin(plugin.Type):
			return fmt.Sprintf("its plugin %q is not in %s", a.Name, p.BinDir)
		case a.Broken():
			return a.Err.Error()
		case a.Lacks(list.Version):
			return a.Mismatch(list.Version)
		}
	}
	return ""
}

// laterNetworks returns the configs after path that could connect a pod.
func (p *plan) laterNetworks(path string) []conflist.File {
	return slices.DeleteFunc(slices.Clone(p.folder.Files), func(f conflist.File) bool {
		return f.Path <= path || f.Ours || f.Err != nil || len(f.List.Plugins) == 1 && f.List.Has("loopback")
	})
}

// checkRuntime refuses to write p.Config where the runtime would then do harm. mainPlugin is the first of the network.
func (p *plan) checkRuntime(mainPlugin string) error {
	use, err := CheckContainerd(p.folder, p.Options, p.Config, p.Source)
	// CRI-O and podman have several plugin folders, of which the default one is ours.
	hasSeveral := use.CRIO || p.Pod == nil && p.folder.PodmanMayUse(&conflist.List{Name: p.Network})
	if err == nil && mainPlugin != ovsconfig.Type && !p.hasPlugin(mainPlugin) && !use.FindsOurs && !hasSeveral {
		err = fmt.Errorf("%w: the network's plugin %q is not in %s, so the runtime most likely looks elsewhere and would not find ours: %s",
			ErrBinDir, mainPlugin, cmp.Or(p.onNode().BinDir, p.BinDir), p.binDirAdvice("the folder that has it"))
	}
	switch source := p.folder.Source(); {
	case err != nil && !p.Force:
		return err
	case err != nil:
		p.warnf("Installed by force, although %v.", err)
	case use.Unread != nil:
		p.warnf("containerd's max_conf_num was not checked: %v.", use.Unread)
	case source == nil || p.folder.Ours() != nil || p.folder.Multus() != nil: // the rest is for a first install that puts ours first
	case use.Configs > 1:
		p.warnf("Because of containerd's max_conf_num, each pod gets %s too, as a second interface.", source.Path)
	case use.Configs == 0 && len(p.laterNetworks(source.Path)) > 0:
		p.warnf("%s has other networks too. If the runtime gives each pod several, as containerd does with max_conf_num above 1, uninstall: ours would take the place of one.", p.ConfDir)
	}
	return nil
}

// A FolderUse is what could be found out of how containerd uses a config folder.
type FolderUse struct {
	Configs int   // how many of them each pod gets; 0 if that is not known
	Unread  error // about a config of containerd's that could not be read
	// FindsOurs is true if its config names our plugin folder, or it has run our plugins.
	FindsOurs bool
	CRIO      bool // the runtime is CRI-O instead
}

func (o Options) binDirAdvice(dir string) string {
	if o.Pod != nil {
		return "set the chart's cni.binDir, or the hostPath of the volume cni-bin, to " + dir
	}
	return "give " + dir + " as --bin-dir"
}

// CheckContainerd returns [ErrRuntime] if our config at path does harm under this
// node's containerd. source is the config that it wraps, or "". It need not exist yet.
func CheckContainerd(folder *conflist.Folder, o Options, path, source string) (FolderUse, error) {
	node := o.onNode()
	ran, _ := cachedPods(DefaultCacheDir, Plugins()...) // no cache, no evidence
	use := FolderUse{FindsOurs: len(ran) > 0, CRIO: node.Runtime == "cri-o" || containerd.CRIORuns()}
	var found []containerd.Settings
	if !use.CRIO { // beside which a containerd is Docker's, or left over
		found, use.Unread = containerd.Find(cmp.Or(node.ConfDir, folder.Dir), node.Runtime == "containerd")
	}
	for _, s := range found {
		isOurs := func(dir string) bool { return containerd.SameDir(dir, node.BinDir) || o.Pod == nil && hasSluice(dir) }
		if use.FindsOurs = use.FindsOurs || slices.ContainsFunc(s.BinDirs, isOurs); len(s.BinDirs) > 0 && node.BinDir != "" && !use.FindsOurs {
			return use, fmt.Errorf("%w: containerd looks for plugins in %s, as %s says, and not in %s: %s",
				ErrBinDir, strings.Join(s.BinDirs, ":"), s.File, node.BinDir, o.binDirAdvice(s.BinDirs[0]))
		}
		if harm := harmOfOneMore(folder, path, source, s.MaxConfNum); harm != "" {
			return use, fmt.Errorf("%w: max_conf_num in %s has containerd give each pod several configs, so %s", ErrRuntime, s.File, harm)
		}
		use.Configs = max(use.Configs, s.MaxConfNum)
	}
	if len(found) > 0 {
		return use, nil
	}
	// containerd's config may be out of sight, but its pods show the effect.
	var pod string
	use.Configs, pod = attachedConfigs(folder)
	if harm := harmOfOneMore(folder, path, source, use.Configs); harm != "" {
		return use, fmt.Errorf("%w: the pod %s has %d of the configs in %s, as with containerd's max_conf_num, so %s", ErrRuntime, pod, use.Configs, folder.Dir, harm)
	}
	return use, nil
}

func hasSluice(dir string) bool { return FindPlugin(dir, metaconfig.Type) != "" }

// harmOfOneMore compares the first count configs of the folder with and without
// ours. It returns what pods would suffer and what to do about it, or "".
func harmOfOneMore(folder *conflist.Folder, path, source string, count int) string {
	var without []string
	for _, file := range folder.Files {
		if !file.Ours {
			without = append(without, file.Path)
		}
	}
	with := slices.Sorted(slices.Values(append(slices.Clone(without), path)))
	without, with = without[:min(count, len(without))], with[:min(count, len(with))]

	var harms []string
	if slices.Contains(with, source) {
		harms = append(harms, fmt.Sprintf("pods get the network of %s twice", filepath.Base(source)))
	}
	// The OVS network is meant to replace the first. Once it is there, the folder is as its owner wants it.
	ours := folder.Ours()
	settled := source == "" && ours != nil && (ours.Err != nil || ours.List.Marker.Source == "")
	if count > 1 && len(without) == count && !settled {
		if last := without[count-1]; !slices.Contains(with, last) && last != sourcePath(folder) {
			harms = append(harms, fmt.Sprintf("pods lose the network of %s", filepath.Base(last)))
		}
	}
	if len(harms) == 0 {
		return ""
	}
	remedy := `Instead, write the sluice entry into the first network's own config, with its plugins as "delegates"`
	if source == "" {
		remedy = "First remove the config that the OVS network is to replace"
	}
	return fmt.Sprintf("with ours beside them %s. %s, or go back to max_conf_num = 1", strings.Join(harms, " and "), remedy)
}

func sourcePath(folder *conflist.Folder) string {
	if source := folder.Source(); source != nil {
		return source.Path
	}
	return ""
}

// attachedConfigs returns how many of the folder's configs the runtime's cache
// shows on one pod, and that pod, or 0 if none has several. containerd names the
// interfaces eth0, eth1 and so on, whereas Multus names its own net1 and up.
func attachedConfigs(folder *conflist.Folder) (count int, pod string) {
	picked := folder.Picked()
	if len(folder.Files) < 2 || picked.Err != nil {
		return count, ""
	}
	attachments, _ := libcni.NewCNIConfigWithCacheDir(nil, DefaultCacheDir, nil).GetCachedAttachments("") // no cache, no evidence
	onFirst := map[string]bool{}
	for _, a := range attachments {
		onFirst[a.ContainerID] = onFirst[a.ContainerID] || a.IfName == "eth0" && a.Network == picked.List.Name
	}
	for _, a := range attachments {
		number, isEth := strings.CutPrefix(a.IfName, "eth")
		index, _ := strconv.Atoi(number)
		if isEth && index >= max(count, 1) && onFirst[a.ContainerID] &&
			slices.ContainsFunc(folder.Files, func(f conflist.File) bool { return f.Err == nil && f.List.Name == a.Network }) {
			count, pod = index+1, podName(a)
		}
	}
	return count, pod
}
