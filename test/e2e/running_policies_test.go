//go:build e2e

package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

// A shop is an app of three tiers on two nodes, each a Deployment with a Service.
type shop struct {
	*cluster.Cluster
	services map[string]string
}

func newShop(t *testing.T) shop {
	c := shop{cluster.Start(t), map[string]string{}}
	nodes := []*cluster.Node{c.AddNode(t, "a", cluster.NodeOptions{OVS: true}), c.AddNode(t, "b", cluster.NodeOptions{OVS: true, NFTables: true})}
	deployment{base: "overlays/ovs", settings: map[string]string{"sluice-ovs.json": `{"datapath": "netdev"}`}}.apply(t, c.Cluster)
	createNamespaces(t, c.Cluster, "shop")
	for i, tier := range []string{"front", "back", "db"} {
		await(t, "the node", nodes[i%2].Ready)
		must(t, c.Create("/apis/apps/v1/namespaces/shop/deployments", fmt.Sprintf(`{"metadata": {"name": %q}, "spec": {"replicas": %d, "selector": {"matchLabels": {"name": %[1]q}},
			"template": {"metadata": {"labels": {"name": %[1]q}}, "spec": %[3]s}}}`, tier, 1+i%2, podSpec(nodes[i%2].Name, ""))))
		c.services[tier] = (&pod{namespace: "shop", name: tier, cluster: c.Cluster}).expose(t, nodes...)
		c.Kubectl(t, "rollout", "status", "-n", "shop", "deploy/"+tier)
	}
	return c
}

func (c shop) client(tier string) *pod {
	return &pod{namespace: "shop", name: "deploy/" + tier, cluster: c.Cluster}
}

func (c shop) call(from, to string) error {
	_, err := c.client(from).get(c.services[to])
	return err
}

func (c shop) awaitDenied(t *testing.T, from, to string) {
	t.Helper()
	await(t, from+" to be kept from "+to, func() error {
		if err := c.call(from, to); err == nil || !strings.Contains(err.Error(), "i/o timeout") {
			return fmt.Errorf("it got %w", err)
		}
		return nil
	})
}

func (c shop) apply(t *testing.T, manifest string) {
	t.Helper()
	_, err := c.TryKubectl("---\n"+manifest, "apply", "-n", "shop", "-f", "-")
	must(t, err)
}

// awaitCtl runs sluicectl until it prints all the phrases.
func (c shop) awaitCtl(t *testing.T, command string, phrases ...string) (out string) {
	t.Helper()
	await(t, fmt.Sprintf("%s to say %q", command, phrases), func() error {
		said, _ := ctlCommand(c.Cluster, strings.Fields(command)...).CombinedOutput()
		if out = string(said); slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(out, phrase) }) {
			return errors.New(out)
		}
		return nil
	})
	t.Logf("sluicectl %s\n%s", command, out)
	return out
}

func TestRunningPolicies(t *testing.T) {
	c := newShop(t)
	t.Run("to default-deny", c.toDefaultDeny)
	t.Run("a broken rule", c.brokenRule)
	t.Run("ClusterNetworkPolicy", c.clusterPolicy)
	t.Run("the caller's rights", func(t *testing.T) {
		_, stderr := sluicectl(t, c.Cluster, 1, "drops", "--as", "nobody")
		wantWords(t, stderr, "forbidden", "ask for that right")
	})
}

// These are the steps of docs/default-deny.md.
func (c shop) toDefaultDeny(t *testing.T) {
	streams := []func(*testing.T){c.client("front").stream(t, c.services["back"]), c.client("back").stream(t, c.services["db"])}
	works := func() { must(t, errors.Join(c.call("front", "back"), c.call("back", "db"))) }
	c.Kubectl(t, "annotate", "namespace", "shop", "sluice-cni.github.io/policy=audit")
	c.awaitCtl(t, "why -n shop deploy/front svc/back:80", "would pass")
	c.Kubectl(t, "apply", "-n", "shop", "-f", cluster.Path("deploy/examples/default-deny/policy.yaml"))
	c.awaitCtl(t, "why -n shop deploy/front svc/back:80", "would pass", "audit mode")
	works()
	await(t, "all four policies", func() error {
		if out, _ := sluicectl(t, c.Cluster, 0, "drops", "-n", "shop", "--suggest"); strings.Count(out, "protocol: TCP") != 4 || strings.Count(out, "protocol: UDP") != 4 {
			return errors.New(out)
		}
		return nil
	})
	c.apply(t, c.awaitCtl(t, "drops -n shop --suggest"))
	works()
	c.Kubectl(t, "annotate", "namespace", "shop", "sluice-cni.github.io/policy-")
	c.awaitDenied(t, "front", "db")
	works()
	for _, stop := range streams {
		stop(t)
	}
	c.Kubectl(t, "rollout", "restart", "-n", "shop", "deploy/front")
	c.Kubectl(t, "rollout", "status", "-n", "shop", "deploy/front")
	works()
}

