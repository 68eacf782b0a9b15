//go:build e2e

package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

// ctlCommand prepares sluicectl as on the administrator's own machine.
func ctlCommand(c *cluster.Cluster, args ...string) *exec.Cmd {
	cmd := exec.Command(cluster.Path("bin/sluicectl"), args...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+c.Kubeconfig())
	return cmd
}

// sluicectl must exit with the given status.
func sluicectl(t *testing.T, c *cluster.Cluster, status int, args ...string) (stdout, stderr string) {
	t.Helper()
	var out, said strings.Builder
	cmd := ctlCommand(c, args...)
	cmd.Stdout, cmd.Stderr = &out, &said
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != status {
		t.Fatalf("sluicectl %q: %v, want the status %d\n%s%s", args, err, status, &out, &said)
	}
	return out.String(), said.String()
}

// sluicectlOn runs it on a node, where it must succeed, and returns all that it said.
func sluicectlOn(t *testing.T, n *cluster.Node, args ...string) string {
	t.Helper()
	out, err := n.TrySh(`"$@" 2>&1`, append([]string{cluster.Path("bin/sluicectl")}, args...)...)
	if t.Log(out); err != nil {
		t.Fatal(err)
	}
	return out
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	must(t, json.Unmarshal([]byte(text), &value))
	return value
}

func wantWords(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q is not in:\n%s", word, text)
		}
	}
}
