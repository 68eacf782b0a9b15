//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

func isReady(p corev1.Pod) bool {
	return slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue })
}

func podsOf(t *testing.T, c *cluster.Cluster, namespace string) []corev1.Pod {
	list, err := cluster.Get[corev1.PodList](c, "/api/v1/namespaces/"+namespace+"/pods")
	must(t, err)
	return list.Items
}

// awaitServing waits until that many pods are Ready, each after that many restarts. It fails if one has had more.
func awaitServing(t *testing.T, c *cluster.Cluster, namespace string, pods int, restarts int32) {
	t.Helper()
	await(t, fmt.Sprintf("the pods of %s to serve after %d restarts", namespace, restarts), func() error {
		serving := 0
		for _, p := range podsOf(t, c, namespace) {
			for _, s := range p.Status.ContainerStatuses {
				if s.RestartCount > restarts {
					t.Fatalf("%s has been restarted %d times, want %d: %+v", p.Name, s.RestartCount, restarts, s.LastTerminationState.Terminated)
				}
			}
			if isReady(p) && p.Status.ContainerStatuses[0].RestartCount == restarts {
				serving++
			}
		}
		if serving < pods {
			time.Sleep(time.Second) // listing takes CPU from them
			return fmt.Errorf("%d of %d do", serving, pods)
		}
		return nil
	})
}

// timeLightPod returns how long one of a namespace of its own takes to be Ready.
func (d *density) timeLightPod(t *testing.T, namespace string) time.Duration {
	start := time.Now()
	deploy(t, d.Cluster, namespace, "light", 1, `"args": ["serve"], `+readinessProbe, "")
	await(t, "the light pod", func() error {
		if pods := podsOf(t, d.Cluster, namespace); len(pods) == 0 || !isReady(pods[0]) {
			return fmt.Errorf("it is not Ready")
		}
		return nil
	})
	return time.Since(start).Round(100 * time.Millisecond)
}

// jvmsRecover has the JVMs start three times: at first, after all are killed, and after a reboot.
func (d *density) jvmsRecover(t *testing.T) {
	createNamespaces(t, d.Cluster, "jvms", "amid")
	d.Kubectl(t, "apply", "-n", "jvms", "-f", cluster.Path(tomcatFile))
	await(t, "the first JVM", func() error {
		if !slices.ContainsFunc(podsOf(t, d.Cluster, "jvms"), isReady) {
			return fmt.Errorf("none is Ready")
		}
		return nil
	})
	t.Logf("a light pod in the midst of the JVMs served after %v; target 15s", d.timeLightPod(t, "amid"))
	d.emptyNamespace(t, "amid")
	awaitServing(t, d.Cluster, "jvms", jvms.replicas, 0)

	start := time.Now()
	d.node.Sh(t, `kill -KILL $(pgrep -x java)`)
	awaitServing(t, d.Cluster, "jvms", jvms.replicas, 1)
	t.Logf("after all were killed, all served again in %v", time.Since(start).Round(time.Second))

	d.node.Reboot(t, func() {
		d.node.Sh(t, `ctr -n k8s.io images rm $(ctr -n k8s.io images ls -q | grep -F localhost/sluice:latest)`)
	})
	start = time.Now()
	awaitServing(t, d.Cluster, "jvms", jvms.replicas, 2)
	t.Logf("after a reboot, and with no agent, all served again in %v", time.Since(start).Round(time.Second))
	d.node.Sh(t, `! pgrep -x sluice-agent`)
	d.node.Import(t, "sluice")
	d.Kubectl(t, "delete", "pods", "-n", "kube-system", "--all")
	awaitAgents(t, d.Cluster)
	d.emptyNamespace(t, "jvms")
}

func (d *density) lightPodPassesSpinners(t *testing.T) {
	createNamespaces(t, d.Cluster, "spinners", "behind")
	deploy(t, d.Cluster, "spinners", "spin", 10, `"args": ["spin"], `+readinessProbe, "")
	await(t, "a spinner to be held", func() error { return metricExceeds(d.node, "sluice_containers_held", 0) })
	t.Logf("a light pod behind 10 that spin and never get ready served after %v; target 15s", d.timeLightPod(t, "behind"))
	d.emptyNamespace(t, "behind")
	d.emptyNamespace(t, "spinners")
}
