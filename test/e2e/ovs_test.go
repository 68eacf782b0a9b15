//go:build e2e

package e2e

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/pkg/timing"
	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

// ovsCluster has two pods of one tenant on node a, and a third on node b.
type ovsCluster struct {
	*cluster.Cluster
	a, b              *cluster.Node
	client, near, far *pod
	vault             *pod // of another tenant, on node b
	farService        string
	intruder          *pod // of their tenant, on node b; policies keep it from near and far
}

func TestOVSNetwork(t *testing.T) {
	c := &ovsCluster{Cluster: cluster.Start(t)}
	c.a = c.AddNode(t, "a", cluster.NodeOptions{OVS: true})
	c.b = c.AddNode(t, "b", cluster.NodeOptions{OVS: true, NFTables: true})
	if c.a.Ready() == nil {
		t.Fatal("a node is Ready with no network")
	}
	ovsNetwork().apply(t, c.Cluster)
	await(t, "a to be Ready", c.a.Ready)
	await(t, "b to be Ready", c.b.Ready)
	t.Log("\n" + c.Kubectl(t, "get", "nodes"))
	wantCalmStart(t, c.Cluster)
	awaitStatus(t, c.Cluster, 0, "Sluice is healthy on 2 nodes")
	checkRights(t, c.Cluster, "clusternetworkpolicies.policy.networking.k8s.io [] [] [list watch]", "daemonsets.apps [] [sluice-agent] [get list watch]", "events [] [] [create]", "namespaces [] [] [list watch]", "networkpolicies.networking.k8s.io [] [] [list watch]",
		"nodes [] [] [get list watch]", "pods [] [] [list watch]", "servicecidrs.networking.k8s.io [] [] [list]")

	c.startPods(t)
	t.Run("pod to pod", c.podToPod)
	t.Run("ClusterIP", c.clusterIP)
	t.Run("hostPort", c.hostPort)
	t.Run("tenants", c.tenants)
	t.Run("policies", c.policies)
	t.Run("why", c.why)
	t.Run("classes", c.classes)
	t.Run("metrics", c.metrics)
	t.Run("a node joins and leaves", c.nodeJoins)
	t.Run("the switch restarts", c.switchRestarts)
	t.Run("rolling upgrade", c.upgrade)
	t.Run("no API server", c.noAPIServer)
	t.Run("an agent is deleted by force", c.agentIsForcedOut)
	t.Run("the overlay is deleted", c.overlayIsDeleted)
	t.Run("uninstall --cluster", c.uninstall)
}

func (c *ovsCluster) startPods(t *testing.T) {
	createNamespaces(t, c.Cluster, "shop", "shop-test", "bank")
	c.client = &pod{namespace: "shop", name: "client", node: c.a}
	c.near = &pod{namespace: "shop", name: "near", node: c.a, container: burstable}
	c.far = &pod{namespace: "shop-test", name: "far", node: c.b, container: guaranteed}
	run(t, c.Cluster, c.client, c.near, c.far)
	c.farService = c.far.expose(t, c.a, c.b)
}

func (c *ovsCluster) podToPod(t *testing.T) {
	c.client.reaches(t, c.near.addr(), c.near)
	c.client.reaches(t, c.far.addr(), c.far)
	c.far.reaches(t, c.client.addr(), c.client)
	_, err := getFromNode(c.a, c.far.addr())
	must(t, err)
}

// Each server sees the client's own address, so kube-proxy is not masquerading all.
func (c *ovsCluster) clusterIP(t *testing.T) {
	nearService := c.near.expose(t, c.a, c.b)
	c.client.reaches(t, nearService, c.near)
	c.client.reaches(t, c.farService, c.far)
	c.far.reaches(t, nearService, c.near)
	for p, own := range map[*pod]string{c.near: nearService, c.far: c.farService} {
		if got, err := p.get(own); err != nil || !strings.HasPrefix(got, p.name+" ") {
			t.Errorf("%s to its own Service: got %q, %v", p.name, got, err)
		}
	}
}

func (c *ovsCluster) hostPort(t *testing.T) {
	public := &pod{namespace: "bank", name: "public", node: c.a, container: `"ports": [{"containerPort": 8080, "hostPort": 8888}]`}
	run(t, c.Cluster, public)
	addr := c.a.Address + ":8888"
	for from, get := range map[string]func(string) (string, error){
		"its node":                       func(addr string) (string, error) { return getFromNode(c.a, addr) },
		"the other node":                 func(addr string) (string, error) { return getFromNode(c.b, addr) },
		"another tenant's pod beside it": c.client.get,
		"another tenant's pod elsewhere": c.far.get,
	} {
		if got, err := get(addr); err != nil || !strings.HasPrefix(got, "public ") {
			t.Errorf("from %s: got %q, %v", from, got, err)
		}
	}
}

func (c *ovsCluster) tenants(t *testing.T) {
	teller := &pod{namespace: "bank", name: "teller", node: c.a}
	vault := &pod{namespace: "bank", name: "vault", node: c.b}
	global := &pod{name: "global", node: c.b}
	run(t, c.Cluster, teller, vault, global)
	c.vault = vault
	tellerService := teller.expose(t, c.a, c.b)

	teller.reaches(t, vault.addr(), vault)
	vault.reaches(t, tellerService, teller)
	teller.reaches(t, global.addr(), global)
	global.reaches(t, c.client.addr(), c.client)
	for _, try := range []struct {
		from *pod
		addr string
	}{{c.client, teller.addr()}, {c.client, vault.addr()}, {c.client, tellerService}, {teller, c.farService}} {
		if err := try.from.isDenied(try.addr); err != nil {
			t.Error(err)
		}
	}
}

func (c *ovsCluster) classes(t *testing.T) {
	c.AwaitNamespace(t, "kube-system")
	system := &pod{namespace: "kube-system", name: "system", node: c.a}
	run(t, c.Cluster, system)
	c.client.checkAdded(t, "besteffort")
	c.near.checkAdded(t, "burstable")
	c.far.checkAdded(t, "guaranteed")
	system.checkAdded(t, "critical")
}

func (c *ovsCluster) metrics(t *testing.T) {
	adds := float64(len(records(t, c.a, func(r timing.Record) bool { return r.Command == "ADD" })))
	for series, want := range map[string]float64{
		`sluice_calls_total{command="ADD",outcome="ok"}`:                              adds,
		`sluice_delegate_duration_seconds_count{command="ADD",delegate="sluice-ovs"}`: adds,
		"sluice_subnet_addresses":                                                     253, "sluice_subnet_free_addresses": 253 - adds,
		"sluice_peers": 1, "sluice_ovs_healthy": 1, "sluice_config_in_force": 1,
	} {
		if err := metricIs(c.a, series, want); err != nil {
			t.Error(err)
		}
	}
	text, err := fetch(c.a, "/metrics")
	must(t, err)
	promtool(t, text, "check", "metrics")

	rules, err := os.ReadFile(cluster.Path("deploy/alerts/sluice.rules.yaml"))
	must(t, err)
	for _, name := range regexp.MustCompile(`sluice_\w+`).FindAllString(string(rules), -1) {
		if !strings.Contains(text, "\n"+name) {
			t.Errorf("an alert uses %s, which the agent does not serve", name)
		}
	}
}
