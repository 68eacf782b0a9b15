//go:build dist

package ctl_test

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/test/internal/rig"
)

var distDir = filepath.Join(rig.Root(), "dist")

func only(t *testing.T, pattern string) string {
	t.Helper()
	paths, _ := filepath.Glob(pattern)
	if len(paths) != 1 {
		t.Fatalf("%s matches %q, want one file; run make test-dist", pattern, paths)
	}
	return paths[0]
}

// useRelease installs Sluice on the node, and then runs a benchmark.
func (h *host) useRelease(sluicectl string) {
	h.t.Helper()
	h.installWith(sluicectl)
	// The benchmark makes nodes of its own.
	contains(h.t, outside(h.t, h.t.TempDir(), sluicectl, "bench", "--pods", "5", "--rounds", "1"), "sluice")
}

func TestDistFiles(t *testing.T) {
	sums := outside(t, distDir, "sha256sum", "--check", "--strict", "SHA256SUMS")
	chart, unpacked := only(t, distDir+"/sluice-*.tgz"), t.TempDir()
	contains(t, sums, filepath.Base(chart))
	outside(t, unpacked, "tar", "-xf", chart)
	contains(t, outside(t, unpacked, "cat", "sluice/files/sluice.rules.yaml", "sluice/Chart.yaml"),
		"SluiceAddsFailing", "version: "+strings.TrimSuffix(strings.TrimPrefix(filepath.Base(chart), "sluice-"), ".tgz"))
	for arch, want := range map[string]struct {
		rpm     string
		machine elf.Machine
	}{"amd64": {"x86_64", elf.EM_X86_64}, "arm64": {"aarch64", elf.EM_AARCH64}} {
		tarball, deb, rpm := only(t, distDir+"/*_"+arch+".tar.gz"), only(t, distDir+"/*_"+arch+".deb"), only(t, distDir+"/*."+want.rpm+".rpm")
		contains(t, sums, filepath.Base(tarball), filepath.Base(deb), filepath.Base(rpm))
		dir := t.TempDir()
		outside(t, dir, "tar", "--strip-components=1", "-xf", tarball)
		outside(t, dir, "dpkg-deb", "--extract", deb, ".")
		inRPM := strings.Fields(outside(t, dir, "rpm", "--dbpath", t.TempDir(), "--query", "--list", "--package", rpm))
		for _, path := range []string{"/usr/bin/sluicectl", "/usr/bin/sluice-agent", "/usr/lib/systemd/system/sluice-agent.service", "/usr/share/doc/sluice/LICENSE"} {
			if _, err := os.Stat(dir + path); err != nil || !slices.Contains(inRPM, path) {
				t.Errorf("%s: a package lacks %s: %v", arch, path, err)
			}
		}
		for _, name := range []string{"sluice", "sluice-ovs", "sluicectl", "sluice-agent", "sluice-nri", "sluice-standin"} {
			outside(t, dir, "cmp", name, "usr/lib/sluice/"+name)
			program, err := elf.Open(filepath.Join(dir, name))
			if err != nil {
				t.Fatal(err)
			}
			if program.Machine != want.machine || program.Section(".interp") != nil || !slices.Contains(inRPM, "/usr/lib/sluice/"+name) {
				t.Errorf("%s: %s is for %v, not static, or not in the rpm", arch, name, program.Machine)
			}
			_ = program.Close()
		}
	}
}

func TestDistDeb(t *testing.T) {
	h, root := bridgeHost(t), t.TempDir()
	h.must(os.MkdirAll(root+"/var/lib/dpkg/updates", 0o755))
	h.must(os.WriteFile(root+"/var/lib/dpkg/status", nil, 0o644))
	dpkg := func(args ...string) {
		h.run(0, exec.Command("dpkg", append([]string{"--root", root, "--log", root + "/log", "--force-script-chrootless"}, args...)...))
	}
	dpkg("--install", only(t, distDir+"/*_"+runtime.GOARCH+".deb"))
	h.useRelease(root + "/usr/bin/sluicectl")

	dpkg("--purge", "sluice")
	if _, err := os.Lstat(root + "/usr/bin/sluicectl"); err == nil {
		t.Error("sluicectl outlived its package")
	}
	h.startPod("after-removal")
}

func TestDistTarball(t *testing.T) {
	dir := t.TempDir()
	outside(t, dir, "tar", "-xf", only(t, distDir+"/*_"+runtime.GOARCH+".tar.gz"))
	bridgeHost(t).useRelease(only(t, dir+"/*/sluicectl"))
}

func TestDistClone(t *testing.T) {
	clone, prefix := t.TempDir(), t.TempDir()
	outside(t, clone, "git", "-c", "safe.directory=*", "clone", "file://"+rig.Root(), ".")
	outside(t, clone, "make", "install", "PREFIX="+prefix)
	h := bridgeHost(t)
	h.must(os.RemoveAll(clone))
	h.useRelease(prefix + "/bin/sluicectl")
}
