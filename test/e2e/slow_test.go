//go:build e2e

package e2e

import (
	"bufio"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

// The first is a delegate. The second takes the place of loopback, which the runtime calls
// outside Sluice, as Multus does a pod's other networks.
const (
	sleepyPlugin = `#!/bin/sh
cat >/dev/null
case "$CNI_COMMAND $CNI_ARGS;" in ADD*NAMESPACE=delegate\;*) sleep 12 ;; esac
echo '{"cniVersion": "1.0.0"}'
`
	outsidePlugin = `#!/bin/sh
case "$CNI_COMMAND $CNI_ARGS;" in
ADD*NAMESPACE=slow-network\;*) sleep 12 ;;
ADD*NAMESPACE=failed-network\;*) echo '{"code": 100, "msg": "no such master"}'; exit 1 ;;
esac
exec /opt/cni/bin/loopback.real
`
)

type clusterReport struct {
	Verdict, Answer, Advice string
	Paced                   bool
	Warnings                []string
	Causes                  []struct {
		Kind, Name, Problem string
		Nodes               []string
	}
	Pods []struct {
		Name, State string
		Stages      []stage
	}
}

type stage struct {
	Name    string
	Exact   bool
	Attempt int
}

type slowCluster struct {
	*wrapCluster
	slowFrom string
}

func TestWhyPodsAreSlow(t *testing.T) {
	// On a busy machine a healthy pod can take over the default 5 s. What is planted takes longer than 10.
	c := slowCluster{&wrapCluster{Cluster: cluster.Start(t)}, "--slow=10s"}
	c.a = c.AddNode(t, "a", cluster.NodeOptions{})
	c.b = c.AddNode(t, "b", cluster.NodeOptions{})
	writeBridgeConfig(t, c.a, "")
	must(t, os.WriteFile(c.b.File("/opt/cni/bin/sleepy"), []byte(sleepyPlugin), 0o755))
	writeBridgeConfig(t, c.b, `{"type": "sleepy"},`)
	await(t, "a to be Ready", c.a.Ready)
	await(t, "b to be Ready", c.b.Ready)

	before := filepath.Join(t.TempDir(), "before.json")
	t.Run("density without Sluice", func(t *testing.T) { c.densityBefore(t, before) })
	deployment{base: "overlays/wrap"}.apply(t, c.Cluster)
	t.Run("healthy", c.healthy)
	t.Run("density with Sluice", func(t *testing.T) { c.densityAfter(t, before) })
	t.Run("density is cut short", c.densityIsCutShort)
	t.Run("a slow delegate", c.slowDelegate)
	t.Run("a node short of CPU", c.shortOfCPU)
	t.Run("a crash loop for lack of CPU", c.crashLoop)
	t.Run("a program that hangs", c.hung)
	t.Run("a container that runs out of memory", c.outOfMemory)
	t.Run("a container that exits", c.exits)
	t.Run("init containers that sleep", c.sleepingInit)
	t.Run("a pod that cannot be scheduled", c.unschedulable)
	t.Run("a missing image", c.missingImage)
	t.Run("a slow readiness probe", c.slowProbe)
	t.Run("a network outside Sluice", c.outsideNetwork)
	t.Run("missing rights", c.missingRights)
	t.Run("a wrong context", c.wrongContext)
}

func (c slowCluster) report(t *testing.T, args ...string) clusterReport {
	t.Helper()
	stdout, _ := sluicectl(t, c.Cluster, 0, append([]string{"report", "--cluster", "--json", c.slowFrom}, args...)...)
	return decode[clusterReport](t, stdout)
}

// plant makes a namespace with one pod, whose container has more keys.
func (c slowCluster) plant(t *testing.T, namespace string, n *cluster.Node, container string) *pod {
	createNamespaces(t, c.Cluster, namespace)
	p := &pod{namespace: namespace, name: "web", node: n, container: container}
	must(t, p.create(c.Cluster))
	return p
}

// awaitCause waits for the verdict on a namespace, since a pod that is stuck is slow only in time.
func (c slowCluster) awaitCause(t *testing.T, namespace, state, name, node string, words ...string) {
	t.Helper()
	var r clusterReport
	await(t, "a verdict on "+namespace, func() error {
		if r = c.report(t, "-n", namespace); r.Verdict != "slow" || r.Pods[0].State != state {
			return fmt.Errorf("the report is %+v", r)
		}
		return nil
	})
	text, _ := sluicectl(t, c.Cluster, 0, "report", "--cluster", c.slowFrom, "-n", namespace)
	if t.Log(text); r.Causes[0].Name != name || strings.Join(r.Causes[0].Nodes, ",") != node || len(r.Warnings) > 0 {
		t.Errorf("want the cause %q on the node %q, and no warning", name, node)
	}
	if node != "" {
		words = append(words, "on the node "+node)
	}
	wantWords(t, r.Answer+" "+r.Advice, words...)
}

func (c slowCluster) healthy(t *testing.T) {
	createNamespaces(t, c.Cluster, "healthy")
	run(t, c.Cluster, &pod{namespace: "healthy", name: "web-a", node: c.a}, &pod{namespace: "healthy", name: "web-b", node: c.b})
	r := c.report(t)
	if t.Log(r.Answer); r.Verdict != "healthy" || len(r.Warnings) > 0 || len(r.Pods) != 4 { // with the agents
		t.Errorf("the report is %+v", r)
	}
	for _, p := range r.Pods {
		if recorded := slices.Contains(p.Stages, stage{Name: "bridge", Exact: true}); recorded != strings.HasPrefix(p.Name, "web-") {
			t.Errorf("%s has the stages %v", p.Name, p.Stages)
		}
	}
	page, _ := sluicectl(t, c.Cluster, 0, "report", "--cluster", "--html", "-")
	if !strings.HasPrefix(page, "<!doctype html>") || strings.Count(page, `class="bar"`) != len(r.Pods) {
		t.Errorf("the page is:\n%s", page)
	}
}

func (c slowCluster) slowDelegate(t *testing.T) {
	c.plant(t, "delegate", c.b, "").awaitRunning(t)
	c.awaitCause(t, "delegate", "ready", "sleepy", "b", "in the delegate sleepy", "what that plugin waits for")
}

// The kubelet and the runtime share their cgroup with the busy processes. The control plane does not.
func (c slowCluster) shortOfCPU(t *testing.T) {
	cmd := c.a.Command("sh", "-c", `for _ in $(seq "$1"); do (while :; do :; done) & pids="$pids $!"; done; echo spinning; read -r _; kill $pids`, "sh", fmt.Sprint(20*runtime.NumCPU()))
	stop, err := cmd.StdinPipe()
	must(t, err)
	said, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	_, err = bufio.NewReader(said).ReadString('\n')
	must(t, err)
	func() {
		defer func() { must(t, cmp.Or(stop.Close(), cmd.Wait())) }()
		createNamespaces(t, c.Cluster, "cpu")
		var pods []*pod
		for i := range 8 {
			pods = append(pods, &pod{namespace: "cpu", name: fmt.Sprint("web-", i), node: c.a})
		}
		run(t, c.Cluster, pods...)
	}()
	c.slowFrom = "--slow=2s" // how long they took depends on the machine
	c.awaitCause(t, "cpu", "ready", "CPU", "a", "short of CPU", "threads ready to run")
}

func (c slowCluster) unschedulable(t *testing.T) {
	c.plant(t, "greedy", c.a, `"resources": {"requests": {"cpu": "9999"}}`)
	c.awaitCause(t, "greedy", "starting", "scheduling", "", "scheduler to find a node", "Insufficient cpu")
}

func (c slowCluster) missingImage(t *testing.T) {
	createNamespaces(t, c.Cluster, "image")
	must(t, c.Create("/api/v1/namespaces/image/pods",
		`{"metadata": {"name": "web"}, "spec": {"nodeName": "b", "containers": [{"name": "main", "image": "localhost/absent:1"}]}}`))
	c.awaitCause(t, "image", "starting", "image", "b", "waiting for an image", "localhost/absent:1")
}

func (c slowCluster) slowProbe(t *testing.T) {
	c.plant(t, "probe", c.a, `"readinessProbe": {"tcpSocket": {"port": 8080}, "initialDelaySeconds": 15, "periodSeconds": 1}`)
	c.awaitCause(t, "probe", "ready", "readiness", "a", "readiness probe", "initialDelaySeconds")
}

func (c slowCluster) outsideNetwork(t *testing.T) {
	c.a.Sh(t, `cd /opt/cni/bin; cp loopback loopback.real; printf %s "$1" >new; chmod +x new; mv new loopback`, outsidePlugin)
	for _, namespace := range []string{"slow-network", "failed-network"} {
		createNamespaces(t, c.Cluster, namespace)
		must(t, c.Create("/api/v1/namespaces/"+namespace+"/pods",
			`{"metadata": {"name": "web", "annotations": {"k8s.v1.cni.cncf.io/networks": "storage"}}, "spec": `+podSpec("a", "")+`}`))
	}
	c.awaitCause(t, "slow-network", "ready", "other networks", "a", "which Sluice did not see")
	c.awaitCause(t, "failed-network", "starting", "other networks", "a", "no such master")
}

func (c slowCluster) missingRights(t *testing.T) {
	c.Kubectl(t, "create", "role", "reader", "-n", "delegate", "--verb", "list", "--resource", "pods")
	c.Kubectl(t, "create", "rolebinding", "reader", "-n", "delegate", "--role", "reader", "--user", "reader")
	r := c.report(t, "--as", "reader", "-n", "delegate,probe")
	t.Log(r.Answer, r.Warnings)
	wantWords(t, r.Answer+r.Advice+strings.Join(r.Warnings, "\n"),
		"sandbox, network, image and containers", "The network may be the cause", "may not list the pods of probe", "Without Events", "No log from b", "to exec in them")

	for _, command := range [][]string{{"report", "--cluster"}, {"density", "--node", "a", "--image", cluster.WorkloadImage}} {
		_, stderr := sluicectl(t, c.Cluster, 1, append(command, "--as", "nobody")...)
		wantWords(t, stderr, "forbidden", "ask for that right")
	}
}

func (c slowCluster) wrongContext(t *testing.T) {
	for args, want := range map[string]string{
		"--context staging":            `context "staging" does not exist`,
		"--server https://192.0.2.1:1": "https://192.0.2.1:1 (context e2e)",
		"--token expired":              "log in again",
	} {
		for _, command := range []string{"report --cluster ", "density "} {
			_, stderr := sluicectl(t, c.Cluster, 1, strings.Fields(command+args)...)
			wantWords(t, stderr, want)
		}
	}
	wantWords(t, strings.Join(c.report(t, "--agent-namespace", "default").Warnings, "\n"), "No log from a and b", "--agent-namespace")
}
