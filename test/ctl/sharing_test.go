package ctl_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/renameio/v2"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

const flannelConfig, chainedConfig = "10-flannel.conflist", "05-chained.conflist"

func sharedHost(t *testing.T) *host {
	t.Helper()
	h := fixtureHost(t, "flannel")
	h.impersonate("mesh", "chained")
	return h
}

func TestAMeshThatAppendsToOurConfigRunsOnce(t *testing.T) {
	h := sharedHost(t)
	h.setPlugin(flannelConfig, "mesh", true)
	h.ctl(0, "install")
	h.wantPlugins("flannel", "portmap", "mesh")
	h.setPlugin(ourConfig, "mesh", true)
	h.wantPlugins("flannel", "portmap", "mesh")
	h.ctl(0, "install", "--workers", "3")
	h.wantPlugins("flannel", "portmap", "mesh")
	h.store(ourConfig, h.load(ourConfig))
	h.unchanged(func() { contains(t, h.ctl(0, "install").stdout, "nothing to change") })

	// It takes itself out of the first file only.
	h.setPlugin(ourConfig, "mesh", false)
	h.must(os.Remove(h.bin("mesh")))
	h.wantPlugins("flannel", "portmap")
	contains(t, h.ctl(0, "status").stdout, "mesh is left out")
	h.ctl(0, "uninstall")
	h.wantPlugins("flannel", "portmap")
}

func TestAnIstioThatCameAndWentUnseenDoesNotRun(t *testing.T) {
	h := sharedHost(t)
	h.impersonate("istio-cni")
	h.setPlugin(flannelConfig, "istio-cni", true)
	h.ctl(0, "install")
	h.must(os.Remove(h.bin("istio-cni")))
	h.wantPlugins("flannel", "portmap")
}

func TestWhatOthersAddedToOurConfigOutlivesIt(t *testing.T) {
	h := sharedHost(t)
	h.ctl(0, "install")
	h.setPlugin(ourConfig, "mesh", true)
	h.ctl(0, "uninstall", "--purge")
	h.wantPlugins("flannel", "portmap", "mesh")
	entries, err := os.ReadDir(h.confDir)
	h.must(err)
	equal(t, "the number of files", 2, len(entries))
}

func TestTheAgentLeavesAMeshAndACopyAlone(t *testing.T) {
	h := sharedHost(t)
	h.startAgent(rig.BinDir())
	h.awaitAgent("200 OK")
	for round := range 4 { // more than the losses after which it would back off
		h.setPlugin(ourConfig, "mesh", false)
		h.setPlugin(ourConfig, "mesh", true)
		h.chain(chainedConfig, "chained")
		value := strings.Repeat("x", round+1)
		h.edit(flannelConfig, `"type": "flannel"`, `"`+value+`": 1, "type": "flannel"`)
		rig.Eventually(t, "the agent to follow", func() error {
			if !strings.Contains(h.read(ourConfig), `"`+value+`"`) {
				return errors.New("it has not")
			}
			return nil
		})
		h.wantPlugins("flannel", "portmap", "chained", "mesh")
		h.awaitAgent("200 OK")
	}
	equal(t, "the configs", []string{ourConfig, chainedConfig, flannelConfig, "99-loopback.conf"}, h.configs())
}

func TestAChainedCNIThatCopiesOurConfig(t *testing.T) {
	for _, name := range []string{chainedConfig, "00-merged.conflist"} {
		t.Run(name, func(t *testing.T) {
			h := sharedHost(t)
			h.ctl(0, "install")
			h.chain(name, "chained")
			copied := h.read(name)
			h.wantPlugins("flannel", "portmap", "chained")
			h.status(0)
			h.ctl(0, "install")
			h.wantPlugins("flannel", "portmap", "chained")
			equal(t, "its file", copied, h.read(name))

			// Without Sluice the copy would outlive the file that it was made from.
			h.must(os.Remove(h.conf(flannelConfig)))
			h.wantPlugins("flannel", "portmap", "chained")
			h.ctl(0, "uninstall", "--purge")
			h.wantPlugins("flannel", "portmap", "chained")
		})
	}
}

func TestOthersBuildOnTheOVSNetworkToo(t *testing.T) {
	h := newHost(t, node.Options{OVS: true})
	h.impersonate("mesh", "chained")
	h.ctl(0, installOVS...)
	h.setPlugin(ourConfig, "mesh", true)
	h.chain(chainedConfig, "chained")
	for _, name := range []string{"before", "after"} {
		h.startPod(name)
		var ran []any
		for _, c := range h.takeCalls() {
			ran = append(ran, c.Config["type"])
		}
		equal(t, "the other plugins", []any{"chained", "mesh"}, ran)
		h.ctl(0, "install", "--ovs", "--workers", "3")
	}
	h.refuses([]string{"uninstall"}, chainedConfig, "remove that file first")
}

