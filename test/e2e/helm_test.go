//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

var chart = cluster.Path("deploy/helm/sluice")

func tryProgram(program string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.Command(program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %q: %w: %s", program, args, err, &stderr)
	}
	return string(out), err
}

// rendered returns the objects that a program prints, by kind and name. Each tool has its own hash for the settings.
func rendered(t *testing.T, program string, args ...string) map[string]unstructured.Unstructured {
	t.Helper()
	text, err := tryProgram(program, args...)
	must(t, err)
	objects := map[string]unstructured.Unstructured{}
	for document := range strings.SplitSeq(regexp.MustCompile(`name: sluice-[a-z0-9]{10}\b`).ReplaceAllString(text, "name: sluice-HASH"), "\n---\n") {
		var o unstructured.Unstructured
		must(t, yaml.Unmarshal([]byte(document), &o.Object))
		objects[o.GetKind()+"/"+o.GetName()] = o
	}
	return objects
}

func TestChartIsTheSameAsTheOverlays(t *testing.T) {
	template := func(set string) map[string]unstructured.Unstructured {
		return rendered(t, "helm", "template", "sluice", chart, "-n", "kube-system", "--set", set)
	}
	for _, mode := range []string{"wrap", "ovs"} {
		want := rendered(t, "kubectl", "kustomize", cluster.Path("deploy/overlays/"+mode))
		if diff := cmp.Diff(want, template("mode="+mode)); diff != "" || len(want) < 5 {
			t.Errorf("%s (-overlay +chart):\n%s", mode, diff)
		}
	}

	all := template("podMonitor.enabled=true,alerts.enabled=true,dashboard.enabled=true")
	want := rendered(t, "kubectl", "kustomize", cluster.Path("deploy/monitoring"))
	rules, err := os.ReadFile(cluster.Path("deploy/alerts/sluice.rules.yaml"))
	must(t, err)
	alerts := all["PrometheusRule/sluice"]
	alerts = *alerts.DeepCopy()
	var spec unstructured.Unstructured
	must(t, yaml.Unmarshal(rules, &spec.Object))
	alerts.Object["spec"], want["PrometheusRule/sluice"] = spec.Object, alerts
	for name, object := range want {
		if diff := cmp.Diff(object, all[name]); diff != "" {
			t.Errorf("%s (-deploy +chart):\n%s", name, diff)
		}
	}
}

func TestChartRefusesWrongValues(t *testing.T) {
	for set, want := range map[string]string{
		"mode=bridge": "mode", "setings.pace=off": "setings", "settings.pace=false": "pace", "cni.binDir=bin": "binDir", "ovs.settings.mtu=1400": "set mode to ovs",
	} {
		if _, err := tryProgram("helm", "template", "sluice", chart, "--set", set); err == nil || !strings.Contains(strings.SplitN(err.Error(), "exit status", 2)[1], want) {
			t.Errorf("--set %s: %v", set, err)
		}
	}
}

func helm(t *testing.T, c *cluster.Cluster, args ...string) {
	t.Helper()
	_, err := tryProgram("helm", append(args, "--kubeconfig", c.Kubeconfig(), "-n", "kube-system")...)
	must(t, err)
}

func TestHelm(t *testing.T) {
	for _, mode := range []string{"wrap", "ovs"} {
		t.Run(mode, func(t *testing.T) {
			c := cluster.Start(t)
			n := c.AddNode(t, "a", cluster.NodeOptions{OVS: mode == "ovs"})
			install := func(values string) {
				helm(t, c, "upgrade", "--install", "sluice", chart, "--set", "mode="+mode+values)
				awaitAgents(t, c)
			}
			var values string
			if mode == "ovs" { // until then no pod can run
				values = ",ovs.settings.datapath=netdev"
				install(values)
			} else {
				writeBridgeConfig(t, n, "")
			}
			await(t, "the node to be Ready", n.Ready)
			client, server := &pod{name: "client", node: n}, &pod{name: "server", node: n}
			run(t, c, client, server)
			throughout := client.stream(t, server.addr())

			install(values)
			installed := &pod{name: "installed", node: n}
			run(t, c, installed)
			installed.checkAdded(t, "besteffort")

			install(values + ",image.tag=next,settings.workers=3")
			checkUpgraded(t, n)
			upgraded := &pod{name: "upgraded", node: n}
			run(t, c, upgraded)
			if adds := upgraded.calls(t, "ADD"); len(adds) != 1 || adds[0].Workers != 3 {
				t.Errorf("with 3 workers the ADDs are %+v", adds)
			}

			helm(t, c, "uninstall", "sluice")
			awaitNoAgents(t, n)
			after := &pod{name: "after", node: n}
			run(t, c, after)
			if wrapped := len(after.calls(t, "ADD")) > 0; wrapped != (mode == "ovs") {
				t.Errorf("after the removal, that a pod goes through Sluice is %v", wrapped)
			}
			throughout(t)
			client.checkUndisturbed(t)
		})
	}
}
