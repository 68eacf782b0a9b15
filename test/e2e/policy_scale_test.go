//go:build e2e

package e2e

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

// TestPolicyScale has one real agent, switch and API server. The other nodes' pods are bare objects.
//
// There are 100 namespaces, each with one pod on the real node and 10 policies that all select
// it. One policy of each lets in every namespace's pods, so every pod of the cluster is a peer.
func TestPolicyScale(t *testing.T) {
	c := &policyScale{Cluster: cluster.StartAPI(t), t: t}
	c.node = c.AddHost(t, "self")
	c.node.StartOVS(t)
	c.node.Sh(t, `cd "$1"; cp portmap bandwidth /opt/cni/bin`, cluster.Path("bin/tools"))
	c.node.WriteFile(t, "/run/ovs.json", `{"datapath": "netdev"}`)
	must(t, c.Create("/api/v1/nodes", bareNode("self", c.node.Address, "10.127.0.0/24")))
	c.each(0, scaleNamespaces, func(i int) error {
		return cmp.Or(c.Create("/api/v1/namespaces", fmt.Sprintf(`{"metadata": {"name": "team-%d", "labels": {"half": "%d"}}}`, i, i%2)),
			c.Create(fmt.Sprintf("/api/v1/namespaces/team-%d/serviceaccounts", i), `{"metadata": {"name": "default"}}`))
	})
	c.each(0, scaleNamespaces, c.createPod)
	c.each(0, scaleNamespaces, c.createPolicies)

	c.each(scaleNamespaces, 1_000, c.createPod)
	small := c.measure(1_000)
	c.each(1_000, 10_000, c.createPod)
	large := c.measure(10_000)
	cpu := large.cpu.Seconds() / small.cpu.Seconds()
	if t.Logf("ten times the pods cost %.1f times the CPU", cpu); cpu > 12 || large.peakMB > 200 || large.slowest > time.Second {
		t.Error("want at most 12 times the CPU, 200 MB, and 1 s for a change")
	}

	installClusterPolicyCRD(t, c.Cluster)
	c.each(0, 50, c.createClusterPolicy)
	t.Log("with 50 ClusterNetworkPolicies more, for which the target is 0.5 s:")
	if c.measure(10_001).slowest > time.Second {
		t.Error("want at most 1 s for a change")
	}

	var ratios []float64
	for range 5 {
		c.restartAgent(true)
		with := c.addPods()
		c.restartAgent(false)
		ratios = append(ratios, with.Seconds()/c.addPods().Seconds())
	}
	slices.Sort(ratios)
	if t.Logf("100 ADDs take %.2f times as long as with no policies (rounds: %.2f)", ratios[2], ratios); ratios[2] > 1.2 {
		t.Error("want at most 1.2")
	}
}

const scaleNamespaces = 100

type policyScale struct {
	*cluster.Cluster
	t      *testing.T
	node   *cluster.Node
	agents int
}

func (c *policyScale) each(from, to int, f func(int) error) {
	var g errgroup.Group
	g.SetLimit(8)
	for i := from; i < to; i++ {
		g.Go(func() error { return f(i) })
	}
	must(c.t, g.Wait())
}

func podPath(i int) string { return fmt.Sprintf("/api/v1/namespaces/team-%d/pods", i%scaleNamespaces) }

// The first hundred are the local ones. Of the rest, each ten of a namespace have the same labels, as those of a Deployment do.
func (c *policyScale) createPod(i int) error {
	node := fmt.Sprint("node-", i/100)
	if i < scaleNamespaces {
		node = "self"
	}
	err := c.Create(podPath(i), fmt.Sprintf(`{"metadata": {"name": "pod-%d", "labels": {"app": "app-%d", "revision": "%d"}},
		"spec": {"nodeName": %q, "containers": [{"name": "main", "image": "none", "ports": [{"name": "http", "containerPort": 8080}]}]}}`,
		i, i/scaleNamespaces%10, i/10_000, node))
	if err != nil || node == "self" {
		return err
	}
	return c.Patch(fmt.Sprintf("%s/pod-%d/status", podPath(i), i), fmt.Sprintf(`{"status": {"phase": "Running", "podIPs": [{"ip": "10.128.%d.%d"}], "podIP": "10.128.%[1]d.%[2]d"}}`, i/100, 2+i%100))
}

