//go:build e2e

package e2e

import (
	"errors"
	"os"
	"testing"

	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

const startupTaint = "example.com/no-network"

// TestBareNode takes a node with only a kubelet and containerd through the chart's whole life. TestGuests has two, on the kernel datapath.
func TestBareNode(t *testing.T) {
	c := cluster.Start(t)
	n := c.AddNode(t, "a", cluster.NodeOptions{Bare: true})
	c.Kubectl(t, "taint", "node", "a", startupTaint+":NoSchedule", "example.com/other:PreferNoSchedule")
	c.Kubectl(t, "label", "node", "a", "pool=batch")
	mtu := "1300"
	install := func(values string) {
		helm(t, c, "upgrade", "--install", "sluice", chart, "--set", "mode=ovs,settings.workers=2,startupTaint="+startupTaint+values,
			"--set-json", `pools={"batch": {"nodeSelector": {"pool": "batch"}, "settings": {"workers": 7}, "ovs": {"settings": {"mtu": `+mtu+`}}}}`)
	}
	taints := func() string { return c.Kubectl(t, "get", "node", "a", "-o", "jsonpath={.spec.taints[*].key}") }
	if _, err := os.Stat("/sys/module/openvswitch"); err != nil { // where there is the module, there is nothing to say
		install("")
		awaitStatus(t, c, 1, "a +unhealthy.*its switch's pod does not run .*has no openvswitch module")
		wantWords(t, taints(), startupTaint)
	}

	install(",ovs.settings.datapath=netdev")
	awaitRollout(t, c, "sluice-switch")
	await(t, "the taint to go", func() error {
		if left := taints(); left != "example.com/other" {
			return errors.New(left)
		}
		return nil
	})
	wantCalmStart(t, c)
	client, server := &pod{name: "client", node: n}, &pod{name: "server", node: n, container: `"ports": [{"containerPort": 8080, "hostPort": 8888}]`}
	run(t, c, client, server)
	client.reaches(t, server.expose(t, n), server)
	_, err := client.get(n.Address + ":8888")
	must(t, err)
	if adds := client.calls(t, "ADD"); adds[0].Workers != 7 {
		t.Errorf("its pool has 7 workers, and the ADDs are %+v", adds)
	}
	n.Sh(t, `grep -q '"mtu": 1300' `+ourConfig)

	t.Run("the agent may change nothing else of a Node", func(t *testing.T) { agentMayOnlyRemoveItsTaint(t, c) })
	t.Run("running pods follow the MTU", func(t *testing.T) {
		mtu = "1400"
		install(",ovs.settings.datapath=netdev")
		awaitSh(t, n, "both pods' links to be raised", `[ "$(ip -all netns exec ip -o link show eth0 | grep -c 'mtu 1400')" = 2 ]`)
		awaitStatus(t, c, 0, "Sluice is healthy on 1 node")
		client.reaches(t, server.addr(), server)
	})
	t.Run("the switch is upgraded", func(t *testing.T) {
		install(",ovs.settings.datapath=netdev,ovs.switch.image.tag=next")
		awaitRollout(t, c, "sluice-switch")
		awaitStatus(t, c, 0, "Sluice is healthy on 1 node")
		client.reaches(t, server.addr(), server)
	})
	t.Run("an affinity takes the agent off the node", func(t *testing.T) {
		c.Kubectl(t, "patch", "-n", "kube-system", "daemonset/sluice-agent", "-p", `{"spec": {"template": {"spec": {"affinity": {"nodeAffinity":
			{"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": [{"key": "pool", "operator": "DoesNotExist"}]}]}}}}}}}`)
		awaitNoAgents(t, n)
		wantWords(t, sluicectlOn(t, n, "status"), "NetworkPolicies are not enforced")
	})
	t.Run("the network outlives the release, until it is purged", func(t *testing.T) {
		helm(t, c, "uninstall", "sluice")
		late := &pod{name: "late", node: n}
		run(t, c, late)
		late.reaches(t, server.addr(), server)
		c.Kubectl(t, "delete", "pods", "--all")
		awaitSh(t, n, "the last pod to go", `! ls /var/lib/cni/results/pods-*`)
		out, _ := sluicectl(t, c, 0, "uninstall", "--cluster", "--purge")
		wantWords(t, out, "Deleted the DaemonSet sluice-switch")
		awaitSh(t, n, "the node to be bare", `! (pgrep -l 'ovs|sluice'; find /opt/cni/bin /etc/cni/net.d -type f; ls -d /run/sluice*; ip -o link | grep -E 'ovs|sluice') | grep . >&2`)
	})
}

func agentMayOnlyRemoveItsTaint(t *testing.T, c *cluster.Cluster) {
	must(t, c.Create("/api/v1/nodes", `{"metadata": {"name": "other"}, "spec": {"taints": [{"key": "`+startupTaint+`", "effect": "NoSchedule"}]}}`))
	defer c.Kubectl(t, "delete", "node", "other")
	wantAgentRefused(t, c, map[string][][]string{
		"only its own Node": {{"taint", "node", "other", startupTaint + "-"}},
		"only remove the start-up taint": {
			{"taint", "node", "a", "example.com/other-"}, {"taint", "node", "a", startupTaint + ":NoExecute"}, {"label", "node", "a", "pool-"}, {"annotate", "node", "a", "k=v"}, {"patch", "node", "a", "-p", `{"spec": {"unschedulable": true}}`},
		},
	})
}

// wantAgentRefused runs kubectl as the agent of node a. The commands are listed by what their refusal must say.
func wantAgentRefused(t *testing.T, c *cluster.Cluster, commands map[string][][]string) {
	agent := c.Kubectl(t, "get", "pods", "-n", "kube-system", "-l", "app.kubernetes.io/name=sluice", "--field-selector", "spec.nodeName=a", "-o", "jsonpath={.items[0].metadata.name}")
	token := c.Kubectl(t, "create", "token", "-n", "kube-system", "sluice-agent", "--bound-object-kind", "Pod", "--bound-object-name", agent)
	for want, changes := range commands {
		for _, change := range changes {
			out, err := tryProgram("sh", append([]string{"-c", `kubectl "$@" 2>&1`, "sh", "--kubeconfig", c.KubeconfigFor("agent", token)}, change...)...)
			if wantWords(t, out, want); err == nil {
				t.Errorf("the agent may %q", change)
			}
		}
	}
}
