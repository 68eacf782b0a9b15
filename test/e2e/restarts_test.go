//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"testing"
)

// plantPods makes a namespace with pods on the node a, which are never held. spec is their keys, as JSON.
func (c slowCluster) plantPods(t *testing.T, namespace string, count int, spec string) {
	createNamespaces(t, c.Cluster, namespace)
	for i := range count {
		must(t, c.Create("/api/v1/namespaces/"+namespace+"/pods", fmt.Sprintf(
			`{"metadata": {"name": "web-%d", "annotations": {"sluice-cni.github.io/pace": "off"}}, "spec": {"nodeName": "a", "terminationGracePeriodSeconds": 1, %s}}`, i, spec)))
	}
	t.Cleanup(func() { c.Kubectl(t, "delete", "pods", "-n", namespace, "--all", "--timeout=4m") })
}

// awaitAttempts waits until the report shows two of each pod's, as stages of that name.
func (c slowCluster) awaitAttempts(t *testing.T, namespace, name string) {
	t.Helper()
	await(t, "two attempts of each pod", func() error {
		r := c.report(t, "-n", namespace)
		for _, p := range r.Pods {
			if !slices.Contains(p.Stages, stage{Name: name, Attempt: 1}) || !slices.Contains(p.Stages, stage{Name: name, Attempt: 2}) {
				return fmt.Errorf("%s has the stages %+v", p.Name, p.Stages)
			}
		}
		if len(r.Pods) == 0 {
			return errors.New("there are no pods")
		}
		return nil
	})
}

func (c slowCluster) crashLoop(t *testing.T) {
	c.plantPods(t, "starved", 4*runtime.NumCPU(), `"containers": [`+service("6s", livenessProbe(10))+`]`)
	c.awaitAttempts(t, "starved", "liveness kill")
	c.awaitCause(t, "starved", "starting", "liveness kill, short of CPU", "a", "liveness probe killed their containers on a node that was short of CPU", "restarts")
}

func (c slowCluster) hung(t *testing.T) {
	c.plantPods(t, "hung", 1, `"containers": [`+container("main", "", readinessProbe, livenessProbe(7))+`]`)
	c.awaitAttempts(t, "hung", "liveness kill")
	c.awaitCause(t, "hung", "starting", "liveness kill", "a", "why it does not answer")
}

func (c slowCluster) outOfMemory(t *testing.T) {
	c.plantPods(t, "memory", 1, `"containers": [`+container("main", `"grow"`, readinessProbe, limits("500m"))+`]`)
	c.awaitAttempts(t, "memory", "OOM kill")
	c.awaitCause(t, "memory", "starting", "OOM kill", "a", "ran out of memory", "memory limit")
}

func (c slowCluster) exits(t *testing.T) {
	c.plantPods(t, "exits", 1, `"containers": [`+container("main", `"nonsense"`, readinessProbe)+`]`)
	c.awaitAttempts(t, "exits", "exit")
	c.awaitCause(t, "exits", "starting", "exit", "a", "exited with code 1", "--previous")
}

func (c slowCluster) sleepingInit(t *testing.T) {
	c.plantPods(t, "init", 5, `"initContainers": [`+container("init", `"until", "12s"`)+`], "containers": [`+container("main", `"serve"`)+`]`)
	c.awaitCause(t, "init", "ready", "init containers", "a", "running their init containers")
}
