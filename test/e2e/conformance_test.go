//go:build e2e

package e2e

import (
	"errors"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

// TestClusterPolicyConformance is "make cnp-conformance". It runs network-policy-api's own suite, with its experimental features.
func TestClusterPolicyConformance(t *testing.T) {
	c, nodes := newOutsideSuiteCluster(t)
	installClusterPolicyCRD(t, c)
	pods, err := os.ReadFile(cluster.Path("bin/e2e/conformance-pods.yaml"))
	must(t, err)
	image := regexp.MustCompile(`image: (\S+)`).FindSubmatch(pods)[1]
	for _, n := range nodes {
		n.Import(t, "conformance")
		n.Sh(t, `ctr -n k8s.io images tag localhost/conformance:latest "$1"`, string(image))
	}

	cmd := exec.Command("cnp-conformance", "-test.v", "-test.run", "^TestConformance$", "-test.timeout", "0", "-all-features", "-cleanup-base-resources=false")
	cmd.Env = append(os.Environ(), "KUBECONFIG="+c.Kubeconfig())
	out, logName, err := runLogged(t, cmd)
	const want = 30
	results := regexp.MustCompile(`(?m)^    --- (\w+): TestConformance/.*`).FindAllString(out, -1)
	if t.Log("\n" + strings.Join(results, "\n")); err != nil || strings.Count(strings.Join(results, ""), "--- PASS") != want {
		t.Errorf("%v; want %d cases to pass: see %s", err, want, logName)
	}
}

// newOutsideSuiteCluster has two nodes with the OVS network, and a mode of kube-proxy each.
func newOutsideSuiteCluster(t *testing.T) (*cluster.Cluster, []*cluster.Node) {
	c := cluster.Start(t)
	nodes := []*cluster.Node{c.AddNode(t, "a", cluster.NodeOptions{OVS: true}), c.AddNode(t, "b", cluster.NodeOptions{OVS: true, NFTables: true})}
	deployment{base: "overlays/ovs", settings: map[string]string{"sluice-ovs.json": `{"datapath": "netdev"}`}}.apply(t, c)
	for _, n := range nodes {
		await(t, n.Name+" to be Ready", n.Ready)
	}
	return c, nodes
}

// runLogged runs an outside suite, whose output can be followed in a log meanwhile.
func runLogged(t *testing.T, cmd *exec.Cmd) (output, logName string, err error) {
	logName = "bin/e2e/logs/" + strings.ReplaceAll(t.Name(), "/", "-") + ".log"
	log, err := os.Create(cluster.Path(logName))
	must(t, err)
	cmd.Stdout, cmd.Stderr = log, log
	err = cmd.Run()
	text, readErr := os.ReadFile(log.Name())
	must(t, errors.Join(readErr, log.Close()))
	return string(text), logName, err
}
