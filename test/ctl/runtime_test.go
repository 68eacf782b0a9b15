package ctl_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/containernetworking/cni/libcni"

	"github.com/sluice-cni/sluice/test/internal/puppet/script"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

// network loads the first config, as runtimes do.
func (h *host) network() *rig.Network {
	h.t.Helper()
	files, err := libcni.ConfFiles(h.confDir, []string{".conf", ".conflist", ".json"})
	if h.must(err); len(files) == 0 {
		h.t.Fatal("the node has no network config")
	}
	return h.networkFrom(files[0])
}

// firstNetwork is [host.network] for a folder of lists that an agent may be changing.
func (h *host) firstNetwork() (*rig.Network, error) {
	names := h.configs()
	if len(names) == 0 {
		return nil, os.ErrNotExist
	}
	list, err := libcni.NetworkConfFromFile(h.conf(names[0]))
	if err != nil {
		return nil, err
	}
	return h.runtime(list), nil
}

func (h *host) networkFrom(path string) *rig.Network {
	h.t.Helper()
	if filepath.Ext(path) == ".conflist" {
		list, err := libcni.NetworkConfFromFile(path)
		h.must(err)
		return h.runtime(list)
	}
	data, err := os.ReadFile(path)
	h.must(err)
	plugin, err := libcni.NetworkPluginConfFromBytes(data)
	h.must(err)
	list, err := libcni.ConfListFromConf(plugin) //nolint:staticcheck // It is what the runtimes call.
	h.must(err)
	return h.runtime(list)
}

// runtime finds plugins only in the host's folder, unlike the rig's.
func (h *host) runtime(list *libcni.NetworkConfigList) *rig.Network {
	nw := h.Network(string(list.Bytes))
	nw.List, nw.CNI.Path = list, []string{h.binDir}
	return nw
}

// delAsContainerd deletes a pod with the config of the moment.
func (h *host) delAsContainerd(p *rig.Pod) {
	h.t.Helper()
	h.must(h.network().Del(rig.Context(h.t), p))
}

// delAsCRIO deletes a pod with the config that added it.
func (h *host) delAsCRIO(p *rig.Pod) {
	h.t.Helper()
	var cached []*libcni.NetworkAttachment
	h.must(h.Do(func() (err error) {
		cached, err = libcni.NewCNIConfig(nil, nil).GetCachedAttachments(p.Runtime.ContainerID)
		return err
	}))
	if len(cached) != 1 {
		h.t.Fatalf("%d attachments are cached for %s, want 1", len(cached), p.Runtime.ContainerID)
	}
	list, err := libcni.NetworkConfFromBytes(cached[0].Config)
	h.must(err)
	h.must(h.runtime(list).Del(rig.Context(h.t), p))
}

// startPod adds a pod with the config of the moment, and sees that it reaches its gateway.
func (h *host) startPod(name string) *rig.Pod {
	h.t.Helper()
	p := h.network().MustAdd("shop", name)
	h.must(p.Ping(rig.Context(h.t), p.Gateway(0)))
	return p
}

// A call is what a plugin was given.
type call struct {
	Command string
	Env     []string
	Config  map[string]any
}

// takeCalls returns the puppet's calls since it was last asked.
func (h *host) takeCalls() []call {
	h.t.Helper()
	history, err := os.ReadFile(h.Path(script.History))
	h.must(err)
	h.must(os.Truncate(h.Path(script.History), 0))
	var calls []call
	for line := range bytes.Lines(history) {
		var e script.Event
		if json.Unmarshal(line, &e) == nil && e.Kind == script.Begin {
			calls = append(calls, call{e.Command, e.Env, decode[map[string]any](h.t, string(e.Config))})
		}
	}
	return calls
}

// heldNetwork has a plugin whose ADDs last until they are released.
const heldNetwork = `{"cniVersion": "1.0.0", "name": "held", "plugins": [{"type": "puppet", "on": {"ADD": {"hold": true}}}]}`

// fillQueue starts ADDs on the heldNetwork, one after another, each once status
// shows the one before. It returns the function that lets them end, and waits.
func (h *host) fillQueue(count int) (release func()) {
	h.t.Helper()
	nw := h.network()
	errs := make([]error, count)
	var adds sync.WaitGroup
	h.t.Cleanup(func() {
		_ = os.WriteFile(h.Path(script.AllGo), nil, 0o644) // in case the test ends early
		adds.Wait()
	})
	for i := range count {
		p := h.Pod("shop", fmt.Sprint("web-", i))
		adds.Go(func() { errs[i] = nw.Add(h.t.Context(), p) })
		rig.Eventually(h.t, "the ADD to show in status", func() error {
			s := h.status(0)
			if len(s.Calls) <= i || s.Calls[i].State == "locking" {
				return fmt.Errorf("it shows %+v", s.Calls)
			}
			return nil
		})
	}
	return func() {
		h.t.Helper()
		h.must(os.WriteFile(h.Path(script.AllGo), nil, 0o644))
		adds.Wait()
		for _, err := range errs {
			h.must(err)
		}
	}
}
