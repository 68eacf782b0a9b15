package ctl_test

import (
	"io/fs"
	"os"
	"strings"

	"testing"

	"github.com/sluice-cni/sluice/test/internal/rig"
)

const podmanSource, podmanAside = "87-podman-bridge.conflist", "87-podman-bridge.conflist.wrapped"

func podmanHost(t *testing.T) *host {
	t.Helper()
	h := bridgeHost(t)
	h.must(os.Rename(h.conf("10-bridge.conflist"), h.conf(podmanSource)))
	h.edit(podmanSource, `"name": "br"`, `"name": "podman"`)
	h.write("cni.lock", "")
	return h
}

func (h *host) wantConfigs(want ...string) {
	h.t.Helper()
	paths, err := fs.Glob(os.DirFS(h.confDir), "*.conflist*")
	h.must(err)
	equal(h.t, "the configs", want, paths)
}

func TestPodmansConfigIsSetAsideAndPutBack(t *testing.T) {
	h := podmanHost(t)
	source := h.read(podmanSource)
	h.unchanged(func() { contains(t, h.ctl(0, "install", "--dry-run").stdout, "would rename", podmanAside) })
	h.ctl(0, "install")
	h.wantConfigs(ourConfig, podmanAside)
	h.unchanged(func() { h.ctl(0, "install") })
	h.wantCheck("source", "ok")

	h.edit(podmanAside, "10.22.0.0", "10.23.0.0")
	equal(t, "a new pod's address", "10.23.0.2", h.startPod("web").Addr(0).String())
	h.write(podmanSource, source) // as a package may
	h.wantCheck("source", "warning", "duplicate")
	h.ctl(0, "install")
	h.wantConfigs(ourConfig, podmanAside)

	if said := h.ctl(0, "uninstall").stderr; said != "" {
		t.Errorf("uninstall said %s", said)
	}
	h.wantConfigs(podmanSource)
	equal(t, "the source", source, h.read(podmanSource))
}

func TestPodmanGetsItsConfigBackWhenAnotherIsWrapped(t *testing.T) {
	h := podmanHost(t)
	h.ctl(0, "install")
	h.write("10-cluster.conflist", `{"cniVersion": "1.0.0", "name": "cluster", "plugins": [{"type": "bridge"}]}`)
	h.ctl(0, "install")
	h.wantConfigs(ourConfig, "10-cluster.conflist", podmanSource)
}

func TestANetworkThatPodmanRemovedStaysRemoved(t *testing.T) {
	h := podmanHost(t)
	h.ctl(0, "install")
	h.must(os.Remove(h.conf(ourConfig)))
	h.refuses([]string{"install"}, "no network config")
	h.unchanged(func() { contains(t, h.ctl(0, "uninstall").stderr, podmanAside, "rename it") })
}

func TestPodmansNetworkOutlivesAKillAtEveryStep(t *testing.T) {
	h := podmanHost(t)
	for _, command := range []string{"install", "uninstall"} {
		for step, killed := 1, true; killed; step++ {
			if command == "uninstall" {
				h.ctl(0, "install")
			}
			h.must(h.Do(func() (err error) {
				killed, err = killAt(h.command(command), step)
				return err
			}))
			equal(t, "the network", "podman", h.network().List.Name)
			h.ctl(0, "uninstall")
			h.wantConfigs(podmanSource)
		}
	}
}

func TestPodmanPicksItsNetworkByName(t *testing.T) {
	h := podmanHost(t)
	h.ctl(0, "install")
	h.write("1st.conflist", strings.Replace(secondNetwork, `"name": "second"`, `"name": "1st"`, 1))
	p := h.Pod("", "web")
	p.Runtime.Args = nil // podman sends no UID
	h.must(h.network().Add(rig.Context(t), p))
	equal(t, "its address", "10.22.0.2", p.Addr(0).String())
}

func TestPodmanStillSeesTheSubnetOfANetworkThatItMade(t *testing.T) {
	h := podmanHost(t)
	h.must(os.Rename(h.conf(podmanSource), h.conf("shop.conflist")))
	h.edit("shop.conflist", `"name": "podman"`, `"name": "shop"`)
	h.refuses([]string{"install"}, "podman must see")
	h.impersonate("firewall")
	h.setPlugin("shop.conflist", "firewall", true)
	source := h.read("shop.conflist")
	for range 2 {
		h.ctl(0, "install")
		plugins := h.network().List.Plugins
		equal(t, "the list", []any{2, "bridge", "sluice"}, []any{len(plugins), plugins[0].Network.Type, plugins[1].Network.Type})
	}
	h.delAsContainerd(h.startPod("web"))
	equal(t, "the calls of the wrapped plugin", 2, len(h.takeCalls()))
	h.ctl(0, "uninstall")
	equal(t, "the source", source, h.read("shop.conflist"))
}