func policyPath(namespace int) string {
	return fmt.Sprintf("/apis/networking.k8s.io/v1/namespaces/team-%d/networkpolicies", namespace)
}

func (c *policyScale) createPolicies(namespace int) (err error) {
	for i := range 10 {
		peer := fmt.Sprintf(`{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "team-%d"}}, "podSelector": {"matchLabels": {"app": "app-%d"}}}`, (namespace+i)%scaleNamespaces, i)
		if i == 0 {
			peer = `{"namespaceSelector": {}}`
		}
		err = cmp.Or(err, c.Create(policyPath(namespace), fmt.Sprintf(`{"metadata": {"name": "policy-%d"}, "spec": {"podSelector": {"matchLabels": {"app": "app-0"}},
			"ingress": [{"from": [%s], "ports": [{"port": "http"}, {"port": %d}]}], "egress": [{"to": [%s], "ports": [{"port": %[3]d}]}]}}`,
			i, peer, 1000+i, map[bool]string{true: `{"ipBlock": {"cidr": "0.0.0.0/0", "except": ["10.0.0.0/8"]}}`, false: peer}[i == 0])))
	}
	return err
}

// Each selects half of the local pods, in both directions. Its peers are some pods, a whole namespace and a network.
func (c *policyScale) createClusterPolicy(i int) error {
	pods := fmt.Sprintf(`{"pods": {"namespaceSelector": {"matchLabels": {"half": "%d"}}, "podSelector": {"matchLabels": {"app": "app-%d"}}}}`, i%2, i%10)
	namespace := fmt.Sprintf(`{"namespaces": {"matchLabels": {"kubernetes.io/metadata.name": "team-%d"}}}`, i)
	return c.Create("/apis/policy.networking.k8s.io/v1beta1/clusternetworkpolicies", fmt.Sprintf(`{"apiVersion": "policy.networking.k8s.io/v1beta1", "kind": "ClusterNetworkPolicy",
		"metadata": {"name": "policy-%d"}, "spec": {"tier": %q, "priority": %[1]d, "subject": {"namespaces": {"matchLabels": {"half": "%[3]d"}}},
		"ingress": [{"action": %[4]q, "from": [%s, %s], "protocols": [{"tcp": {"destinationPort": {"number": %d}}}]}],
		"egress": [{"action": %[4]q, "to": [%[6]s, {"networks": ["198.18.%[1]d.0/24"]}]}]}}`,
		i, []string{"Admin", "Baseline"}[i/40], i/2%2, []string{"Deny", "Accept", "Pass"}[i%3], pods, namespace, 2000+i))
}

func (c *policyScale) restartAgent(enforcing bool) {
	t, n := c.t, c.node
	n.Sh(t, `if pid=$(cat /run/agent.pid 2>/dev/null); then kill "$pid"; while [ -e "/proc/$pid" ]; do sleep 0.05; done; fi`)
	c.agents++
	n.Daemon(fmt.Sprint("agent", c.agents), "sh", "-c", `echo $$ >/run/agent.pid; exec "$@"`, "sh", cluster.Path("bin/sluice-agent"), "--install", "ovs", "--ovs-settings", "/run/ovs.json",
		"--node-name", n.Name, "--kubeconfig", c.Kubeconfig(), "--metrics-addr", ":9650", fmt.Sprint("--network-policy=", enforcing))
	await(t, "the agent", func() error {
		ready, err := fetch(n, "/readyz")
		_, shErr := n.TrySh(`grep -q "\"enforced\":$1" /run/sluice-ovs/sluice0/policies.v1; test "$(grep -c networkPolicy "$2")" = "$3"`,
			strconv.FormatBool(enforcing), ourConfig, map[bool]string{true: "1", false: "0"}[enforcing])
		if err = cmp.Or(err, shErr); err == nil && (ready != "ok\n" || (c.flowCount() > 1000) != enforcing) {
			err = errors.New(ready)
		}
		return err
	})
}