// Each of these writes its config anew whenever its pod starts.
func TestNewPodsGetTheSourceAsItIsNow(t *testing.T) {
	inPlace := func(h *host, name, text string) { h.write(name, text) }
	byRename := func(h *host, name, text string) { h.must(renameio.WriteFile(h.conf(name), []byte(text), 0o644)) }
	anew := func(h *host, name, text string) {
		h.must(os.Remove(h.conf(name)))
		h.write(name, text)
	}
	for _, tc := range []struct {
		fixture, file, old, new string
		write                   func(h *host, name, text string)
	}{
		{"calico", "10-calico.conflist", `"mtu": 0`, `"mtu": 1440`, inPlace},
		{"canal", "10-canal.conflist", "made-up-token-for-tests", "a-renewed-token", inPlace},
		{"cilium", "05-cilium.conflist", `"0.3.1"`, `"1.0.0"`, byRename},
		{"flannel", flannelConfig, `"plugins": [`, `"plugins": [{"type": "bandwidth", "capabilities": {"bandwidth": true}},`, anew},
		{"kindnet", "10-kindnet.conflist", "10.244.0.0", "10.244.1.0", byRename},
		{"aws", "10-aws.conflist", `"9001"`, `"1500"`, inPlace},
		{"dropins", "10-base.conflist", `"1.1.0"`, `"0.3.1"`, inPlace},
	} {
		t.Run(tc.fixture, func(t *testing.T) {
			h := fixtureHost(t, tc.fixture)
			h.ctl(0, "install")
			contains(t, h.read(tc.file), tc.old)
			tc.write(h, tc.file, strings.Replace(h.read(tc.file), tc.old, tc.new, 1))
			p := h.Pod("shop", "web")
			p.Runtime.CapabilityArgs = map[string]any{"bandwidth": map[string]int{"IngressRate": 1000}}
			adds := func(nw *rig.Network) []call {
				h.must(nw.Add(rig.Context(t), p))
				calls := h.takeCalls()
				h.everyVerb(nw, p)
				return calls
			}
			equal(t, "the calls", adds(h.networkFrom(h.conf(tc.file))), adds(h.network()))
			h.wantCheck("source", "ok", "as it is now")
		})
	}
}

func TestNoPodStartsWhileTheSourceIsBroken(t *testing.T) {
	h := sharedHost(t)
	h.ctl(0, "install")
	running := h.network().MustAdd("shop", "running")
	h.write(flannelConfig, h.read(flannelConfig)[:40])
	added, _, err := h.tryPod(h.network())
	if rig.Code(err) != 11 || !strings.Contains(err.Error(), flannelConfig) || len(added) > 0 {
		t.Errorf("got %v after %q, want code 11 that names the file", err, added)
	}
	h.delAsContainerd(running)
	equal(t, "the plugins that saw the DEL", 2, len(h.takeCalls()))
}

func TestAnotherNetworkTakesOverWithNoAgent(t *testing.T) {
	h := bridgeHost(t)
	h.ctl(0, "install")
	old := h.startPod("old")
	h.write("05-new.conflist", `{"cniVersion": "0.4.0", "name": "new", "plugins": [
		{"type": "bridge", "bridge": "new0", "isGateway": true, "ipam": {"type": "host-local", "subnet": "10.23.0.0/24"}}]}`)
	fresh := h.startPod("fresh")
	equal(t, "the new pod's address", "10.23.0.2", fresh.Addr(0).String())
	h.wantCheck("source", "warning", "05-new.conflist")
	h.delAsCRIO(old)
	h.delAsCRIO(fresh)
	h.wantNoLeases()
}

func (h *host) wantNoLeases() {
	h.t.Helper()
	leases, err := filepath.Glob(h.Path("/var/lib/cni/networks/*/10.*"))
	h.must(err)
	equal(h.t, "the addresses in use", 0, len(leases))
}

