//go:build dist

package ctl_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/test/internal/rig"
)

func readJSON[T any](t *testing.T, path string) (value T) {
	t.Helper()
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, &value)
	}
	if err != nil {
		t.Fatal(err)
	}
	return value
}

// An ociDocument is an index or a manifest.
type ociDocument struct{ Manifests, Layers []ociDescriptor }

type ociDescriptor struct {
	Digest      string
	Annotations map[string]string
	Platform    struct{ Architecture string }
}

// unpackImage returns an archive's name, and a folder with the files of each of its architectures.
func unpackImage(t *testing.T, archive string) (name string, roots map[string]string) {
	dir, roots := t.TempDir(), map[string]string{}
	outside(t, dir, "tar", "-xf", archive)
	blob := func(d ociDescriptor) string { return dir + "/blobs/" + strings.Replace(d.Digest, ":", "/", 1) }
	top := readJSON[ociDocument](t, dir+"/index.json").Manifests[0]
	for _, image := range readJSON[ociDocument](t, blob(top)).Manifests {
		roots[image.Platform.Architecture] = t.TempDir()
		for _, layer := range readJSON[ociDocument](t, blob(image)).Layers {
			outside(t, roots[image.Platform.Architecture], "tar", "-xf", blob(layer))
		}
	}
	return top.Annotations["org.opencontainers.image.ref.name"], roots
}

// emulator is Debian 13's, since that of Debian 12 gives no pidfd for a child.
func emulator(arch string) string {
	return rig.Root() + "/bin/debian/qemu/root/usr/bin/qemu-" + map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[arch]
}

// inImage runs a program with only an image's files, under emulation if it is for another machine.
func inImage(t *testing.T, root, arch string, command ...string) string {
	t.Helper()
	if arch == runtime.GOARCH {
		return outside(t, "/", "chroot", append([]string{root}, command...)...)
	}
	return outside(t, "/", emulator(arch), append([]string{"-L", root, root + command[0]}, command[1:]...)...)
}

// Each of the two is built in a folder of its own, with another umask.
func TestDistOfATagHasItsVersionAndTheSameBytes(t *testing.T) {
	build := func(umask string) string {
		clone := t.TempDir()
		outside(t, clone, "sh", "-ec", `umask "$1"; git -c safe.directory='*' clone -q "file://$2" .; git tag v9.8.7
			mkdir bin; cp -a "$2/bin/debian" bin/; PATH=$PATH:$2/bin/conda/bin make dist REPOSITORY=example/sluice`, "sh", umask, rig.Root())
		return clone + "/dist"
	}
	dist := build("022")
	sums := outside(t, dist, "cat", "SHA256SUMS")
	equal(t, "the second run's checksums", sums, outside(t, build("077"), "cat", "SHA256SUMS"))
	equal(t, "the files that have the version", []int{10, 10}, []int{strings.Count(sums, "\n"), strings.Count(sums, "9.8.7")})
	contains(t, outside(t, dist, "tar", "-xOf", "sluice-9.8.7.tgz", "sluice/Chart.yaml", "sluice/values.yaml"), `appVersion: "9.8.7"`, "repository: example/sluice\n")

	agentName, agents := unpackImage(t, dist+"/sluice-image_9.8.7.tar")
	switchName, switches := unpackImage(t, dist+"/sluice-switch-image_9.8.7.tar")
	equal(t, "the images", "example/sluice:9.8.7 example/sluice-switch:9.8.7", agentName+" "+switchName)
	for _, arch := range []string{"amd64", "arm64"} {
		contains(t, inImage(t, agents[arch], arch, "/usr/local/bin/sluice-agent", "--version"), "v9.8.7")
		contains(t, inImage(t, agents[arch], arch, "/usr/local/bin/portmap"), "portmap")
		contains(t, inImage(t, switches[arch], arch, "/usr/bin/sluice-switch", "--version"), "v9.8.7")
		contains(t, inImage(t, switches[arch], arch, "/usr/bin/ovs-vswitchd", "--version"), "(Open vSwitch) 3.")
	}

	type component struct{ Name string }
	sbom := readJSON[struct{ Components []component }](t, dist+"/sluice_9.8.7.cdx.json")
	for _, name := range []string{"openvswitch-switch", "libc6", "github.com/containernetworking/plugins", "k8s.io/client-go"} {
		if !slices.Contains(sbom.Components, component{name}) {
			t.Errorf("the SBOM lacks %s", name)
		}
	}
}

// The plugin that the arm64 sluicectl installs is run through the emulator too.
func TestDistARM64(t *testing.T) {
	dir := t.TempDir()
	outside(t, dir, "tar", "--strip-components=1", "-xf", only(t, distDir+"/*_arm64.tar.gz"))
	h := bridgeHost(t)
	emulate := func(script, program string) {
		h.must(os.WriteFile(script, fmt.Appendf(nil, "#!/bin/sh\nexec %q %q \"$@\"", emulator("arm64"), program), 0o755))
	}
	h.sluicectl = filepath.Join(t.TempDir(), "sluicectl")
	emulate(h.sluicectl, dir+"/sluicectl")
	h.ctl(0, "install")
	h.must(os.Rename(h.Path(h.bin("sluice")), h.Path(h.bin("sluice.arm64"))))
	emulate(h.Path(h.bin("sluice")), h.bin("sluice.arm64"))
	a, b := h.startPod("a"), h.startPod("b")
	h.must(a.Ping(rig.Context(t), b.Addr(0)))
	h.delAsContainerd(a)
	contains(t, h.ctl(0, "report").stdout, "ADD: 2 calls, 0 failed", "DEL: 1 call, 0 failed")
}

func TestDistShallowCloneSaysWhatItLacks(t *testing.T) {
	clone := t.TempDir()
	outside(t, clone, "git", "-c", "safe.directory=*", "clone", "--depth", "1", "file://"+rig.Root(), ".")
	contains(t, outside(t, clone, "sh", "-c", "! make released"), "git fetch --unshallow", "make test HISTORY=no")
	contains(t, outside(t, clone, "make", "--dry-run", "test", "HISTORY=no"), "-skip Upgrade")
	outside(t, clone, "make", "released", "HISTORY=no")
}
