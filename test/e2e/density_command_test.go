//go:build e2e

package e2e

import (
	"bufio"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

type densityResult struct {
	Plan           struct{ Namespace, Node string }
	Start          time.Time
	Running, Ready struct {
		Pods            int
		FirstMs, LastMs float64
	}
	Pods []struct {
		Name               string
		RunningMs, ReadyMs float64
		Restarts           int
	}
	Restarts int
	Timeline clusterReport
}

// wantNoTestLeft fails if a density test has left its namespace.
func (c slowCluster) wantNoTestLeft(t *testing.T) {
	t.Helper()
	list, err := cluster.Get[corev1.NamespaceList](c.Cluster, "/api/v1/namespaces")
	must(t, err)
	if i := slices.IndexFunc(list.Items, func(n corev1.Namespace) bool { return strings.HasPrefix(n.Name, "sluice-density") }); i >= 0 {
		t.Errorf("the namespace %s is left", list.Items[i].Name)
	}
}

var smallBurst = []string{"density", "--node", "a", "--pods", "12", "--image", cluster.WorkloadImage}

func (c slowCluster) densityBefore(t *testing.T, file string) {
	stdout, stderr := sluicectl(t, c.Cluster, 0, append(smallBurst, "--json")...)
	must(t, os.WriteFile(file, []byte(stdout), 0o644))
	r := decode[densityResult](t, stdout)
	if r.Ready.Pods != 12 || r.Running.FirstMs <= 0 || r.Ready.LastMs < r.Running.FirstMs || len(r.Timeline.Pods) != 12 {
		t.Errorf("the result is %s", stdout)
	}
	wantWords(t, stderr+stdout, "creates the namespace "+r.Plan.Namespace, "12 created, 12 Running, 12 Ready", "sandbox and network", "No log from a")
	c.wantNoTestLeft(t)
}

func (c slowCluster) densityAfter(t *testing.T, before string) {
	stdout, stderr := sluicectl(t, c.Cluster, 0, append(smallBurst, "--compare", before, "--html", cluster.Path("bin/e2e/logs/density.html"))...)
	t.Log(stderr, stdout)
	wantWords(t, stdout, "EARLIER", "half Ready", "bridge")
	c.wantNoTestLeft(t)

	for args, want := range map[string]string{
		"--node nowhere": `there is no node "nowhere"`, "--pods 500 --image x": "has room for", "": "pass --image",
		"--image localhost/absent:1 --pods 2 --timeout 25s": "only 0 of 2 pods became Ready",
	} {
		_, stderr := sluicectl(t, c.Cluster, 1, strings.Fields("density "+args)...)
		wantWords(t, stderr, want)
	}
	sluicectl(t, c.Cluster, 0, append(smallBurst, "--dry-run")...)
	c.wantNoTestLeft(t)
}

func (c slowCluster) densityIsCutShort(t *testing.T) {
	// Under nohup the command would inherit that SIGHUP is ignored, and rightly go on. A handler is not inherited.
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	defer signal.Stop(hangUps)
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGHUP} {
		cmd := ctlCommand(c.Cluster, "density", "--pods", "3", "--image", "localhost/absent:1")
		stderr, err := cmd.StderrPipe()
		must(t, err)
		must(t, cmd.Start())
		var said string
		interrupt := sync.OnceFunc(func() { must(t, cmd.Process.Signal(sig)) })
		for lines := bufio.NewScanner(stderr); lines.Scan(); {
			if said += lines.Text() + "\n"; strings.Contains(lines.Text(), "3 created") {
				interrupt()
			}
		}
		if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 1 || !strings.Contains(said, "interrupted") {
			t.Errorf("after %v it ended with %v:\n%s", sig, cmd.ProcessState, said)
		}
		c.wantNoTestLeft(t)
	}
}
