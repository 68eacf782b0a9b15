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

// earlier returns the DEL for those of a call's own plugins that may hold something of the pod's, and that are not among those of now.
// It leaves out a mesh or chained CNI that has gone, whose plugin would wait for its daemon in every DEL.
func earlier(req *cni.Request, own, now []Plugin, network string) *cni.Request {
	if len(own) == 0 {
		return nil
	} else if network != req.Network || !slices.ContainsFunc(now, own[0].sharesLeases) {
		return req
	}
	dropped := slices.DeleteFunc(slices.Clone(own), func(p Plugin) bool {
		return !slices.Contains(byHand, p.Type) || slices.ContainsFunc(now, func(kept Plugin) bool { return kept.Type == p.Type })
	})
	if len(dropped) == 0 {
		return nil
	}
	return withDelegates(req, dropped)
}

// sharesLeases reports whether either plugin's DEL releases an address that the other has taken.
func (p Plugin) sharesLeases(other Plugin) bool {
	var a, b struct {
		IPAM struct{ Type, DataDir string }
	}
	_, _ = json.Unmarshal(p.JSON, &a), json.Unmarshal(other.JSON, &b) // an ipam of another shape is the plugin's own business
	return p.Type == other.Type && a == b
}
