//go:build e2e

package e2e

import (
	"cmp"
	"encoding/xml"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

var cyclonusFlags = flag.String("cyclonus", "", "flags for cyclonus generate that pick other cases, such as --include end-port --exclude=")

// cyclonus 0.5.6 forgets the Service address of a pod that it creates or relabels during a case, and then has each
// client call itself. Its three cases with these tags therefore find that address by the Service's name.
const changesPods = "create-pod,create-namespace,set-pod-labels"

// Each way has cyclonus's 112 default cases, or its share of them.
var cyclonusRuns = []cyclonusRun{
	{"pod-ip", "", 112},
	{"service-ip", "--exclude multi-peer,upstream-e2e,example,end-port,namespaces-by-default-label," + changesPods, 109},
	{"service-name", "--include " + changesPods, 3},
}

type cyclonusRun struct {
	destination, flags string
	cases              int
}

// Run it with "make cyclonus".
func TestCyclonus(t *testing.T) {
	for _, r := range cyclonusRuns {
		t.Run(r.destination, func(t *testing.T) {
			c := cluster.Start(t)
			c.ServeDNS(t)
			nodes := []*cluster.Node{c.AddNode(t, "a", cluster.NodeOptions{OVS: true}), c.AddNode(t, "b", cluster.NodeOptions{OVS: true, NFTables: true})}
			deployment{base: "overlays/ovs", settings: map[string]string{"sluice-ovs.json": `{"datapath": "netdev"}`}}.apply(t, c)
			for _, n := range nodes {
				n.Sh(t, `ctr -n k8s.io images import "$1"`, cluster.Path("bin/e2e/agnhost.tar"))
				await(t, n.Name+" to be Ready", n.Ready)
			}
			createNamespaces(t, c, "x", "y", "z")
			for _, name := range []string{"x", "y", "z"} {
				c.Kubectl(t, "label", "namespace", name, "ns="+name)
			}
			r.run(t, c)
			if on := c.Kubectl(t, "get", "pods", "-A", "-l", "pod", "-o", "jsonpath={.items[*].spec.nodeName}"); !strings.Contains(on, "a") || !strings.Contains(on, "b") {
				t.Errorf("its pods were all on one node: %s", on)
			}
		})
	}
}

// run reads cyclonus's results, since it exits with 0 whatever they are. Kubernetes
// leaves open whether a policy applies to a pod's connections to itself.
func (r cyclonusRun) run(t *testing.T, c *cluster.Cluster) {
	results, logName := filepath.Join(t.TempDir(), "results.xml"), "bin/e2e/logs/cyclonus-"+r.destination+".log"
	log, err := os.Create(cluster.Path(logName))
	must(t, err)
	defer func() { _ = log.Close() }()
	cmd := exec.Command("cyclonus", append([]string{
		"generate", "--image-registry", "localhost", "--server-protocol", "TCP,UDP", "--destination-type", r.destination, "--ignore-loopback",
		"--job-timeout-seconds", "1", "--perturbation-wait-seconds", "1", "--retries", "2", "--pod-creation-timeout-seconds", "240", "--junit-results-file", results,
	}, strings.Fields(cmp.Or(*cyclonusFlags, r.flags))...)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), "KUBECONFIG="+c.Kubeconfig()), log, log
	if err := cmd.Run(); err != nil {
		t.Fatalf("cyclonus: %v; see %s", err, logName)
	}

	data, err := os.ReadFile(results)
	must(t, err)
	var suite struct {
		Cases []struct {
			Name    string    `xml:"name,attr"`
			Failure *struct{} `xml:"failure"`
		} `xml:"testcase"`
	}
	must(t, xml.Unmarshal(data, &suite))
	for _, c := range suite.Cases {
		if c.Failure != nil {
			t.Errorf("the case %q failed; see %s", c.Name, logName)
		}
	}
	if t.Logf("%d cases ran", len(suite.Cases)); len(suite.Cases) == 0 || (*cyclonusFlags == "" && len(suite.Cases) != r.cases) {
		t.Errorf("want %d", r.cases)
	}
}