func TestNoConfigIsWrittenForAFolderThatLacksTheNetworksPlugin(t *testing.T) {
	h := sharedHost(t)
	h.must(os.Remove(h.bin("flannel")))
	h.refuses([]string{"install"}, `"flannel" is not in`, "--bin-dir")

	// As an earlier release has left it.
	h.ctl(0, "install", "--force")
	t.Setenv("KUBERNETES_SERVICE_HOST", "192.0.2.1")
	h.startAgent(rig.BinDir())
	h.awaitAgent("503", "cni.binDir")
	equal(t, "the configs", []string{flannelConfig, "99-loopback.conf"}, h.configs())
	h.impersonate("flannel")
	h.awaitAgent("200 OK")
}

// In the agent's pod, k3s's links lead out of the folder that is mounted.
func TestTheAgentTrustsALinkThatItCannotFollow(t *testing.T) {
	h := sharedHost(t)
	h.must(errors.Join(os.Remove(h.bin("flannel")), os.Symlink("/var/lib/rancher/k3s/data/0123/bin/cni", h.bin("flannel"))))
	t.Setenv("KUBERNETES_SERVICE_HOST", "192.0.2.1")
	h.startAgent(rig.BinDir())
	h.awaitAgent("200 OK")
	equal(t, "the first config", ourConfig, h.configs()[0])
}

func TestADELReachesAPluginThatTheSourceHasDropped(t *testing.T) {
	h := sharedHost(t)
	h.ctl(0, "install")
	h.setPlugin(flannelConfig, "portmap", false)
	added, deleted, err := h.tryPod(h.network())
	h.must(err)
	slices.Sort(deleted)
	equal(t, "the plugins of an ADD and a DEL", [][]string{{"flannel"}, {"flannel", "portmap"}}, [][]string{added, deleted})
}

func TestUninstallLeavesTheSourceAsItWas(t *testing.T) {
	t.Run("all drop-ins", func(t *testing.T) {
		h := fixtureHost(t, "dropins")
		list := h.load("10-base.conflist")
		delete(list, "plugins")
		h.store("10-base.conflist", list)
		h.ctl(0, "install")
		h.ctl(0, "uninstall")
		equal(t, "the source", list, h.load("10-base.conflist"))
	})
	t.Run("with the wrong plugin folder", func(t *testing.T) {
		h := sharedHost(t)
		h.impersonate("istio-cni")
		h.setPlugin(flannelConfig, "istio-cni", true)
		h.ctl(0, "install")
		h.ctl(0, "uninstall", "--bin-dir", t.TempDir())
		h.wantPlugins("flannel", "portmap", "istio-cni")
	})
}

func TestMultusIsLeftWithTheSource(t *testing.T) {
	const multus, source = "00-multus.conf", "10-kindnet.conflist"
	t.Run("thick", func(t *testing.T) {
		h := fixtureHost(t, "multus")
		before := h.load(multus)
		h.ctl(0, "install")
		h.edit(multus, source, ourConfig)
		h.ctl(0, "uninstall", "--purge")
		equal(t, "its config", before, h.load(multus))
	})
	t.Run("thin", func(t *testing.T) {
		h := fixtureHost(t, "multus")
		h.ctl(0, "install")
		h.store(multus, object{"cniVersion": "0.3.1", "name": "multus", "type": "multus", "delegates": []any{h.load(ourConfig)}})
		h.ctl(0, "uninstall", "--purge")
		equal(t, "its copy", []any{h.load(source)}, h.load(multus)["delegates"].([]any))
	})
}

func TestUpgradeTakesOverAnInstallUnderPods(t *testing.T) {
	for _, by := range []string{"install", "the agent"} {
		t.Run(by, func(t *testing.T) {
			h := bridgeHost(t)
			h.impersonate("mesh", "chained")
			current := h.sluicectl
			h.sluicectl = filepath.Join(rig.LastReleaseDir(t), "sluicectl")
			h.ctl(0, "install", "--workers", "5")
			forContainerd, forCRIO := h.startPod("containerd"), h.startPod("cri-o")
			h.setPlugin(ourConfig, "mesh", true)
			h.chain(chainedConfig, "chained")

			if h.sluicectl = current; by == "install" {
				h.ctl(0, "install")
				contains(t, h.read(ourConfig), `"workers": 5`)
			} else {
				h.startAgent(rig.BinDir())
				h.awaitAgent("200 OK")
			}
			h.status(0)
			fresh := h.startPod("fresh")
			equal(t, "the other plugins' calls", 2, len(h.takeCalls()))
			h.must(fresh.Ping(rig.Context(t), forCRIO.Addr(0)))
			h.delAsContainerd(forContainerd)
			h.delAsCRIO(forCRIO)
			h.delAsCRIO(fresh)
			h.wantNoLeases()
		})
	}
}
