package ctl_test

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types"

	"github.com/sluice-cni/sluice/test/internal/rig"
)

// everyVerb takes a pod through its life, and returns what the plugins saw.
func (h *host) everyVerb(nw *rig.Network, p *rig.Pod) []call {
	h.t.Helper()
	ctx := rig.Context(h.t)
	h.must(nw.Add(ctx, p))
	if err := nw.Check(ctx, p); !errors.Is(err, libcni.ErrorCheckNotSupp) {
		h.must(err)
	}
	h.must(nw.Status(ctx))
	h.must(h.Do(func() error {
		return nw.CNI.GCNetworkList(ctx, nw.List, &libcni.GCArgs{ValidAttachments: []types.GCAttachment{{ContainerID: p.Runtime.ContainerID, IfName: "eth0"}}})
	}))
	h.must(nw.Del(ctx, p))
	return h.takeCalls()
}

func TestPluginsSeeTheSameCalls(t *testing.T) {
	for _, tc := range []struct {
		fixture, source, config string
		mode                    os.FileMode
		calls                   int
	}{
		{"flannel", "10-flannel.conflist", ourConfig, 0o644, 4},
		{"canal", "10-canal.conflist", ourConfig, 0o600, 6},
		{"calico", "10-calico.conflist", ourConfig, 0o644, 6},
		{"kindnet", "10-kindnet.conflist", ourConfig, 0o644, 4},
		{"aws", "10-aws.conflist", ourConfig, 0o640, 6},
		{"ovn", "10-ovn-kubernetes.conf", ourConfig, 0o600, 5},
		{"json", "20-bridge.json", ourConfig, 0o666, 3},
		{"versions", "00-early.conflist", "00-early-sluice.conflist", 0o644, 4},
		{"dropins", "10-base.conflist", ourConfig, 0o644, 15},
		{"cilium", "05-cilium.conflist", ourConfig, 0o600, 2},
	} {
		t.Run(tc.fixture, func(t *testing.T) {
			h := fixtureHost(t, tc.fixture)
			h.must(os.Chmod(h.conf(tc.source), tc.mode))
			before := h.snapshot(h.confDir)
			p := h.Pod("shop", "web")
			p.Runtime.CapabilityArgs = map[string]any{
				"portMappings": []map[string]int{{"HostPort": 80}}, "bandwidth": map[string]int{"IngressRate": 1000}, "dns": map[string]int{},
				"cgroupPath": "/kubepods/besteffort/pod1", "io.kubernetes.cri.pod-annotations": map[string]string{"a": "b"},
			}
			unwrapped := h.everyVerb(h.network(), p)
			equal(t, "the number of calls", tc.calls, len(unwrapped))

			contains(t, h.ctl(0, "install").stdout, "Installed", tc.source)
			equal(t, "the calls", unwrapped, h.everyVerb(h.network(), p))
			equal(t, "the class in the log", "besteffort", h.Records()[0].Class)
			h.status(0)

			info, err := os.Stat(h.conf(tc.config))
			h.must(err)
			equal(t, "the mode", tc.mode, info.Mode())
			if filepath.Ext(tc.source) == ".conflist" {
				ours := decode[map[string]any](t, h.read(tc.config))
				for key, value := range decode[map[string]any](t, h.read(tc.source)) {
					if key != "plugins" {
						equal(t, "the key "+key, value, ours[key])
					}
				}
			}

			h.unchanged(func() { contains(t, h.ctl(0, "install").stdout, "nothing to change") })
			h.ctl(0, "uninstall")
			equal(t, "the folder after uninstall", before, h.snapshot(h.confDir))
		})
	}
}

func TestMultusStaysFirst(t *testing.T) {
	h := fixtureHost(t, "multus")
	p := h.Pod("shop", "web")
	unwrapped := h.everyVerb(h.networkFrom(h.conf("10-kindnet.conflist")), p)
	contains(t, h.ctl(0, "install").stderr, "Restart its pod")
	equal(t, "the network that the runtime picks", "multus", h.network().List.Name)
	equal(t, "the calls", unwrapped, h.everyVerb(h.networkFrom(h.conf(ourConfig)), p))
	h.wantCheck("config", "failed", "Multus", "restart")

	h.edit("00-multus.conf", "10-kindnet.conflist", ourConfig)
	h.wantCheck("config", "ok", "under Multus")
	h.unchanged(func() { equal(t, "warnings", "", h.ctl(0, "install").stderr) })

	// The other kind of Multus keeps a copy of the config.
	h.write("00-multus.conf", `{"cniVersion": "0.3.1", "name": "multus", "type": "multus", "delegates": [`+h.read(ourConfig)+`]}`)
	h.wantCheck("config", "ok", "under Multus")
	h.unchanged(func() { equal(t, "warnings", "", h.ctl(0, "install").stderr) })
	contains(t, h.ctl(0, "install", "--workers", "3").stderr, "Restart its pod")
	h.wantCheck("config", "failed", "an earlier copy", "restart")
	// As it restarts it encodes the config anew, with the keys in another order.
	copied, err := json.Marshal(decode[map[string]any](t, h.read(ourConfig)))
	h.must(err)
	h.write("00-multus.conf", `{"cniVersion": "0.3.1", "name": "multus", "type": "multus", "delegates": [`+string(copied)+`]}`)
	h.wantCheck("config", "ok", "under Multus")
	h.ctl(0, "uninstall")

	h.must(os.Remove(h.conf("10-kindnet.conflist")))
	h.refuses([]string{"install"}, "only Multus")
}

