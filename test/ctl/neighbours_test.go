package ctl_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/containernetworking/cni/libcni"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

const secondNetwork = `{"cniVersion": "1.0.0", "name": "second", "plugins": [
	{"type": "bridge", "bridge": "second", "ipam": {"type": "host-local", "subnet": "10.23.0.0/24"}}]}`

// networkOfCRIO loads the first config whose plugins pass libcni's test, as CRI-O does.
func (h *host) networkOfCRIO() *rig.Network {
	h.t.Helper()
	files, err := libcni.ConfFiles(h.confDir, []string{".conf", ".conflist", ".json"})
	h.must(err)
	for _, file := range files {
		nw := h.networkFrom(file)
		if _, err := nw.CNI.ValidateNetworkList(rig.Context(h.t), nw.List); err == nil {
			return nw
		}
	}
	h.t.Fatal("CRI-O finds no network")
	return nil
}

func TestALeftoverConfigIsNotWrapped(t *testing.T) {
	for _, tc := range []struct{ name, file, text, words string }{
		{"plugin gone", "05-old.conf", `{"cniVersion": "0.3.1", "name": "old", "type": "weave-net"}`, `"weave-net" is not in`},
		{"second plugin gone", "00-a.conflist", `{"cniVersion": "0.3.1", "name": "old", "plugins": [{"type": "bridge"}, {"type": "gone"}]}`, `"gone" is not in`},
		{"plugin too old", "05-old.conflist", `{"cniVersion": "0.4.0", "cniVersions": ["1.0.0"], "name": "old", "plugins": [{"type": "portmap"}]}`, "not 1.0.0"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			h := bridgeHost(t)
			h.provideOld("portmap", upToV040)
			h.write(tc.file, tc.text)
			h.refuses([]string{"install"}, tc.file, tc.words, "CRI-O", "10-bridge.conflist", "--bin-dir", "--force")
			h.networkOfCRIO().MustAdd("shop", "unwrapped")
			contains(t, h.ctl(0, "install", "--force", "--dry-run").stdout, tc.file)

			h.must(os.Remove(h.conf(tc.file)))
			h.ctl(0, "install")
			h.networkOfCRIO().MustAdd("shop", "wrapped")
			equal(t, "the records", 1, len(h.Records()))
		})
	}
}

// runNamed starts a process that has this name and these arguments, and does nothing.
func (h *host) runNamed(name string, args ...string) {
	h.t.Helper()
	program := filepath.Join(h.t.TempDir(), name)
	h.must(os.WriteFile(program, []byte("#!/bin/sh\nread -r line\n"), 0o755))
	cmd := exec.Command(program, args...)
	stdin, err := cmd.StdinPipe()
	h.must(err)
	h.must(h.Do(cmd.Start))
	h.t.Cleanup(func() { _, _ = stdin.Close(), cmd.Wait() })
}

// runContainerd shows install what it would see of a containerd with these settings.
func (h *host) runContainerd(cniSettings string) (config string) {
	h.t.Helper()
	config = filepath.Join(h.t.TempDir(), "config.toml")
	h.must(os.WriteFile(config, fmt.Appendf(nil, "version = 2\n[plugins.'io.containerd.grpc.v1.cri'.cni]\nconf_dir = %q\n%s\n", h.confDir, cniSettings), 0o644))
	h.runNamed("containerd", "--log-level", "info", "--config", config)
	return config
}

func TestContainerdWithSeveralConfigs(t *testing.T) {
	for _, tc := range []struct {
		settings string
		second   bool
		words    string
	}{
		{"max_conf_num = 2", true, "10-bridge.conflist twice and pods lose the network of 20-second.conflist"},
		{"max_conf_num = 2", false, "10-bridge.conflist twice"},
		{"max_conf_num = 0", true, "10-bridge.conflist twice"},
		{"bin_dir = '/usr/lib/cni'", false, "looks for plugins in /usr/lib/cni"},
	} {
		t.Run(tc.settings, func(t *testing.T) {
			h := bridgeHost(t)
			if tc.second {
				h.write("20-second.conflist", secondNetwork)
			}
			config := h.runContainerd(tc.settings)
			h.runNamed("kubelet")
			h.refuses([]string{"install"}, config, tc.words)
			contains(t, h.ctl(0, "install", "--force").stderr, tc.words)
			h.wantCheck("runtime", "failed", tc.words)
		})
	}
}

func TestContainerdWithOneConfigIsNoCauseForWarning(t *testing.T) {
	h := bridgeHost(t)
	h.write("20-second.conflist", secondNetwork)
	contains(t, h.ctl(0, "install", "--dry-run").stderr, "max_conf_num")
	h.runContainerd(fmt.Sprintf("max_conf_num = 1\nbin_dirs = ['/usr/lib/cni', %q]", h.binDir))
	h.runNamed("kubelet")
	equal(t, "warnings", "", h.ctl(0, "install").stderr)
	h.status(0)
}

func TestAContainerdThatRunsNoPodsIsIgnored(t *testing.T) {
	h := bridgeHost(t)
	h.runContainerd("bin_dir = '/usr/lib/cni'")
	h.ctl(0, "install", "--dry-run")

	h.runContainerd("max_conf_num = 2")
	h.runNamed("kubelet")
	h.runNamed("crio")
	h.ctl(0, "install")
	h.status(0)
}

func TestStatusNamesALeftoverMultus(t *testing.T) {
	h := bridgeHost(t)
	h.write("00-multus.conf", `{"cniVersion": "0.3.1", "name": "multus", "type": "multus"}`)
	h.ctl(0, "install")
	h.networkOfCRIO().MustAdd("shop", "web")
	h.wantCheck("runtime", "failed", "00-multus.conf", "left over")
}

func TestOVSKeepsContainerdsSecondNetwork(t *testing.T) {
	h := newHost(t, node.Options{OVS: true})
	h.runContainerd("max_conf_num = 2")
	h.write("10-held.conflist", heldNetwork)
	h.write("20-second.conflist", secondNetwork)
	h.refuses(installOVS, "lose the network of 20-second.conflist")

	h.must(os.Remove(h.conf("10-held.conflist")))
	contains(t, h.ctl(0, installOVS...).stderr, "20-second.conflist too, as a second interface")
	h.status(0)
}

// The agent's container shows it no containerd, and the config may be anywhere.
func TestPodsShowThatSeveralConfigsAreUsed(t *testing.T) {
	h := bridgeHost(t)
	h.write("20-second.conflist", secondNetwork)
	p := h.startPod("web")
	second := h.networkFrom(h.conf("20-second.conflist"))
	p.Runtime.IfName = "net1" // as Multus names it
	h.must(second.Add(rig.Context(t), p))
	h.ctl(0, "install", "--dry-run")

	p.Runtime.IfName = "eth1"
	h.must(second.Add(rig.Context(t), p))
	h.refuses([]string{"install"}, "shop/web", "max_conf_num", "lose the network of 20-second.conflist")

	// The way that the error names.
	wrapped := strings.NewReplacer(`"plugins": [`, `"plugins": [{"type": "sluice", "delegates": [`, "]}", "]}]}").Replace(h.read("10-bridge.conflist"))
	h.write("10-bridge.conflist", wrapped)
	h.ctl(0, "install")
	equal(t, "the configs", 2, len(h.snapshot(h.confDir)))
	h.startPod("wrapped")
	h.status(0)
}
