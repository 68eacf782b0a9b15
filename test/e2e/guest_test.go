//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

// TestGuests is "make e2e-kernel". Its nodes are what users have: the kernel datapath, cgroup v2 and systemd, and at first only a kubelet and containerd.
func TestGuests(t *testing.T) {
	c := &ovsCluster{Cluster: cluster.Start(t)}
	c.a = c.AddNode(t, "a", cluster.NodeOptions{Guest: true, Bare: true})
	c.b = c.AddNode(t, "b", cluster.NodeOptions{Guest: true, Bare: true, NFTables: true})
	nodes := []*cluster.Node{c.a, c.b}
	helm(t, c.Cluster, "install", "sluice", chart, "--set", "mode=ovs", "--set-json", `ovs.settings={`+tenants+`}`)
	awaitAgents(t, c.Cluster)
	for _, n := range nodes {
		await(t, n.Name+" to be Ready", n.Ready)
		n.Sh(t, `! command -v ovs-vswitchd; ip -d link show sluice0 | grep -w openvswitch; test -e /sys/fs/cgroup/kubepods.slice/cgroup.controllers`)
	}
	awaitStatus(t, c.Cluster, 0, "Sluice is healthy on 2 nodes")

	t.Run("network", func(t *testing.T) {
		c.startPods(t)
		t.Run("pod to pod", c.podToPod)
		t.Run("ClusterIP", c.clusterIP)
		t.Run("hostPort", c.hostPort)
		t.Run("tenants", c.tenants)
		t.Run("policies", c.policies)
		t.Run("classes", c.classes)
		t.Run("upgrades", c.switchAndAgentUpgrade)
		t.Run("IPVS", c.underIPVS)
		c.Kubectl(t, "delete", "pods", "--all-namespaces", "-l", "name")
	})
	t.Run("pacing", func(t *testing.T) {
		createNamespaces(t, c.Cluster, spinners)
		f := fullNode{c.Cluster, c.a}
		f.awaitStatus(t, "each container waits for its turn")
		c.Kubectl(t, "cordon", "b")
		held := f.fill(t)
		c.Kubectl(t, "delete", "pod", "-n", spinners, "--field-selector=status.phase=Running", "--wait=false")
		f.awaitStarted(t, held[0])
		f.wantNoHarm(t)
		c.Kubectl(t, "delete", "namespace", spinners)
		c.Kubectl(t, "uncordon", "b")
	})
	t.Run("cyclonus", func(t *testing.T) {
		// Under emulation agnhost's SCTP server closes before its client wakes, which fails a probe even on loopback.
		const probes = "--server-protocol TCP --server-port 80 --job-timeout-seconds 3 --perturbation-wait-seconds 5"
		cyclonusRun{"service-ip", probes, "--include deny-all,ip-block-with-except --exclude conflict,upstream-e2e,example,multi-peer,create-pod,create-namespace,set-pod-labels,set-namespace-labels,update-policy,delete-policy", 4}.run(t, c.Cluster, nodes)
	})
}

func (c *ovsCluster) switchAndAgentUpgrade(t *testing.T) {
	streams := []func(*testing.T){c.far.stream(t, c.client.addr()), c.client.stream(t, c.near.addr()), c.client.stream(t, c.farService)}
	daemon := func() string { return c.a.Sh(t, "pgrep -x ovs-vswitchd") }
	first := daemon()
	helm(t, c.Cluster, "upgrade", "sluice", chart, "--reuse-values", "--set", "image.tag=next")
	if awaitAgents(t, c.Cluster); daemon() != first {
		t.Error("the agent's upgrade has restarted the switch")
	}
	helm(t, c.Cluster, "upgrade", "sluice", chart, "--reuse-values", "--set", "ovs.switch.image.tag=next")
	if awaitRollout(t, c.Cluster, "sluice-switch"); daemon() == first {
		t.Error("the switch's upgrade has not restarted it")
	}
	awaitSh(t, c.b, "the old switch to go", `test "$(pgrep -cx sluice-switch)" = 1`)
	before, err := metric(c.b, repairs)
	must(t, err)
	c.b.Sh(t, "pkill -KILL -x ovs-vswitchd")
	await(t, "the repair", func() error { return metricExceeds(c.b, repairs, before) })
	for _, stop := range streams {
		stop(t)
	}
	awaitStatus(t, c.Cluster, 0, "Sluice is healthy on 2 nodes")
	c.client.reaches(t, c.farService, c.far)
	must(t, c.policiesHold())
}

func (c *ovsCluster) turnEncryptionOn(t *testing.T) {
	stop := c.far.stream(t, c.client.addr())
	for _, mode := range []string{"allow", "prefer", "wireguard"} {
		helm(t, c.Cluster, "upgrade", "sluice", chart, "--reuse-values", "--set", "ovs.settings.encryption="+mode)
		awaitAgents(t, c.Cluster)
	}
	stop(t)
	wantWords(t, sluicectlOn(t, c.a, "status"), "other nodes is encrypted", "b ("+c.b.Address+") had its last handshake")
	c.client.reaches(t, c.farService, c.far)
	must(t, c.policiesHold())

	const key = "sluice-cni.github.io/wireguard-key=AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQE="
	wantAgentRefused(t, c.Cluster, map[string][][]string{
		"only its own Node":     {{"annotate", "--overwrite", "node", "b", key}},
		"set its WireGuard key": {{"annotate", "node", "a", "k=v"}, {"label", "node", "a", "k=v"}, {"taint", "node", "a", "k:NoSchedule"}},
	})
}

const onlyToFar = `{"metadata": {"name": "only-to-far"}, "spec": {"podSelector": {"matchLabels": {"name": "client"}}, "policyTypes": ["Egress"],
	"egress": [{"to": [{"namespaceSelector": {}, "podSelector": {"matchLabels": {"name": "far"}}}]}]}}`

// IPVS takes a Service's packets in the node's input hook, where the other modes forward them.
func (c *ovsCluster) underIPVS(t *testing.T) {
	nearService, vaultService := c.near.serviceAddr(t), c.vault.expose(t, c.a, c.b)
	for _, n := range []*cluster.Node{c.a, c.b} {
		n.RestartProxy(t, "ipvs")
		defer n.RestartProxy(t, "iptables")
		awaitSh(t, n, "IPVS to have the Services", `test "$(grep -c ':1F90 *Masq' /proc/net/ip_vs)" -ge 8; iptables -t nat -S KUBE-SERVICES | grep KUBE-CLUSTER-IP`)
	}
	services := func(t *testing.T) {
		c.client.reaches(t, c.farService, c.far)
		c.client.reaches(t, nearService, c.near)
		c.far.reaches(t, nearService, c.near)
		if got, err := c.near.get(nearService); err != nil || !strings.HasPrefix(got, "near ") {
			t.Errorf("to its own Service: got %q, %v", got, err)
		}
		must(t, c.client.isDenied(vaultService))
		must(t, c.policiesHold())
	}
	t.Run("in the clear", services)
	t.Run("encryption", c.turnEncryptionOn) // and it stays on for the parts that follow
	t.Run("encrypted", services)

	must(t, c.Create("/apis/networking.k8s.io/v1/namespaces/shop/networkpolicies", onlyToFar))
	await(t, "the egress policy", func() error { return c.client.isDenied(nearService) })
	c.client.reaches(t, c.farService, c.far)
	awaitStatus(t, c.Cluster, 0, "Sluice is healthy on 2 nodes")
}
