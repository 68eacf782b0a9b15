//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

const bridgeConfig = "/etc/cni/net.d/10-bridge.conflist"

// wrapCluster runs the reference bridge plugin. Node b has containerd 1.6.
type wrapCluster struct {
	*cluster.Cluster
	a, b *cluster.Node
}

func TestWrapBridgeNetwork(t *testing.T) {
	c := &wrapCluster{Cluster: cluster.Start(t)}
	c.a = c.AddNode(t, "a", cluster.NodeOptions{})
	c.b = c.AddNode(t, "b", cluster.NodeOptions{Containerd: "1.6"})
	for n, other := range map[*cluster.Node]*cluster.Node{c.a: c.b, c.b: c.a} {
		subnet, err := other.Subnet()
		must(t, err)
		n.Sh(t, `ip route add "$1" via "$2"`, subnet, other.Address)
		writeBridgeConfig(t, n, "")
	}
	await(t, "a to be Ready", c.a.Ready)
	await(t, "b to be Ready", c.b.Ready)
	oldA, oldB, doomed := &pod{name: "old-a", node: c.a}, &pod{name: "old-b", node: c.b}, &pod{name: "doomed", node: c.a}
	run(t, c.Cluster, oldA, oldB, doomed)
	const listing = `cd /etc/cni/net.d; sha256sum $(ls -A)`
	folderA, folderB := c.a.Sh(t, listing), c.b.Sh(t, listing)
	throughout := oldA.stream(t, oldB.addr())

	deployment{base: "overlays/wrap"}.apply(t, c.Cluster)
	checkRights(t, c.Cluster, "daemonsets.apps [] [sluice-agent] [get list watch]", "events [] [] [create]", "nodes [] [] [get]", "pods [] [] [list watch]")
	wantCalmStart(t, c.Cluster)
	awaitStatus(t, c.Cluster, 0, "Sluice is healthy on 2 nodes", "a +healthy", "b +healthy .*warning, pacing")
	newA, newB := &pod{name: "new-a", node: c.a, container: guaranteed}, &pod{name: "new-b", node: c.b, container: guaranteed}
	run(t, c.Cluster, newA, newB)
	newA.checkAdded(t, "guaranteed")
	newB.checkAdded(t, "guaranteed") // containerd 1.6 sends no cgroupPath, so this is by its UID
	newA.reaches(t, oldB.addr(), oldB)
	newB.reaches(t, newA.addr(), newA)
	if deleteAndCheckFreed(t, doomed); len(doomed.calls(t, "DEL")) == 0 {
		t.Error("a pod from before Sluice was not deleted through it")
	}

	t.Run("the wrapped config goes away and comes back", c.configComesAndGoes)
	t.Run("containerd 1.6 is paced", c.oldContainerdIsPaced)
	t.Run("Events", c.events)
	t.Run("a best-effort namespace", c.bestEffort)
	t.Run("bad settings", c.badSettings)
	t.Run("rolling upgrade", c.upgrade)
	t.Run("the DaemonSet leaves one node", c.leavesOneNode)
	t.Run("another program keeps removing our config", c.backsOff)

	c.Kubectl(t, "delete", "-k", cluster.Path("deploy/overlays/wrap"))
	awaitNoAgents(t, c.a, c.b)
	if a, b := c.a.Sh(t, listing), c.b.Sh(t, listing); a != folderA || b != folderB {
		t.Errorf("the config folders were\n%s\n%s\nand are now\n%s\n%s", folderA, folderB, a, b)
	}
	after := &pod{name: "after", node: c.a}
	run(t, c.Cluster, after)
	if adds := after.calls(t, "ADD"); len(adds) > 0 {
		t.Errorf("a pod went through Sluice after it came off: %+v", adds)
	}
	throughout(t)
	for _, p := range []*pod{oldA, oldB, newA, newB} {
		p.checkUndisturbed(t)
		after.reaches(t, p.addr(), p)
		deleteAndCheckFreed(t, p)
	}
}

// writeBridgeConfig gives the node its network. first is more plugins, each with its comma.
func writeBridgeConfig(t *testing.T, n *cluster.Node, first string) {
	subnet, err := n.Subnet()
	must(t, err)
	n.WriteFile(t, bridgeConfig, fmt.Sprintf(`{"cniVersion": "1.0.0", "name": "bridged", "plugins": [%s
		{"type": "bridge", "isDefaultGateway": true, "hairpinMode": true, "ipam": {"type": "host-local", "subnet": %q}},
		{"type": "portmap", "capabilities": {"portMappings": true}}]}`, first, subnet))
}

func deleteAndCheckFreed(t *testing.T, p *pod) {
	t.Helper()
	lease := "/var/lib/cni/networks/bridged/" + p.ip
	p.node.Sh(t, `test -e "$1"`, lease)
	p.delete(t)
	awaitSh(t, p.node, "the address of "+p.name+" to be freed", `test ! -e "$1"`, lease)
}