func (c shop) brokenRule(t *testing.T) {
	const rule = `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: to-front}, spec: {podSelector: {matchLabels: {name: front}},
  ingress: [{from: [{podSelector: {matchLabels: {name: %s}}}], ports: [{port: %d}]}]}}`
	c.apply(t, `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: from-db}, spec: {podSelector: {matchLabels: {name: db}}, policyTypes: [Egress], egress: [{}]}}`)
	follow := ctlCommand(c.Cluster, "drops", "--follow", "--since", "0s", "--pod", "db-*")
	lines, err := follow.StdoutPipe()
	must(t, errors.Join(err, follow.Start()))
	defer time.AfterFunc(4*time.Minute, func() { _ = follow.Process.Kill() }).Stop()

	c.apply(t, fmt.Sprintf(rule, "db", 80))
	c.awaitCtl(t, "why -n shop deploy/db service/front:80", "would not pass", "ingress rule 1 of NetworkPolicy shop/to-front: it allows 80/TCP, which is the port of the Service front")
	c.awaitCtl(t, "why shop/deploy/db shop/deploy/front:8080", "the port of the Service front")
	c.apply(t, fmt.Sprintf(rule, "bd", 8080))
	c.awaitCtl(t, "why shop/deploy/db front.shop.svc.cluster.local:80", "it allows pods with name=bd", "has name=db")
	if out := c.awaitCtl(t, "why shop/deploy/db back.shop:80", "to 2 pods (shop/back-", "each is isolated"); strings.Count(out, "From ") != 1 {
		t.Error("the backends have a block each")
	}
	c.awaitDenied(t, "db", "front")
	c.apply(t, fmt.Sprintf(rule, "db", 8080))
	await(t, "the mended rule", func() error { return c.call("db", "front") })
	c.Kubectl(t, "delete", "pods", "-n", "shop", "-l", "name in (db, front)")
	c.awaitCtl(t, "drops -n shop --pod db-*", "denied  shop/db-", "to shop/front-", "8080/TCP", "isolated by NetworkPolicy shop/default-deny, shop/to-front, and no ingress rule")

	followed := bufio.NewScanner(lines)
	for followed.Scan() && !strings.Contains(followed.Text(), "to shop/front-") {
		t.Log(followed.Text())
	}
	must(t, errors.Join(follow.Process.Signal(os.Interrupt), follow.Wait()))
}

func (c shop) clusterPolicy(t *testing.T) {
	await(t, "the new pods", func() error { return c.call("front", "back") })
	installClusterPolicyCRD(t, c.Cluster)
	c.apply(t, `{apiVersion: policy.networking.k8s.io/v1beta1, kind: ClusterNetworkPolicy, metadata: {name: guard}, spec: {tier: Admin, priority: 1, subject: {namespaces: {}}, egress: [
  {action: Accept, to: [{domainNames: [example.com]}]}, {name: "not\tback", action: Deny, to: [{pods: {podSelector: {matchLabels: {name: back}}}}]}]}}`)
	c.awaitDenied(t, "front", "back")
	const rule = `egress rule 2 ("not\tback") of ClusterNetworkPolicy guard, in the Admin tier`
	c.awaitCtl(t, "why -n shop deploy/front svc/back:80", "would not pass", rule)
	c.awaitCtl(t, "drops", rule)
	await(t, "the Event", func() error {
		if events := c.Kubectl(t, "describe", "clusternetworkpolicy", "guard"); !strings.Contains(events, "cannot match domainNames") {
			return errors.New(events)
		}
		return nil
	})
	c.Kubectl(t, "delete", "crd", "clusternetworkpolicies.policy.networking.k8s.io")
	await(t, "the policy to go with its CRD", func() error { return c.call("front", "back") })
}

func installClusterPolicyCRD(t *testing.T, c *cluster.Cluster) {
	c.Kubectl(t, "apply", "--server-side", "-f", cluster.Path("bin/e2e/clusternetworkpolicies.yaml"))
	c.Kubectl(t, "wait", "--for", "condition=established", "crd/clusternetworkpolicies.policy.networking.k8s.io")
}
