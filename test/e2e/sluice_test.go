//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sluice-cni/sluice/pkg/timing"
	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

const ourConfig = "/etc/cni/net.d/00-sluice.conflist"

// A deployment is a user's kustomization on top of a folder of deploy/.
type deployment struct {
	checkout string // that has deploy/, if not this one
	base     string
	settings map[string]string // files of the ConfigMap
	tag      string
}

const tenants = `"tenants": [{"id": 10, "namespaces": ["shop", "shop-*"]}, {"id": 20, "namespaces": ["bank"]}]`

// ovsNetwork is the OVS overlay on the userspace datapath, which needs no kernel module.
func ovsNetwork() deployment {
	return deployment{base: "overlays/ovs", settings: map[string]string{
		"sluice-ovs.json": `{"datapath": "netdev", ` + tenants + `}`,
	}}
}

// folder returns what to give "kubectl -k": the shipped folder itself, if nothing is changed.
func (d deployment) folder(t *testing.T) string {
	shipped := cluster.Path(d.checkout + "deploy/" + d.base)
	if d.settings == nil && d.tag == "" {
		return shipped
	}
	dir := t.TempDir()
	base, err := filepath.Rel(dir, shipped)
	must(t, err)
	text := fmt.Sprintf("resources: [%q]\n", base)
	if d.tag != "" {
		text += fmt.Sprintf("images: [{name: localhost/sluice, newTag: %s}]\n", d.tag)
	}
	var files []string
	for name, content := range d.settings {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
		files = append(files, name)
	}
	if files != nil {
		text += fmt.Sprintf("configMapGenerator: [{name: sluice, namespace: kube-system, behavior: merge, files: [%s]}]\n", strings.Join(files, ", "))
	}
	must(t, os.WriteFile(filepath.Join(dir, "kustomization.yaml"), []byte(text), 0o644))
	return dir
}

// apply runs "kubectl apply -k", and waits until every node's agent is the new one and ready.
func (d deployment) apply(t *testing.T, c *cluster.Cluster) {
	t.Helper()
	c.Kubectl(t, "apply", "-k", d.folder(t))
	awaitAgents(t, c)
}

func awaitAgents(t *testing.T, c *cluster.Cluster) {
	t.Helper()
	awaitRollout(t, c, "sluice-agent")
}

func awaitRollout(t *testing.T, c *cluster.Cluster, daemonSet string) {
	t.Helper()
	if _, err := c.TryKubectl("", "rollout", "status", "-n", "kube-system", "daemonset/"+daemonSet, "--timeout=4m"); err != nil {
		t.Fatalf("%v\n%s", err, c.Kubectl(t, "describe", "pods", "-n", "kube-system"))
	}
}

// checkUpgraded fails unless the node's agent and plugin are both the next release.
func checkUpgraded(t *testing.T, n *cluster.Node) {
	t.Helper()
	n.Sh(t, `cmp /opt/cni/bin/sluice "$1"`, cluster.Path("bin/e2e/next/sluice"))
	must(t, metricIs(n, `sluice_build_info{version="next"}`, 1))
}

// records returns the node's timing records that keep accepts.
func records(t *testing.T, n *cluster.Node, keep func(timing.Record) bool) []timing.Record {
	t.Helper()
	var all []timing.Record
	for line := range strings.Lines(n.Sh(t, "cat /var/log/sluice/timing.jsonl")) {
		var r timing.Record
		must(t, json.Unmarshal([]byte(line), &r))
		all = append(all, r)
	}
	return slices.DeleteFunc(all, func(r timing.Record) bool { return !keep(r) })
}

// calls returns the pod's records of one command.
func (p *pod) calls(t *testing.T, command string) []timing.Record {
	t.Helper()
	return records(t, p.node, func(r timing.Record) bool {
		return r.Command == command && r.PodNamespace == p.namespace && r.PodName == p.name
	})
}

// checkAdded fails unless the pod has one ADD, which succeeded in the given class.
func (p *pod) checkAdded(t *testing.T, class string) {
	t.Helper()
	if adds := p.calls(t, "ADD"); len(adds) != 1 || adds[0].Outcome != timing.OK || adds[0].Class != class || adds[0].PodUID == "" {
		t.Errorf("%s has the ADDs %+v, want one that succeeded as %s", p.name, adds, class)
	}
}

// fetch asks the node's agent.
func fetch(n *cluster.Node, path string) (string, error) {
	resp, err := (&http.Client{Timeout: time.Minute, Transport: &http.Transport{DisableKeepAlives: true}}).Get("http://" + n.Address + ":9650" + path)
	if err != nil {
		return "", err
	}
	defer func() { _ = resp.Body.Close() }()
	text, err := io.ReadAll(resp.Body)
	return string(text), err
}

// metric returns the value of the first series that starts with prefix.
func metric(n *cluster.Node, prefix string) (float64, error) {
	text, err := fetch(n, "/metrics")
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(text) {
		if fields := strings.Fields(line); strings.HasPrefix(line, prefix) {
			return strconv.ParseFloat(fields[len(fields)-1], 64)
		}
	}
	return 0, fmt.Errorf("%s has no series %s", n.Name, prefix)
}

func metricIs(n *cluster.Node, prefix string, want float64) error {
	got, err := metric(n, prefix)
	if err == nil && got != want {
		err = fmt.Errorf("%s on %s is %v, want %v", prefix, n.Name, got, want)
	}
	return err
}

func metricExceeds(n *cluster.Node, prefix string, floor float64) error {
	got, err := metric(n, prefix)
	if err == nil && got <= floor {
		err = fmt.Errorf("%s on %s is %v, want more than %v", prefix, n.Name, got, floor)
	}
	return err
}

func promtool(t *testing.T, stdin string, args ...string) {
	t.Helper()
	cmd := exec.Command("promtool", args...)
	cmd.Stdin = strings.NewReader(stdin)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %s: %v\n%s", strings.Join(args, " "), err, out)
	}
}

// checkRights fails unless the agent's account may do exactly these things more than any other account.
func checkRights(t *testing.T, c *cluster.Cluster, want ...string) {
	t.Helper()
	rights := func(account string) (lines []string) {
		for line := range strings.Lines(c.Kubectl(t, "auth", "can-i", "--list", "-n", "kube-system", "--as", "system:serviceaccount:kube-system:"+account)) {
			lines = append(lines, strings.Join(strings.Fields(line), " "))
		}
		return lines
	}
	common := rights("nobody")
	got := slices.DeleteFunc(rights("sluice-agent"), func(line string) bool { return slices.Contains(common, line) })
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("the agent's rights are %q, want %q", got, want)
	}
}