func awaitSh(t *testing.T, n *cluster.Node, what, script string, args ...string) {
	t.Helper()
	await(t, what, func() error {
		_, err := n.TrySh(script, args...)
		return err
	})
}

func (c *wrapCluster) configComesAndGoes(t *testing.T) {
	must(t, os.Remove(c.a.File(bridgeConfig)))
	awaitSh(t, c.a, "our config to go", `test ! -e "$1"`, ourConfig)
	await(t, "the agent to say so", func() error { return metricIs(c.a, "sluice_config_in_force", 0) })
	writeBridgeConfig(t, c.a, "")
	await(t, "our config to come back", func() error { return metricIs(c.a, "sluice_config_in_force", 1) })
	await(t, "a to be Ready", c.a.Ready)
}

func (c *wrapCluster) bestEffort(t *testing.T) {
	deployment{base: "examples/best-effort"}.apply(t, c.Cluster)
	c.AwaitNamespace(t, "batch")
	c.Kubectl(t, "wait", "-n", "batch", "resourcequota/best-effort-only", "--for=jsonpath={.status.used.pods}=0", "--timeout=4m")
	greedy := &pod{namespace: "batch", name: "greedy", node: c.a, container: guaranteed}
	if err := greedy.create(c.Cluster); err == nil || !strings.Contains(err.Error(), "exceeded quota: best-effort-only") {
		t.Errorf("creating a guaranteed pod: %v, want the quota to refuse it", err)
	}
	modestA, modestB := &pod{namespace: "batch", name: "modest-a", node: c.a}, &pod{namespace: "batch", name: "modest-b", node: c.b}
	run(t, c.Cluster, modestA, modestB)
	modestA.checkAdded(t, "besteffort")
	modestB.checkAdded(t, "besteffort")
}

func (c *wrapCluster) badSettings(t *testing.T) {
	before := c.a.Sh(t, `cat "$1"`, ourConfig)
	c.Kubectl(t, "apply", "-k", deployment{base: "overlays/wrap", settings: map[string]string{"sluice.json": `{"workers": 0}`}}.folder(t))
	await(t, "an agent to say what is wrong", func() error {
		a, _ := fetch(c.a, "/readyz")
		b, _ := fetch(c.b, "/readyz")
		if !strings.Contains(a+b, `"workers"`) {
			return fmt.Errorf("they say %q and %q", a, b)
		}
		return nil
	})
	awaitStatus(t, c.Cluster, 1, "Sluice is unhealthy on 1 of 2 nodes", `. +unhealthy .*agent: not ready.*"workers"`, ". +healthy")
	if _, err := c.TryKubectl("", "rollout", "status", "-n", "kube-system", "daemonset/sluice-agent", "--timeout=6s"); err == nil {
		t.Error("the rollout went on")
	}
	if c.a.Sh(t, `cat "$1"`, ourConfig) != before || !strings.Contains(c.b.Sh(t, `cat "$1"`, ourConfig), "maxClass") {
		t.Error("a node lost its config")
	}
}

func (c *wrapCluster) upgrade(t *testing.T) {
	const stat = `stat -c '%i %z' "$1"`
	before := c.a.Sh(t, stat, ourConfig)
	c.Kubectl(t, "apply", "-k", deployment{base: "examples/best-effort", tag: "missing"}.folder(t))
	awaitStatus(t, c.Cluster, 1, ". +unhealthy .*its agent does not run .*Image")
	deployment{base: "examples/best-effort", tag: "next"}.apply(t, c.Cluster)
	checkUpgraded(t, c.a)
	checkUpgraded(t, c.b)
	if c.a.Sh(t, stat, ourConfig) != before {
		t.Error("the upgrade removed or rewrote our config")
	}
}

func (c *wrapCluster) leavesOneNode(t *testing.T) {
	selectNode := func(value string) {
		c.Kubectl(t, "patch", "-n", "kube-system", "daemonset/sluice-agent", "-p",
			`{"spec": {"template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": `+value+`}}}}}`)
		awaitAgents(t, c.Cluster)
	}
	selectNode(`"a"`)
	awaitNoAgents(t, c.b)
	c.a.Sh(t, `test -e "$1"`, ourConfig)
	c.b.Sh(t, `test ! -e "$1"`, ourConfig)
	awaitStatus(t, c.Cluster, 0, "Sluice is healthy on 1 node", "b +left out")
	selectNode("null")
}

func (c *wrapCluster) backsOff(t *testing.T) {
	removals := 0
	await(t, "the agent to back off", func() error {
		if os.Remove(c.b.File(ourConfig)) == nil {
			removals++
		}
		return metricIs(c.b, "sluice_install_backing_off", 1)
	})
	if removals != 3 {
		t.Errorf("the agent backed off after %d removals, want 3", removals)
	}
	run(t, c.Cluster, &pod{name: "unwrapped", node: c.b})
}
