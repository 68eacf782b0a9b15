//go:build e2e

package e2e

import (
	"cmp"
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

const tcpAndUDP = "--server-protocol TCP,UDP --job-timeout-seconds 1 --perturbation-wait-seconds 1"

// Each way has cyclonus's 112 default cases, or its share of them.
var cyclonusRuns = []cyclonusRun{
	{"pod-ip", tcpAndUDP, "", 112},
	{"service-ip", tcpAndUDP, "--exclude multi-peer,upstream-e2e,example,end-port,namespaces-by-default-label," + changesPods, 109},
	{"service-name", tcpAndUDP, "--include " + changesPods, 3},
}

type cyclonusRun struct {
	destination   string
	probes, picks string // its flags
	cases         int
}

// Run it with "make cyclonus".
func TestCyclonus(t *testing.T) {
	for _, r := range cyclonusRuns {
		t.Run(r.destination, func(t *testing.T) {
			c, nodes := newOutsideSuiteCluster(t)
			c.ServeDNS(t)
			r.run(t, c, nodes)
		})
	}
}

// run reads cyclonus's results, since it exits with 0 whatever they are. Kubernetes
// leaves open whether a policy applies to a pod's connections to itself.
func (r cyclonusRun) run(t *testing.T, c *cluster.Cluster, nodes []*cluster.Node) {
	for _, n := range nodes {
		n.Import(t, "agnhost")
	}
	createNamespaces(t, c, "x", "y", "z")
	for _, name := range []string{"x", "y", "z"} {
		c.Kubectl(t, "label", "namespace", name, "ns="+name)
	}
	results := filepath.Join(t.TempDir(), "results.xml")
	cmd := exec.Command("cyclonus", append([]string{
		"generate", "--image-registry", "localhost", "--destination-type", r.destination, "--ignore-loopback",
		"--retries", "2", "--pod-creation-timeout-seconds", "240", "--junit-results-file", results,
	}, strings.Fields(r.probes+" "+cmp.Or(*cyclonusFlags, r.picks))...)...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+c.Kubeconfig())
	_, logName, err := runLogged(t, cmd)
	if err != nil {
		t.Fatalf("cyclonus: %v; see %s", err, logName)
	}
	if on := c.Kubectl(t, "get", "pods", "-A", "-l", "pod", "-o", "jsonpath={.items[*].spec.nodeName}"); !strings.Contains(on, "a") || !strings.Contains(on, "b") {
		t.Errorf("its pods were all on one node: %s", on)
	}

	passed := countPassed(t, results, logName)
	if t.Logf("%d cases passed", passed); passed == 0 || (*cyclonusFlags == "" && passed != r.cases) {
		t.Errorf("want %d", r.cases)
	}
}
