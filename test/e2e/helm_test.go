//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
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
		if mode == "ovs" {
			maps.Copy(want, rendered(t, "kubectl", "kustomize", cluster.Path("deploy/overlays/switch")))
		}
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
		"settings.queueTimeout=banana": "queueTimeout", "settings.wokers=3": "wokers", "settings.workers=0": "workers", "image.digest=1": "digest",
		"mode=ovs,ovs.settings.tenants[0].id=10": "namespaces", "mode=ovs,ovs.settings.subnets={10.0.0.0/24}": "subnets", "pools.gpu.settings.pace=off": "nodeSelector",
		"mode=ovs,pools.gpu.nodeSelector.a=b,pools.gpu.ovs.settings.vxlanPort=1": "vxlanPort", "pools.gpu.nodeSelector.a=b,pools.gpu.ovs.settings.mtu=1400": "set mode to ovs",
	} {
		if _, err := tryProgram("helm", "template", "sluice", chart, "--set", set); err == nil || !strings.Contains(strings.SplitN(err.Error(), "exit status", 2)[1], want) {
			t.Errorf("--set %s: %v", set, err)
		}
	}
}

func TestChartTakesTheUsualValuesInACopy(t *testing.T) {
	dir, digest := t.TempDir(), "sha256:"+strings.Repeat("0", 64)
	_, err := tryProgram("cp", "-r", chart, dir)
	must(t, err)
	must(t, os.WriteFile(dir+"/values.yaml", []byte(`{mode: ovs, image: {repository: example/sluice, tag: 1, digest: "`+digest+`"}, alerts: {enabled: true},
		affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: Exists}]}]}}},
		tolerations: [{key: gpu, operator: Exists}], startupTaint: example.com/new, podLabels: {team: net}, podAnnotations: {prometheus.io/scrape: "false"},
		updateStrategy: {type: OnDelete}, priorityClassName: high, extraVolumes: [{name: more, emptyDir: {}}], extraVolumeMounts: [{name: more, mountPath: /more}]}`), 0o644))
	objects := rendered(t, "helm", "template", "sluice", dir+"/sluice", "-f", dir+"/values.yaml")
	text := func(name string) string {
		data, err := json.Marshal(objects[name].Object)
		must(t, err)
		return string(data)
	}
	wantWords(t, text("DaemonSet/sluice-agent"), `"example/sluice:1@`+digest, `{"key":"pool"`, `"tolerations":[{"key":"gpu","operator":"Exists"},{"key":"node.kubernetes.io/not-ready","operator":"Exists"},{"key":"example.com/new"`,
		`"team":"net"`, `"prometheus.io/scrape":"false"`, `"updateStrategy":{"type":"OnDelete"}`, `"priorityClassName":"high"`, `{"emptyDir":{},"name":"more"}`, `"/more"`)
	wantWords(t, text("PrometheusRule/sluice"), "SluiceAddsFailing")

	plain := rendered(t, "helm", "template", "sluice", chart, "--set", "mode=ovs,image.repository=example/sluice")
	if diff := cmp.Diff(plain["DaemonSet/sluice-switch"], objects["DaemonSet/sluice-switch"]); diff != "" {
		t.Errorf("the agent's values change the switch:\n%s", diff)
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
			n.Import(t, "switch")
			install := func(values string) {
				helm(t, c, "upgrade", "--install", "sluice", chart, "--set", "mode="+mode+values)
				awaitAgents(t, c)
			}
			var values string
			if mode == "ovs" { // until then no pod can run
				values = ",ovs.settings.datapath=netdev"
				own := n.Sh(t, "pgrep -x ovs-vswitchd; cksum /opt/cni/bin/portmap")
				install(values)
				if awaitRollout(t, c, "sluice-switch"); n.Sh(t, "pgrep -x ovs-vswitchd; cksum /opt/cni/bin/portmap") != own {
					t.Error("the node has not kept its own switch and plugins")
				}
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

const lastRelease = "bin/released/b90ff58/"

func TestUpgradeFromTheLastRelease(t *testing.T) {
	byChart := func(flags ...string) func(*testing.T, *cluster.Cluster, string, string) {
		return func(t *testing.T, c *cluster.Cluster, checkout, tag string) {
			args := []string{"upgrade", "--install", "sluice", cluster.Path(checkout + "deploy/helm/sluice"), "--set", "image.tag=" + tag}
			if checkout == "" && flags != nil {
				args = append(args, flags...)
			} else {
				args = append(args, "--set", "mode=ovs,settings.workers=5", "--set-json", "ovs.settings="+ovsNetwork().settings["sluice-ovs.json"])
			}
			helm(t, c, args...)
			awaitAgents(t, c)
		}
	}
	for name, install := range map[string]func(t *testing.T, c *cluster.Cluster, checkout, tag string){
		"chart": byChart(), "chart that reuses its values": byChart("--reuse-values"),
		"overlay": func(t *testing.T, c *cluster.Cluster, checkout, tag string) {
			d := ovsNetwork()
			d.checkout, d.tag, d.settings["sluice.json"] = checkout, tag, `{"workers": 5}`
			d.apply(t, c)
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := &ovsCluster{Cluster: cluster.Start(t)}
			c.a, c.b = c.AddNode(t, "a", cluster.NodeOptions{OVS: true}), c.AddNode(t, "b", cluster.NodeOptions{OVS: true})
			c.a.Import(t, "sluice-released", "switch")
			c.b.Import(t, "sluice-released", "switch")
			install(t, c.Cluster, lastRelease, "released")
			c.startPods(t)
			c.closeToIntruder(t)
			across, service := c.far.stream(t, c.client.addr()), c.client.stream(t, c.farService)
			install(t, c.Cluster, "", "next")
			across(t)
			service(t)
			checkUpgraded(t, c.a)
			must(t, c.policiesHold())
			awaitStatus(t, c.Cluster, 0, "Sluice is healthy on 2 nodes")
			late := &pod{namespace: "shop", name: "late", node: c.a}
			if run(t, c.Cluster, late); late.calls(t, "ADD")[0].Workers != 5 {
				t.Error("a setting is lost")
			}
		})
	}
}
