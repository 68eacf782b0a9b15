package ctl_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/containernetworking/cni/libcni"
	"github.com/google/renameio/v2"

	"github.com/sluice-cni/sluice/test/internal/rig"
)

// This file plays the other programs that write in the config folder. Like most of them, it decodes a file and encodes it anew.

type object = map[string]any

// impersonate gives the node plugins of these names, which are all the puppet.
func (h *host) impersonate(plugins ...string) {
	h.t.Helper()
	for _, name := range plugins {
		h.must(os.RemoveAll(h.bin(name)))
		h.must(os.Symlink(filepath.Join(rig.ToolDir(), "puppet"), h.bin(name)))
	}
}

// configs returns the names of the folder's, in the runtime's order.
func (h *host) configs() (names []string) {
	h.t.Helper()
	paths, err := libcni.ConfFiles(h.confDir, []string{".conf", ".conflist", ".json"})
	h.must(err)
	for _, path := range paths {
		names = append(names, filepath.Base(path))
	}
	return names
}

// load returns nil for a config that has just gone.
func (h *host) load(name string) (list object) {
	data, _ := os.ReadFile(h.conf(name))
	_ = json.Unmarshal(data, &list)
	return list
}

func (h *host) store(name string, list object) {
	h.t.Helper()
	data, err := json.MarshalIndent(list, "", "\t")
	h.must(err)
	h.must(renameio.WriteFile(h.conf(name), data, 0o644))
}

// withPlugin returns a list with one plugin of that type at its end, or with none. It reports whether that is a change.
func withPlugin(list object, plugin string, wanted bool) (object, bool) {
	plugins, _ := list["plugins"].([]any)
	isIt := func(entry any) bool { return entry.(object)["type"] == plugin }
	if list == nil || slices.ContainsFunc(plugins, isIt) == wanted {
		return list, false
	}
	if plugins = slices.DeleteFunc(plugins, isIt); wanted {
		plugins = append(plugins, object{"type": plugin, "name": plugin})
	}
	list["plugins"] = plugins
	return list, true
}

// setPlugin is what a mesh does to a file.
func (h *host) setPlugin(name, plugin string, wanted bool) {
	h.t.Helper()
	if list, changed := withPlugin(h.load(name), plugin, wanted); changed {
		h.store(name, list)
	}
}

// chain is what Cilium does as it starts in chaining mode. It reports whether it found a network to copy.
func (h *host) chain(to, plugin string) bool {
	h.t.Helper()
	for _, name := range h.configs() {
		if list, _ := withPlugin(h.load(name), plugin, true); name != to && list != nil {
			h.store(to, list)
			return true
		}
	}
	return false
}

var podNumber atomic.Int64

// tryPod adds and deletes a pod with the config of the moment. It returns the plugins that each of the two calls ran.
func (h *host) tryPod(nw *rig.Network) (added, deleted []string, err error) {
	h.t.Helper()
	h.takeCalls()
	name := fmt.Sprint("pod-", podNumber.Add(1))
	p := &rig.Pod{Runtime: libcni.RuntimeConf{ContainerID: name, NetNS: "/run/netns/" + name, IfName: "eth0", Args: [][2]string{{"K8S_POD_UID", name}}}}
	if err = nw.Add(rig.Context(h.t), p); err == nil {
		err = nw.Del(rig.Context(h.t), p)
	}
	for _, c := range h.takeCalls() {
		if plugin := c.Config["type"].(string); c.Command == "ADD" {
			added = append(added, plugin)
		} else {
			deleted = append([]string{plugin}, deleted...)
		}
	}
	return added, deleted, err
}

// wantPlugins fails the test unless a new pod gets exactly these, in this order.
func (h *host) wantPlugins(want ...string) {
	h.t.Helper()
	added, deleted, err := h.tryPod(h.network())
	h.must(err)
	equal(h.t, "the plugins of an ADD and a DEL", [][]string{want, want}, [][]string{added, deleted})
}

// recordCount is how many calls have gone through Sluice.
func (h *host) recordCount() int {
	if _, err := os.Stat(h.Path("/var/log/sluice/timing.jsonl")); err != nil {
		return 0
	}
	return len(h.Records())
}
