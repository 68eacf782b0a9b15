package ctl_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/test/internal/rig"
)

// outside runs a program in dir, outside the node, and returns its output.
func outside(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "MAKEFLAGS=") // or the flags of the make that runs the tests would apply
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v\n%s", cmd.Args, err, out)
	}
	return string(out)
}

// installWith uses a sluicectl that lives outside the checkout to put Sluice on the node.
func (h *host) installWith(sluicectl string) {
	h.t.Helper()
	h.sluicectl = sluicectl
	contains(h.t, h.ctl(0, "install").stdout, "created "+h.bin("sluice")+"\n")
	h.startPod("web")
	h.wantCheck("plugins", "ok")
	contains(h.t, h.ctl(0, "report").stdout, "ADD: 1 call, 0 failed")
}

func TestMakeInstall(t *testing.T) {
	h := bridgeHost(t)
	const prefix = "/opt/net tools"
	stage := filepath.Join(t.TempDir(), "it's staged")
	variables := []string{"PREFIX=" + prefix, "DESTDIR=" + stage}
	outside(t, rig.Root(), "make", append(variables, "--old-file=build", "install")...)

	unit, err := os.ReadFile(stage + prefix + "/lib/systemd/system/sluice-agent.service")
	h.must(err)
	contains(t, string(unit), `ExecStart="`+prefix+`/bin/sluice-agent"`)
	if strings.Contains(string(unit), "/usr/") {
		t.Errorf("the unit ignores PREFIX:\n%s", unit)
	}
	h.run(0, exec.Command(stage+prefix+"/bin/sluice-agent", "--help"))
	contains(t, outside(t, "/", stage+prefix+"/bin/kubectl-sluice", "why", "--help"), "kubectl sluice why FROM")
	h.installWith(stage + prefix + "/bin/sluicectl")

	outside(t, rig.Root(), "make", append(variables, "uninstall")...)
	equal(t, "the files that stay", map[string]string{}, h.snapshot(stage))
}
