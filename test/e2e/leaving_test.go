//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

// Its account is refused then too, as after a removal.
func (c *ovsCluster) agentIsForcedOut(t *testing.T) {
	awaitAgents(t, c.Cluster)
	const listing = `stat -c '%i' "$1"; cat "$1"`
	before := c.a.Sh(t, listing, ourConfig)
	wantWords(t, before, "serviceCIDRs")
	c.Kubectl(t, "delete", "pods", "-n", "kube-system", "--all", "--force", "--grace-period=0")
	must(t, c.policiesHold())
	awaitAgents(t, c.Cluster)
	if after := c.a.Sh(t, listing, ourConfig); after != before {
		t.Errorf("the config was\n%s\nand is\n%s", before, after)
	}
}

func (c *ovsCluster) overlayIsDeleted(t *testing.T) {
	_, said := sluicectl(t, c.Cluster, 1, "uninstall", "--cluster")
	wantWords(t, said, "would install Sluice again", "--image localhost/sluice:", "--bin-dir /opt/cni/bin")
	throughout := c.far.stream(t, c.client.addr())
	c.Kubectl(t, "delete", "-k", ovsNetwork().folder(t))
	awaitNoAgents(t, c.a, c.b)
	throughout(t)
	wantWords(t, sluicectlOn(t, c.a, "status"), "NetworkPolicies are not enforced")

	late := &pod{namespace: "shop", name: "late", node: c.a}
	run(t, c.Cluster, late)
	c.far.reaches(t, late.addr(), late)
	late.reaches(t, c.near.addr(), c.near)
	if got, err := late.get(c.vault.addr()); err == nil {
		t.Errorf("another tenant answered %q", got)
	}

	// A reboot empties the state folder and the switch.
	c.a.Sh(t, "rm -r /run/sluice-ovs")
	c.a.RestartOVS(t)
	await(t, "traffic across nodes", func() error {
		_, err := c.far.get(late.addr())
		return err
	})
}

func (c *ovsCluster) uninstall(t *testing.T) {
	out, _ := sluicectl(t, c.Cluster, 1, "uninstall", "--cluster", "--purge")
	wantWords(t, out, "a: Error: the plugins are still in use", "b: Error:")

	c.a.Sh(t, "rm -f /run/manifests/*")
	c.Kubectl(t, "delete", "pods", "--all", "--all-namespaces")
	for _, n := range []*cluster.Node{c.a, c.b} {
		awaitSh(t, n, "the last pod to go", `! ls /var/lib/cni/results/pods-*`)
	}
	out, _ = sluicectl(t, c.Cluster, 0, "uninstall", "--cluster", "--purge")
	wantWords(t, out, "a: removed the bridge sluice0", "b: Uninstalled.")
	for _, n := range []*cluster.Node{c.a, c.b} {
		await(t, n.Name+" to be clean", func() error {
			left := n.Sh(t, `(ls /etc/cni/net.d /opt/cni/bin /run /run/openvswitch /var/lib; ip route; ip link; nft list tables; ovs-vsctl list-br) | grep sluice || true`)
			if strings.TrimSpace(left) != "" {
				return fmt.Errorf("it has %s", left)
			}
			return nil
		})
	}
}
