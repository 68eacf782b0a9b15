package install

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
)

// fitPodman changes our copy of a network so that podman can do with it what it does with the source.
func fitPodman(list *conflist.List) {
	// For a container with a fixed address, podman gives a first plugin that lacks "ips" that capability in place of
	// its others. Ours needs those, so it declares "ips", which it takes from the delegate that podman means.
	first := list.Plugins[0]
	keys, _ := cni.ParseObject(first.JSON) // it has been parsed before
	if !first.Capabilities["ips"] {
		capabilities := map[string]bool{}
		maps.Copy(capabilities, first.Capabilities)
		capabilities["ips"] = true
		keys["capabilities"], _ = json.Marshal(capabilities) // strings and booleans always encode
		list.Plugins = slices.Clone(list.Plugins)
		list.Plugins[0].Capabilities, list.Plugins[0].JSON = capabilities, ordered(keys, "type")
	}

	// podman looks for subnets only in a first plugin that it knows by name, but shows any options.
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
func (p *plan) setAside(source *conflist.List) {
	if _, err := os.Lstat(source.Path); err != nil {
		return // it is aside already
	}
	p.Changes = append(p.Changes, Change{Action: Rename, Path: source.Path, To: source.Path + conflist.AsideSuffix})
	if source.Name != conflist.PodmanDefaultNetwork {
		p.warnf("podman does not see the subnets and bridge of a wrapped network, and may give those of %q to a new one. "+
			"Have a container running on it whenever you run \"podman network create\".", source.Name)
	}
}

// putBack plans to give the sources that are set aside their names again, except keep.
func (p *plan) putBack(keep string) {
	for _, file := range p.folder.Files {
		if file.Aside && file.Path != keep {
			p.Changes = append(p.Changes, Change{Action: Rename, Path: file.Path + conflist.AsideSuffix, To: file.Path})
		}
	}
}

func (p *plan) warnOfOrphans() {
	for _, path := range p.folder.Orphans {
		p.warnf("%s was set aside for a config of ours that is gone, as after \"podman network rm\". Remove it, or rename it to %s to have that network back.",
			path, filepath.Base(strings.TrimSuffix(path, conflist.AsideSuffix)))
	}
}
