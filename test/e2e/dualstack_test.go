//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"os/exec"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

func TestDualStack(t *testing.T) {
	c := &ovsCluster{Cluster: cluster.StartDualStack(t)}
	c.a = c.AddNode(t, "a", cluster.NodeOptions{OVS: true})
	c.b = c.AddNode(t, "b", cluster.NodeOptions{OVS: true, NFTables: true})
	ovsNetwork().apply(t, c.Cluster)
	createNamespaces(t, c.Cluster, "shop", "shop-test", "bank")
	client4, far4 := &pod{namespace: "shop", name: "client", node: c.a}, &pod{namespace: "shop-test", name: "far", node: c.b}
	near4, vault4 := &pod{namespace: "shop", name: "near", node: c.a}, &pod{namespace: "bank", name: "vault", node: c.b}
	intruder4 := &pod{namespace: "shop", name: "intruder", node: c.b}
	public4 := &pod{namespace: "bank", name: "public", node: c.a, container: `"ports": [{"containerPort": 8080, "hostPort": 8888}]`}
	run(t, c.Cluster, client4, near4, far4, vault4, intruder4, public4)
	c.client, c.near, c.far, c.vault, c.intruder = client4.ipv6(t), near4.ipv6(t), far4.ipv6(t), vault4.ipv6(t), intruder4.ipv6(t)
	c.farService = c.far.expose(t, c.a, c.b)

	t.Run("IPv4", func(t *testing.T) { client4.reaches(t, far4.addr(), far4) })
	t.Run("pod to pod", c.podToPod)
	t.Run("ClusterIP", c.clusterIP)
	t.Run("hostPort", func(t *testing.T) {
		got, err := getFromNode(c.b, "[2001:db8::11]:8888")
		must(t, err)
		wantWords(t, got, "public ")
	})
	t.Run("masquerade", func(t *testing.T) {
		outside := exec.Command(cluster.Path("bin/e2e/workload/workload"), "serve")
		must(t, outside.Start())
		defer func() { _, _ = outside.Process.Kill(), outside.Wait() }()
		await(t, "a host outside to see the node's address", func() error {
			got, err := c.client.get(net.JoinHostPort(cluster.OutsideIPv6, "8080"))
			if err != nil || !strings.HasSuffix(got, " 2001:db8::11") {
				return fmt.Errorf("got %q, %w", got, err)
			}
			return nil
		})
	})
	t.Run("tenants", func(t *testing.T) {
		if got, err := c.client.get(c.vault.addr()); err == nil || !strings.Contains(err.Error(), "i/o timeout") {
			t.Errorf("to another tenant: got %q, %v; want no answer", got, err)
		}
	})
	t.Run("policies", func(t *testing.T) {
		c.intruder.reaches(t, c.near.addr(), c.near)
		_, err := c.TryKubectl(keepIntruderOut, "apply", "-f", "-")
		must(t, err)
		await(t, "the policies", c.policiesHold)
		c.client.reaches(t, c.farService, c.far)
		c.wantWhy(t, "shop/client "+c.far.addr(), 0, "would pass", c.client.ip, "through the tunnel", "gives the packet to the pod")
		c.wantWhy(t, "shop/client "+c.farService, 0, "would pass", c.far.ip)
		c.wantWhy(t, "shop/intruder "+c.near.addr(), 1, "would not pass", "no ingress rule allows it")
	})
	t.Run("rolling upgrade", func(t *testing.T) {
		stop4, stop6 := client4.stream(t, far4.addr()), c.client.stream(t, c.farService)
		next := ovsNetwork()
		next.tag = "next"
		next.apply(t, c.Cluster)
		stop4(t)
		stop6(t)
		must(t, c.policiesHold())
	})
}

// ipv6 returns the same pod, known by its second address.
func (p *pod) ipv6(t *testing.T) *pod {
	t.Helper()
	object, err := cluster.Get[corev1.Pod](p.cluster, p.list()+"/"+p.name)
	must(t, err)
	if len(object.Status.PodIPs) != 2 {
		t.Fatalf("%s has the addresses %v, want one of each family", p.name, object.Status.PodIPs)
	}
	other := *p
	other.ip = object.Status.PodIPs[1].IP
	return &other
}