func (c *policyScale) flowCount() int {
	count, err := strconv.Atoi(c.node.Sh(c.t, `ovs-ofctl dump-aggregate sluice0 | sed 's/.*flow_count=//'`))
	must(c.t, err)
	return count
}

type policyCost struct {
	cpu, slowest time.Duration
	peakMB       float64
}

// measure starts the agent anew, and makes 20 changes. Each is timed from before its request until the agent has had the datapath revalidated.
func (c *policyScale) measure(pods int) (cost policyCost) {
	t, n := c.t, c.node
	c.restartAgent(true) // which may install the config anew, and then start again
	c.restartAgent(true)
	var times []time.Duration
	for i := range 20 {
		start := time.Now()
		if path := fmt.Sprintf("%s/pod-%d", podPath(100+i), 100+i); i%2 == 0 {
			must(t, c.Patch(path, fmt.Sprintf(`{"metadata": {"labels": {"revision": "%d"}}}`, pods)))
		} else {
			must(t, c.Patch(policyPath(i)+"/policy-1", fmt.Sprintf(`{"spec": {"ingress": [{"ports": [{"port": %d}]}]}}`, pods+i)))
		}
		for metricIs(n, "sluice_policy_apply_duration_seconds_count", float64(i+1)) != nil {
			if time.Sleep(20 * time.Millisecond); time.Since(start) > time.Minute {
				t.Fatalf("change %d is not in force", i+1)
			}
		}
		times = append(times, time.Since(start))
	}
	slices.Sort(times)
	cost = policyCost{cpuTime(t, n), times[len(times)-1], peakMB(t, n)}
	t.Logf("%d pods: %d flows; a change is in force after %v, at worst %v; the agent used %v of CPU and %.0f MB", pods, c.flowCount(),
		times[len(times)/2].Round(time.Millisecond), cost.slowest.Round(time.Millisecond), cost.cpu.Round(time.Millisecond), cost.peakMB)
	return cost
}

// addPods returns how long the local pods' ADDs take, all at once. It deletes them again.
func (c *policyScale) addPods() time.Duration {
	t, n := c.t, c.node
	pods, err := cluster.Get[corev1.PodList](c.Cluster, "/api/v1/pods?fieldSelector=spec.nodeName=self")
	must(t, err)
	var list struct{ Plugins []map[string]json.RawMessage }
	must(t, json.Unmarshal([]byte(n.Sh(t, "cat "+ourConfig)), &list))
	list.Plugins[0]["name"], list.Plugins[0]["cniVersion"] = json.RawMessage(`"pods"`), json.RawMessage(`"1.0.0"`)
	entry, err := json.Marshal(list.Plugins[0])
	must(t, err)
	n.WriteFile(t, "/run/entry.json", string(entry))
	var lines strings.Builder
	for _, p := range pods.Items {
		fmt.Fprintf(&lines, "%s K8S_POD_NAMESPACE=%s;K8S_POD_NAME=%[1]s;K8S_POD_UID=%[3]s\n", p.Name, p.Namespace, p.UID)
	}
	n.WriteFile(t, "/run/pods", lines.String())
	took, err := strconv.ParseInt(n.Sh(t, `export CNI_PATH=/opt/cni/bin CNI_IFNAME=eth0
		all() {
			while read -r name args; do
				{ CNI_COMMAND=$1 CNI_CONTAINERID=$name CNI_NETNS=/run/netns/$name CNI_ARGS=$args /opt/cni/bin/sluice </run/entry.json >/run/$name.out || touch /run/failed; } &
			done </run/pods
			wait; test ! -e /run/failed
		}
		while read -r name _; do ip netns add "$name"; done </run/pods
		start=$(date +%s%N); all ADD; echo $(($(date +%s%N) - start))
		all DEL; ip -all netns delete`), 10, 64)
	must(t, err)
	return time.Duration(took)
}