func TestCiliumExclusive(t *testing.T) {
	h := fixtureHost(t, "cilium")
	before := h.snapshot(h.confDir)
	contains(t, h.ctl(0, "install").stderr, "exclusive mode", "cni.exclusive=false")

	setAside := func() { h.must(os.Rename(h.conf(ourConfig), h.conf(ourConfig+".cilium_bak"))) }
	setAside()
	h.wantCheck("config", "failed", "exclusive mode", "cni.exclusive=false")
	h.refuses([]string{"install"}, "exclusive mode", "cni.exclusive=false", "--force")
	h.ctl(0, "install", "--force")
	h.status(0)
	h.unchanged(func() { h.ctl(0, "install") })

	setAside()
	h.ctl(0, "uninstall")
	equal(t, "the folder after uninstall", before, h.snapshot(h.confDir))
}

func TestMovingPluginFolder(t *testing.T) {
	h := bridgeHost(t)
	current, next := filepath.Join(t.TempDir(), "current"), t.TempDir()
	h.must(os.Symlink(h.binDir, current))
	h.binDir = current
	contains(t, h.ctl(0, "install").stderr, "symbolic link", "k3s")
	h.startPod("before")

	h.must(errors.Join(os.Remove(current), os.Symlink(next, current)))
	h.provide("bridge", "host-local")
	h.wantCheck("plugins", "failed", "lacks sluice", "sluicectl install")
	h.ctl(0, "install")
	h.startPod("after")
}

func TestNeverWrapsItself(t *testing.T) {
	h := fixtureHost(t, "flannel")
	h.ctl(0, "install")
	h.write("05-mine.conflist", `{"cniVersion": "1.0.0", "name": "mine", "plugins": [{"type": "sluice", "delegates": [{"type": "ptp"}]}]}`)
	contains(t, h.ctl(0, "install").stderr, "05-mine.conflist runs sluice already")
	equal(t, "the network that the runtime picks", "mine", h.network().List.Name)
	h.network().MustAdd("shop", "web")
	h.status(0)
	h.unchanged(func() { contains(t, h.ctl(0, "uninstall").stderr, "did not write it") })
}

func TestBadSources(t *testing.T) {
	const name = "10-flannel.conflist"
	h := fixtureHost(t, "flannel")
	good := h.read(name)
	for _, tc := range []struct{ text, words string }{
		{"\ufeff" + good, "line 1: it starts with a byte-order mark"},
		{strings.Replace(good, "true}}\n", "true}},\n", 1), "line 6: a stray comma"},
		{good[:100], "half-written"},
		{"", "half-written"},
		{strings.Replace(good, "0.3.1", "0.2.0", 1), `cniVersion "0.2.0"`},
		{strings.Replace(good, `"overlay"`, `""`, 1), `name is ""`},
		{strings.Replace(good, "overlay", "my net", 1), `name is "my net"`},
	} {
		h.write(name, tc.text)
		h.refuses([]string{"install"}, name, tc.words)
	}

	h.write(name, good)
	h.ctl(0, "install")
	h.write(name, good[:100])
	h.refuses([]string{"install"}, "half-written")
	h.write(name, strings.ReplaceAll(good, "\n", "\r\n"))
	h.status(0)
	h.unchanged(func() { contains(t, h.ctl(0, "install").stdout, "nothing to change") })
}

func TestDryRun(t *testing.T) {
	h := fixtureHost(t, "canal")
	type result struct {
		DryRun  bool
		Changes json.RawMessage
	}
	var planned result
	h.unchanged(func() {
		text := h.ctl(0, "install", "--dry-run").stdout
		contains(t, text, "would create "+h.bin("sluice"), "would create "+h.conf(ourConfig), `+      "type": "sluice",`, "(hidden)", "nothing changed")
		if strings.Contains(text, "made-up-token") {
			t.Errorf("the token shows in:\n%s", text)
		}
		planned = decode[result](t, h.ctl(0, "install", "--dry-run", "--json").stdout)
	})
	done := decode[result](t, h.ctl(0, "install", "--json").stdout)
	equal(t, "the changes", planned, result{!done.DryRun, done.Changes})
	contains(t, h.read(ourConfig), "made-up-token")

	h.unchanged(func() {
		contains(t, h.ctl(0, "install", "--dry-run", "--workers", "7").stdout, "would update", `+      "workers": 7,`)
		contains(t, h.ctl(0, "uninstall", "--dry-run", "--purge").stdout, "would remove "+h.conf(ourConfig), "would remove "+h.bin("sluice"))
	})
}
