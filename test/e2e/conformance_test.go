//go:build e2e

package e2e

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

// These need SCTP sockets.
const sctpCases = "SCTP|Gress|InlineCIDR|PortRange|NodePeers"

// TestClusterPolicyConformance is "make cnp-conformance". It runs network-policy-api's own suite, with its experimental features.
func TestClusterPolicyConformance(t *testing.T) {
	c := cluster.Start(t)
	nodes := []*cluster.Node{c.AddNode(t, "a", cluster.NodeOptions{OVS: true}), c.AddNode(t, "b", cluster.NodeOptions{OVS: true, NFTables: true})}
	installClusterPolicyCRD(t, c)
	deployment{base: "overlays/ovs", settings: map[string]string{"sluice-ovs.json": `{"datapath": "netdev"}`}}.apply(t, c)
	pods, err := os.ReadFile(cluster.Path("bin/e2e/conformance-pods.yaml"))
	must(t, err)
	image := regexp.MustCompile(`image: (\S+)`).FindSubmatch(pods)[1]
	for _, n := range nodes {
		n.Sh(t, `ctr -n k8s.io images import "$1"; ctr -n k8s.io images tag localhost/conformance:latest "$2"`, cluster.Path("bin/e2e/conformance.tar"), string(image))
		await(t, n.Name+" to be Ready", n.Ready)
	}

	cmd, want := exec.Command("cnp-conformance", "-test.v", "-test.run", "^TestConformance$", "-test.timeout", "0", "-all-features", "-cleanup-base-resources=false"), 30
	if _, err := os.Stat("/proc/net/sctp"); err != nil {
		// The subtests of a case build on each other, so a case with one that needs SCTP is left out whole.
		cmd.Args, want = append(cmd.Args, "-test.skip", "TestConformance/"+strings.ReplaceAll(sctpCases, "|", "|TestConformance/")), 18
		t.Logf("this kernel has no SCTP sockets, so the cases that match %s are left out", sctpCases)
	}
	cmd.Env = append(os.Environ(), "KUBECONFIG="+c.Kubeconfig())
	out, err := cmd.CombinedOutput()
	must(t, os.WriteFile(cluster.Path("bin/e2e/logs/cnp-conformance.log"), out, 0o644))
	results := regexp.MustCompile(`(?m)^    --- (\w+): TestConformance/.*`).FindAllString(string(out), -1)
	if t.Log("\n" + strings.Join(results, "\n")); err != nil || strings.Count(strings.Join(results, ""), "--- PASS") != want {
		t.Errorf("%v; want %d cases to pass: see bin/e2e/logs/cnp-conformance.log", err, want)
	}
}
