package source

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/cni/invoke"
	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
)

// rewriteLimit is how long a call waits for a network that rewrites its config in place.
const rewriteLimit = time.Second

// A Call is a runtime's call as the delegates are to get it.
type Call struct {
	*cni.Request
	// Skip is true if the network's version or flags leave out this verb.
	Skip bool
	// Earlier is for a DEL whose own entry lists plugins that the network no longer has. It is the same call for those, or nil.
	Earlier *cni.Request
}

// Follow returns the call with the plugins that the config folder has now. That is the call itself if its
// entry follows nothing, or is from a folder that is out of sight or no longer has it.
func Follow(req *cni.Request, config *metaconfig.Config) (Call, error) {
	own, err := parsePlugins(config.DelegateEntries())
	for _, dir := range config.ConfDirs() {
		if config.Follow == "" || config.Follow == metaconfig.FollowCopies && !mayHaveCopy(dir) {
			continue
		}
		s, readErr := readWhole(dir, req, config.Follow == metaconfig.FollowSource)
		if len(s.Layers) == 0 {
			continue
		}
		left := s.Note()
		if len(s.Layers) > 1 && s.Layers[0].Path == "" { // what Multus's copy lacks has come since
			left = left.Except(s.Layers[1])
		}
		left.IsInstalled = func(plugin string) bool { return invoke.IsInstalled(plugin, req.Path) }
		if config.Follow == metaconfig.FollowCopies {
			return Call{Request: withDelegates(req, s.Delegates(own, left))}, err
		}
		var base []Plugin
		if readErr == nil {
			// Unless our list keeps the runtime from appending drop-ins, that is the runtime's to do.
			base, readErr = s.Base(s.Layers[0].flag(OnlyInlinedKey))
		}
		if readErr != nil || len(base) == 0 {
			return Call{Request: req}, noSource(req, dir, readErr)
		}
		if isPodman(req, dir) {
			base[0].JSON = WithIPs(base[0].JSON)
		}
		now := s.Delegates(base, left)
		call := asNetwork(withDelegates(req, now), s.Network())
		if req.Command == cni.Del {
			call.Earlier = earlier(req, own, now, call.Network)
		}
		return call, call.convertPrevResult(req.Version)
	}
	return Call{Request: req}, nil
}

// mayHaveCopy saves reading our own config, which may be large.
func mayHaveCopy(dir string) bool {
	paths, _ := list(dir)
	return slices.ContainsFunc(paths, func(path string) bool {
		if strings.HasSuffix(path, NameSuffix) {
			return false
		}
		f, err := Load(path)
		return err == nil && f.entry >= 0
	})
}

func isPodman(req *cni.Request, dir string) bool { return req.Pod.UID == "" && PodmanHasRun(dir) }

func readWhole(dir string, req *cni.Request, wait bool) (Stack, error) {
	name := ""
	if isPodman(req, dir) {
		name = req.Network
	}
	for giveUp := time.Now().Add(rewriteLimit); ; time.Sleep(20 * time.Millisecond) {
		s, err := Read(dir, name)
		if err == nil && name != "" && s.Network().Path == "" {
			s, err = Read(dir, "")
		}
		if err == nil || !wait || len(s.Layers) == 0 || time.Now().After(giveUp) {
			return s, err
		}
	}
}

// noSource lets no pod start with plugins that may be out of date. The other verbs go by those that the entry lists.
func noSource(req *cni.Request, dir string, cause error) error {
	text := fmt.Sprintf("there is no network config in %s for Sluice to wrap: install the network", dir)
	if cause != nil {
		text = fmt.Sprintf("the config that Sluice wraps is unusable: %s; correct it, or restart its network's pod", cause.Error())
	}
	switch req.Command {
	case cni.Add:
		return cni.Errorf(types.ErrTryAgainLater, "%s", text)
	case cni.Status:
		return cni.Errorf(types.ErrPluginNotAvailable, "%s", text)
	}
	return nil
}

func withDelegates(req *cni.Request, plugins []Plugin) *cni.Request {
	next := *req
	next.Config = maps.Clone(req.Config)
	next.Config["delegates"] = cni.Array(Entries(plugins))
	return &next
}

// asNetwork gives a request a file's name, and its version unless the file offers the one that the runtime has picked.
func asNetwork(req *cni.Request, f File) Call {
	var plain string
	var offered []string
	_, _ = cni.Get(f.Keys, "cniVersion", &plain), cni.Get(f.Keys, "cniVersions", &offered) // the plugins refuse a version that is wrong
	if plain != "" && plain != req.Version && !slices.Contains(offered, req.Version) {
		req.Version = plain
	}
	req.Network = f.Name
	req.Config["name"], req.Config["cniVersion"] = cni.Quote(req.Network), cni.Quote(req.Version)
	skips := map[string]bool{
		cni.Check:  !req.AtLeast("0.4.0") || f.flag("disableCheck"),
		cni.GC:     !req.AtLeast("1.1.0") || f.flag("disableGC"),
		cni.Status: !req.AtLeast("1.1.0"),
	}
	return Call{Request: req, Skip: skips[req.Command]}
}

func (c Call) convertPrevResult(from string) error {
	if from == c.Version || !c.Config.Has("prevResult") {
		return nil
	}
	converted, err := invoke.Convert(c.Config["prevResult"], from, c.Version)
	if c.Config["prevResult"] = json.RawMessage(converted); c.Command == cni.Del && (err != nil || !c.AtLeast("0.4.0")) {
		delete(c.Config, "prevResult")
		return nil
	}
	return err
}
