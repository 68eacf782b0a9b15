package source

import (
	"encoding/json"
	"path/filepath"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
)

// DefaultCacheDir is where runtimes keep the config that each pod was added with.
const DefaultCacheDir = "/var/lib/cni"

// Former returns the DEL for a pod that the named network added, before ours took its place. containerd sends
// every DEL to the config of the moment. It also returns the runtime's cache file for that pod, or "" if there is none.
func Former(req *cni.Request, network, ourType string) (del *cni.Request, cacheFile string) {
	name := network + "-" + req.ContainerID + "-" + req.IfName
	if network == "" || filepath.Base(name) != name {
		return nil, ""
	}
	cacheFile = filepath.Join(DefaultCacheDir, "results", name)
	var cached struct {
		Config                 []byte
		CapabilityArgs, Result cni.Object
	}
	if data, err := readFile(cacheFile); err != nil || json.Unmarshal(data, &cached) != nil {
		return nil, ""
	}
	f, err := parse(cached.Config, false)
	plugins := unwrapped(f.Plugins)
	if err != nil || len(plugins) == 0 || slices.ContainsFunc(plugins, func(p Plugin) bool { return p.Type == ourType || IsMultus(p.Type) }) {
		return nil, ""
	}
	del = withDelegates(req, plugins)
	if cached.Result.Has("cniVersion") {
		f.Keys["cniVersion"] = cached.Result["cniVersion"]
	}
	delete(f.Keys, "cniVersions")
	asNetwork(del, f)
	del.Config["runtimeConfig"] = cached.CapabilityArgs.JSON()
	if delete(del.Config, "prevResult"); del.AtLeast("0.4.0") && len(cached.Result) > 0 {
		del.Config["prevResult"] = cached.Result.JSON()
	}
	return del, cacheFile
}
