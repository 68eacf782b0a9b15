//go:build e2e

package e2e

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

const crowd = `
---
apiVersion: apps/v1
kind: Deployment
metadata: {namespace: %s, name: web-%d}
spec:
  replicas: %d
  selector: {matchLabels: {crowd: "%[2]d"}}
  template:
    metadata: {labels: {crowd: "%[2]d"}, annotations: {%[4]s}}
    spec:
      terminationGracePeriodSeconds: 1
      containers: [{name: main, image: ` + cluster.WorkloadImage + `, imagePullPolicy: Never, args: [serve], resources: {requests: {cpu: 10m}}}]
`

const crowdRules = `
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {namespace: budgeted, name: web}
spec: {maxUnavailable: 0, selector: {}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {namespace: movable, name: only-the-friend}
spec:
  podSelector: {}
  ingress: [{from: [{namespaceSelector: {}, podSelector: {matchLabels: {name: friend}}}]}]
`

// A rebalancedCluster starts with all its pods on node a.
type rebalancedCluster struct {
	*cluster.Cluster
	a, b             *cluster.Node
	friend, stranger *pod
	anyAge           bool // pods need not be as old as the policy says
}

func TestRebalance(t *testing.T) {
	c := &rebalancedCluster{Cluster: cluster.Start(t)}
	c.a, c.b = c.AddNode(t, "a", cluster.NodeOptions{OVS: true}), c.AddNode(t, "b", cluster.NodeOptions{OVS: true})
	deployment{base: "overlays/ovs", settings: map[string]string{"sluice-ovs.json": `{"datapath": "netdev"}`}}.apply(t, c.Cluster)
	for _, n := range []*cluster.Node{c.a, c.b} {
		n.Sh(t, `ctr -n k8s.io images import "$1"`, cluster.Path("bin/e2e/descheduler.tar"))
	}
	c.Kubectl(t, "cordon", "b")
	createNamespaces(t, c.Cluster, "movable", "budgeted", "other")
	// The pods of "other" ask to be evicted, which must not be enough.
	objects := crowdRules + fmt.Sprintf(crowd, "budgeted", 0, 3, "") + fmt.Sprintf(crowd, "other", 0, 3, `descheduler.alpha.kubernetes.io/evict: ""`)
	for i := range 12 {
		objects += fmt.Sprintf(crowd, "movable", i, 1, "")
	}
	_, err := c.TryKubectl(objects, "apply", "-f", "-")
	must(t, err)
	c.Kubectl(t, "label", "namespace", "movable", "budgeted", "rebalance=enabled")
	c.friend, c.stranger = &pod{name: "friend", node: c.a}, &pod{name: "stranger", node: c.a}
	run(t, c.Cluster, c.friend, c.stranger)
	before := c.placement(t)
	c.Kubectl(t, "uncordon", "b")
	unmoved := func(t *testing.T) {
		if now := c.placement(t); !maps.Equal(now, before) {
			t.Fatalf("the pods were %v, and are %v", before, now)
		}
	}

	t.Run("the pods are too young", func(t *testing.T) {
		c.runOnce(t)
		unmoved(t)
	})
	c.anyAge = true
	t.Run("outside the window", func(t *testing.T) {
		c.setWindow(t, fmt.Sprintf("* %d * * *", (time.Now().UTC().Hour()+12)%24))
		c.awaitAMinute(t)
		if jobs := strings.Fields(c.Kubectl(t, "get", "jobs", "-n", "kube-system", "-o", "name")); len(jobs) > 1 {
			t.Errorf("there are %s, and only the first was due", jobs)
		}
		unmoved(t)
	})
	t.Run("the other node is full", func(t *testing.T) {
		node, err := cluster.Get[corev1.Node](c.Cluster, "/api/v1/nodes/b")
		must(t, err)
		agent := c.Kubectl(t, "get", "daemonset", "-n", "kube-system", "sluice-agent", "-o", "jsonpath={..requests.cpu}")
		var taken int64
		_, err = fmt.Sscanf(agent, "%dm", &taken)
		must(t, err)
		hog := &pod{name: "hog", node: c.b, container: fmt.Sprintf(`"resources": {"requests": {"cpu": "%dm"}}`, node.Status.Allocatable.Cpu().MilliValue()-taken)}
		run(t, c.Cluster, hog)
		c.runOnce(t)
		unmoved(t)
		hog.delete(t)
	})
	t.Run("inside the window", func(t *testing.T) {
		c.runOnce(t)
		after := c.placement(t)
		c.checkMoves(t, before, after)
		c.runOnce(t)
		if again := c.placement(t); !maps.Equal(again, after) {
			t.Errorf("balanced nodes had %v, and have %v", after, again)
		}
	})
}

// A place is where one of the Deployments' pods runs.
type place struct{ namespace, node, ip string }

