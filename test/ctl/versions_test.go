package ctl_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

// The versions that releases of the reference plugins speak.
const (
	upToV040 = `"0.1.0", "0.2.0", "0.3.0", "0.3.1", "0.4.0"` // 0.9
	upToV100 = upToV040 + `, "1.0.0"`                        // 1.0 to 1.5, as in Debian 12
)

// script puts a shell script in the place of a plugin.
func (h *host) script(plugin, text string) {
	h.t.Helper()
	h.must(os.RemoveAll(h.bin(plugin)))
	h.must(os.WriteFile(h.bin(plugin), []byte("#!/bin/sh\n"+text), 0o755))
}

// provideOld provides a reference plugin that, like an old release, speaks only these versions.
func (h *host) provideOld(plugin, versions string) {
	h.t.Helper()
	h.script(plugin, fmt.Sprintf(`versions='%s'
[ "$CNI_COMMAND" = VERSION ] && exec echo "{\"cniVersion\": \"1.0.0\", \"supportedVersions\": [$versions]}"
config=$(cat)
asked=$(printf %%s "$config" | grep -o '"cniVersion": *"[^"]*"' | head -n 1 | cut -d '"' -f 4)
case $versions in *"$asked"*) printf %%s "$config" | '%s'; exit ;; esac
echo '{"code": 1, "msg": "incompatible CNI versions"}'
exit 1
`, versions, filepath.Join(rig.ToolDir(), plugin)))
}

func (h *host) versions() string {
	h.t.Helper()
	list := decode[struct {
		CNIVersion  string
		CNIVersions []string
	}](h.t, h.read(ourConfig))
	return fmt.Sprint(list.CNIVersion, " ", list.CNIVersions)
}

func TestOVSBesideOldPlugins(t *testing.T) {
	withIPAM := []string{"install", "--ovs", "--datapath", "netdev", "--ovs-set", `ipam={"type": "host-local", "subnet": "10.128.0.0/24"}`}
	for _, tc := range []struct {
		old, speaks, want string
		args              []string
	}{
		{"portmap", upToV100, "1.0.0 [1.0.0]", installOVS},
		{"bandwidth", upToV040, "0.4.0 [0.4.0]", installOVS},
		{"host-local", upToV100, "1.0.0 [1.0.0]", withIPAM},
	} {
		t.Run(tc.old, func(t *testing.T) {
			h := newHost(t, node.Options{OVS: true})
			h.provide("portmap", "bandwidth", "host-local")
			h.provideOld(tc.old, tc.speaks)
			out := h.ctl(0, tc.args...)
			h.delAsContainerd(h.startPod("web"))
			contains(t, out.stderr, h.bin(tc.old), "neither STATUS nor GC")
			equal(t, "the versions", tc.want, h.versions())
			h.wantCheck("plugins", "ok")

			h.must(os.Remove(h.bin(tc.old)))
			h.provide(tc.old)
			h.ctl(0, "install")
			equal(t, "the versions after the plugin's upgrade", "1.0.0 [1.0.0 1.1.0]", h.versions())

			// This is also the node that an earlier release left.
			h.provideOld(tc.old, tc.speaks)
			h.wantCheck("plugins", "failed", h.bin(tc.old), "not 1.1.0", "sluicectl install")
			h.ctl(0, "install")
			h.startPod("later")
			h.status(0)
		})
	}
}

func TestOVSBesidePluginsThatGiveNoVersion(t *testing.T) {
	h := newHost(t, node.Options{OVS: true})
	h.provideOld("portmap", `"0.1.0", "0.2.0"`)
	h.refuses(installOVS, h.bin("portmap"), "no CNI version in common")
	h.must(os.WriteFile(h.bin("portmap"), []byte("half a download"), 0o755))
	h.refuses(installOVS, h.bin("portmap"), "exec format error")
	h.script("portmap", "kill -SEGV $$")
	h.refuses(installOVS, h.bin("portmap"), "signal 11")

	h.script("portmap", "echo what >&2; exit 3")
	contains(t, h.ctl(0, installOVS...).stderr, "does not answer VERSION")
	equal(t, "the versions", "1.0.0 [1.0.0]", h.versions())
	h.wantCheck("plugins", "warning", "does not answer VERSION")
	h.script("portmap", "kill -SEGV $$")
	h.wantCheck("plugins", "failed", "signal 11")
}

func TestAVersionSetByHandStays(t *testing.T) {
	h := newHost(t, node.Options{OVS: true})
	h.ctl(0, installOVS...)
	h.edit(ourConfig, `"cniVersion": "1.0.0"`, `"cniVersion": "0.4.0"`)
	h.unchanged(func() { h.ctl(0, "install") })
}

func TestWrappingOldPlugins(t *testing.T) {
	const source = "10-bridge.conflist"
	for _, old := range []string{"bridge", "host-local"} {
		t.Run(old, func(t *testing.T) {
			h := bridgeHost(t)
			h.provideOld(old, upToV100)
			plain := h.read(source)
			h.write(source, strings.Replace(plain, "1.0.0", "1.1.0", 1))
			h.refuses([]string{"install"}, source, h.bin(old), "not 1.1.0")

			h.write(source, strings.Replace(plain, `"name"`, `"cniVersions": ["1.0.0", "1.1.0"], "name"`, 1))
			contains(t, h.ctl(0, "install").stderr, "fewer cniVersions")
			h.startPod("web")
			h.status(0)
			h.unchanged(func() { h.ctl(0, "install") })

			h.provideOld(old, upToV040)
			h.wantCheck("plugins", "failed", h.bin(old), "not 1.0.0")
		})
	}
}
