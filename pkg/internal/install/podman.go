package install

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
	"github.com/sluice-cni/sluice/pkg/internal/meta/source"
)

// fitPodman changes our copy of a network so that podman can do with it what it does with the source.
func (p *plan) fitPodman(list *conflist.List, marker *conflist.Marker) error {
	switch {
	case !p.folder.PodmanMayUse(list):
	case p.folder.PodmanOwns(list) && list.Name != conflist.PodmanDefaultNetwork:
		// podman reads a network's subnets and bridge only from a first plugin that it knows by name. It gives
		// a new network any that it does not see, but for those of its default network. So that plugin stays outside.
		if len(list.Plugins) < 2 {
			return fmt.Errorf("%w: podman must see the one plugin of %s, or it would give that network's subnet to another", ErrNoSource, list.Path)
		}
		marker.Outside, p.own = 1, nil
		p.warnf("The plugin %q runs outside Sluice, so that podman gives no other network its subnet. The rest of the chain is wrapped.", list.Plugins[0].Type)
	default:
		list.Plugins = conflist.PluginsOf(append([]json.RawMessage{source.WithIPs(list.Plugins[0].JSON)}, list.Entries()[1:]...))
		showSubnets(list)
	}
	return nil
}

// showSubnets puts them among the options, which "podman network inspect" prints for any network.
func showSubnets(list *conflist.List) {
	keys, _ := cni.ParseObject(list.Plugins[0].JSON) // it has been parsed before
	var ipam struct{ Ranges [][]struct{ Subnet string } }
	args, options := cni.Object{}, map[string]string{}
	if cni.Get(keys, "ipam", &ipam) != nil || cni.Get(list.Keys, "args", &args) != nil || cni.Get(args, "podman_options", &options) != nil {
		return // podman did not write this, and shows none of it
	}
	var subnets []string
	for _, r := range slices.Concat(ipam.Ranges...) {
		subnets = append(subnets, r.Subnet)
	}
	if len(subnets) > 0 {
		options["subnets"] = strings.Join(subnets, ",")
		args["podman_options"], _ = json.Marshal(options) // strings always encode
		list.Keys["args"], _ = json.Marshal(args)
	}
}

// setAside plans to hide a source of podman's, which warns of two files with one network name. Our config is there
// by then, so the network is never missing.
func (p *plan) setAside(list *conflist.List) {
	if _, err := os.Lstat(list.Path); err == nil { // or it is aside already
		p.Changes = append(p.Changes, Change{Action: Rename, Path: list.Path, To: list.Path + source.AsideSuffix})
	}
}

// putBack plans to give the sources that are set aside their names again, except keep.
func (p *plan) putBack(keep string) {
	for _, file := range p.folder.Files {
		if file.Aside && file.Path != keep {
			p.Changes = append(p.Changes, Change{Action: Rename, Path: file.Path + source.AsideSuffix, To: file.Path})
		}
	}
}

func (p *plan) warnOfOrphans() {
	for _, path := range p.folder.Orphans {
		p.warnf("%s was set aside for a config of ours that is gone, as after \"podman network rm\". Remove it, or rename it to %s to have that network back.",
			path, filepath.Base(strings.TrimSuffix(path, source.AsideSuffix)))
	}
}