// placement waits until all 18 pods are ready, and returns their places by name.
func (c *rebalancedCluster) placement(t *testing.T) (places map[string]place) {
	t.Helper()
	await(t, "the Deployments' pods", func() error {
		list, err := cluster.Get[corev1.PodList](c.Cluster, "/api/v1/pods?labelSelector=crowd")
		places = map[string]place{}
		for _, p := range list.Items {
			if p.DeletionTimestamp == nil && p.Status.Phase == corev1.PodRunning {
				places[p.Name] = place{p.Namespace, p.Spec.NodeName, p.Status.PodIP}
			}
		}
		if err == nil && (len(places) != 18 || len(list.Items) != 18) {
			err = fmt.Errorf("%d of %d run", len(places), len(list.Items))
		}
		return err
	})
	return places
}

func (c *rebalancedCluster) checkMoves(t *testing.T, before, after map[string]place) {
	for name, was := range before {
		if was.namespace != "movable" && after[name] != was {
			t.Errorf("%s/%s has moved", was.namespace, name)
		}
	}
	on := map[string]int{"a": 2} // the friend and the stranger
	var last *pod
	for name, now := range after {
		if on[now.node]++; now.node == "b" {
			last = &pod{name: name, ip: now.ip}
			c.friend.reaches(t, last.addr(), last)
		}
	}
	// Each node may be 2.2 pods from the average, and the descheduler counts its own.
	if t.Logf("the nodes have %v pods", on); max(on["a"]-on["b"], on["b"]-on["a"]) > 5 {
		t.Fatal("they are not balanced")
	}
	if got, err := c.stranger.get(last.addr()); err == nil || !strings.Contains(err.Error(), "i/o timeout") {
		t.Errorf("the stranger to a pod that moved: got %q, %v; want no answer", got, err)
	}
}

// setWindow applies the example as its page says to, with the tests' image.
func (c *rebalancedCluster) setWindow(t *testing.T, schedule string) {
	dir := t.TempDir()
	base, err := filepath.Rel(dir, cluster.Path("deploy/examples/rebalance"))
	must(t, err)
	policy, err := os.ReadFile(cluster.Path("deploy/examples/rebalance/policy.yaml"))
	if must(t, err); c.anyAge {
		policy = bytes.Replace(policy, []byte("minPodAge: 3h"), []byte("minPodAge: 0s"), 1)
	}
	must(t, os.WriteFile(filepath.Join(dir, "policy.yaml"), policy, 0o644))
	must(t, os.WriteFile(filepath.Join(dir, "kustomization.yaml"), fmt.Appendf(nil, `
resources: [%q]
configMapGenerator: [{name: rebalance, namespace: kube-system, behavior: replace, files: [policy.yaml]}]
patches:
  - target: {kind: CronJob}
    patch: |
      - {op: replace, path: /spec/schedule, value: %q}
      - {op: replace, path: /spec/jobTemplate/spec/template/spec/containers/0/image, value: localhost/descheduler}
`, base, schedule), 0o644))
	c.Kubectl(t, "apply", "-k", dir)
}

// runOnce opens the window for the next minute that is far enough off, and waits for that run to succeed.
func (c *rebalancedCluster) runOnce(t *testing.T) {
	at := time.Now().UTC().Add(70 * time.Second).Truncate(time.Minute)
	c.setWindow(t, fmt.Sprintf("%d %d * * *", at.Minute(), at.Hour()))
	name := fmt.Sprint("rebalance-", at.Unix()/60)
	var job batchv1.Job
	await(t, "the Job "+name, func() (err error) {
		if job, err = cluster.Get[batchv1.Job](c.Cluster, "/apis/batch/v1/namespaces/kube-system/jobs/"+name); err == nil && job.Status.Succeeded+job.Status.Failed == 0 {
			err = fmt.Errorf("it has not ended: %+v", job.Status)
		}
		return err
	})
	log := c.Kubectl(t, "logs", "-n", "kube-system", "job/"+name)
	if job.Status.Failed > 0 || strings.Contains(log, "forbidden") {
		t.Fatalf("the descheduler failed:\n%s", log)
	}
}

// awaitAMinute returns once the controller has acted on a minute's schedules, as another CronJob shows.
func (c *rebalancedCluster) awaitAMinute(t *testing.T) {
	c.Kubectl(t, "create", "cronjob", "clock", "--schedule", "* * * * *", "--image", "localhost/absent")
	await(t, "the next minute", func() error {
		jobs, err := cluster.Get[batchv1.JobList](c.Cluster, "/apis/batch/v1/namespaces/default/jobs")
		if err == nil && !slices.ContainsFunc(jobs.Items, func(j batchv1.Job) bool { return strings.HasPrefix(j.Name, "clock-") }) {
			err = os.ErrNotExist
		}
		return err
	})
	c.Kubectl(t, "delete", "cronjob", "clock", "--cascade=foreground")
}
