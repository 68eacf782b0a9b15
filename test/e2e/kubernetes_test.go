//go:build e2e

package e2e

import (
	"cmp"
	"encoding/xml"
	"errors"
	"flag"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

var focus = flag.String("focus", "", "a `pattern` for the names of Kubernetes' tests, in place of those that TestKubernetesConformance picks")

// TestKubernetesConformance is "make k8s-conformance".
func TestKubernetesConformance(t *testing.T) {
	c, nodes := newOutsideSuiteCluster(t)
	c.ServeDNS(t)
	images, err := tryProgram("k8s-e2e.test", "--list-images")
	must(t, err)
	for _, n := range nodes {
		n.Import(t, "k8s-tests")
		n.Sh(t, `ctr -n k8s.io images tag localhost/k8s-tests:latest $(echo "$1" | grep -E '/(agnhost|jessie-dnsutils|pause):')`, images)
		// A real API server is on a node, and so reaches pods.
		subnet, err := n.Subnet()
		must(t, err)
		_, err = tryProgram("ip", "route", "replace", subnet, "via", n.Address)
		must(t, err)
	}
	for _, suite := range []struct {
		name, focus, skip string
		cases             int
	}{
		{"conformance", `\[sig-network\].*\[Conformance\]`, "^$", 45},
		// This kernel may have no SCTP sockets.
		{"NetworkPolicy", `\[sig-network\] Netpol`, "SCTPConnectivity", 47},
	} {
		t.Run(suite.name, func(t *testing.T) {
			results := filepath.Join(t.TempDir(), "results.xml")
			cmd := exec.Command("ginkgo", "--no-color", "-v", "--procs", "4", "--timeout", "3h", "--focus", cmp.Or(*focus, suite.focus), "--skip", suite.skip, "--junit-report", results,
				cluster.Path("bin/e2e/k8s-e2e.test"), "--", "--kubeconfig", c.Kubeconfig(), "--provider", "skeleton", "--num-nodes", "2", "--disable-log-dump")
			cmd.Dir = t.TempDir()
			_, logName, err := runLogged(t, cmd)
			passed := countPassed(t, results, logName)
			// A test may skip itself, which only the count shows.
			if t.Logf("%d passed", passed); err != nil || passed == 0 || (*focus == "" && passed != suite.cases) {
				t.Errorf("%v; want %d to pass: see %s", err, suite.cases, logName)
			}
		})
	}
}

// countPassed reads a JUnit report, and fails the test for each case that has failed.
func countPassed(t *testing.T, report, logName string) (passed int) {
	file, err := os.Open(report)
	must(t, err)
	defer func() { _ = file.Close() }()
	for decoder := xml.NewDecoder(file); ; {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			return passed
		}
		must(t, err)
		start, ok := token.(xml.StartElement)
		if !ok || start.Name.Local != "testcase" {
			continue
		}
		var result struct {
			Name    string    `xml:"name,attr"`
			Failure *struct{} `xml:"failure"`
			Error   *struct{} `xml:"error"`
			Skipped *struct{} `xml:"skipped"`
		}
		switch must(t, decoder.DecodeElement(&result, &start)); {
		case result.Failure != nil || result.Error != nil:
			t.Errorf("the case %q failed; see %s", result.Name, logName)
		case result.Skipped == nil && !strings.Contains(result.Name, "Suite]"): // which is Ginkgo's own set-up
			passed++
		}
	}
}
