//go:build e2e

package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

// awaitStatus waits for "kubectl sluice status" to exit so, and to have a line that matches each pattern.
func awaitStatus(t *testing.T, c *cluster.Cluster, exit int, lines ...string) {
	t.Helper()
	await(t, "kubectl sluice status", func() error {
		cmd := ctlCommand(c, "status")
		cmd.Args[0] = "kubectl-sluice"
		out, err := cmd.CombinedOutput()
		for _, line := range lines {
			if cmd.ProcessState.ExitCode() != exit || !regexp.MustCompile("(?m)^"+line).Match(out) {
				return fmt.Errorf("%w; want the status %d and %q in:\n%s", err, exit, line, out)
			}
		}
		t.Logf("\n%s", out)
		return nil
	})
}

// wantCalmStart is for agents that have just come to new nodes.
func wantCalmStart(t *testing.T, c *cluster.Cluster) {
	log := c.Kubectl(t, "logs", "-n", "kube-system", "-l", "app.kubernetes.io/name=sluice", "--tail=-1")
	if t.Log("\n" + log); regexp.MustCompile(`level=(WARN|ERROR)|repaired`).MatchString(log) || !strings.Contains(log, "msg=started") {
		t.Error("a new node's log tells of a fault")
	}
}
