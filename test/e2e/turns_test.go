//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-cni/sluice/pkg/timing"
	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

// A fullNode has one CPU, while the machine's others may idle, and replicas that spin and never get ready.
type fullNode struct {
	*cluster.Cluster
	node *cluster.Node
}

const spinners = "spinners" // their namespace

func newFullNode(t *testing.T, containerd string) fullNode {
	c := cluster.Start(t)
	n := c.AddNode(t, "a", cluster.NodeOptions{Containerd: containerd, CPUs: 1})
	writeBridgeConfig(t, n, "")
	await(t, "the node to be Ready", n.Ready)
	createNamespaces(t, c, spinners)
	return fullNode{c, n}
}

// fill starts five spinners, and returns the pods of the three that are held.
func (f fullNode) fill(t *testing.T) []string {
	deploy(t, f.Cluster, spinners, "spin", 5, `"args": ["spin"], `+readinessProbe, "")
	return f.awaitHeld(t, 3)
}

// awaitHeld returns the pods that have been held for seconds, once there are that many.
func (f fullNode) awaitHeld(t *testing.T, count int) (pods []string) {
	t.Helper()
	type call struct {
		State, PodName string
		StateMs        int
	}
	await(t, fmt.Sprint(count, " pods to be held"), func() error {
		text, _ := f.node.TrySh(`"$1" status --json || true`, cluster.Path("bin/sluicectl"))
		pods = nil
		for _, c := range decode[struct{ Calls []call }](t, text).Calls {
			if c.State == "pacing" && c.StateMs > 3000 {
				pods = append(pods, c.PodName)
			}
		}
		if len(pods) != count {
			return errors.New(text)
		}
		return nil
	})
	return pods
}

func (f fullNode) awaitStatus(t *testing.T, words string) {
	t.Helper()
	awaitSh(t, f.node, "the status to say "+words, `"$1" status --json | grep -F "$2"`, cluster.Path("bin/sluicectl"), words)
}

// wantNoHarm fails if a container of the spinners has been restarted, or if pacing has had to give way.
func (f fullNode) wantNoHarm(t *testing.T) {
	t.Helper()
	for _, p := range podsOf(t, f.Cluster, spinners) {
		if slices.ContainsFunc(p.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.RestartCount > 0 || s.State.Terminated != nil }) && p.DeletionTimestamp == nil {
			t.Errorf("%s has failed: %+v", p.Name, p.Status.ContainerStatuses)
		}
	}
	if late := records(t, f.node, func(r timing.Record) bool { return r.Outcome.Failed() || r.PaceMs > 66_000 }); len(late) > 0 {
		t.Errorf("these failed, or were held for as long as one can be: %+v", late)
	}
	must(t, f.node.Ready())
}

func (f fullNode) awaitStarted(t *testing.T, name string) {
	t.Helper()
	f.Kubectl(t, "wait", "-n", spinners, "pod/"+name, "--for=jsonpath={.status.phase}=Running", "--timeout=4m")
}

func TestTurnsNeverBlockTheRuntime(t *testing.T) {
	for version, paced := range map[string]string{"": "each container waits for its turn", "2.2": "before containerd 2.3.2", "1.6": "the runtime has no NRI"} {
		t.Run("containerd"+version, func(t *testing.T) {
			f := newFullNode(t, version)
			wrapped().apply(t, f.Cluster)
			f.awaitStatus(t, paced)
			old, doomed := &pod{name: "old", node: f.node}, &pod{name: "doomed", node: f.node}
			run(t, f.Cluster, old, doomed)
			held := f.fill(t)
			t.Run("a hold can be seen", func(t *testing.T) { f.holdCanBeSeen(t, held[0]) })

			// Each of these takes the lock that a reload of the config waits for, or asks every pod's shim.
			f.node.WriteFile(t, "/etc/cni/net.d/token", "renewed")
			critical := &pod{namespace: "kube-system", name: "urgent", node: f.node, container: readinessProbe}
			written := time.Now()
			run(t, f.Cluster, critical)
			t.Log("after the write, a critical pod served in", time.Since(written).Round(100*time.Millisecond))
			old.reaches(t, critical.addr(), critical)
			wantWords(t, f.Kubectl(t, "get", "--raw", "/api/v1/nodes/a/proxy/stats/summary?only_cpu_and_memory=true"), `"old"`)
			f.node.Sh(t, `for task in $(ctr -n k8s.io tasks ls -q); do ctr -n k8s.io tasks metrics "$task" || true; done`)
			doomed.delete(t)
			f.wantNoHarm(t)

			scaled := time.Now()
			f.Kubectl(t, "scale", "-n", spinners, "deployment/spin", "--replicas", "2") // which takes those that have not started
			await(t, "the held pods to go", func() error {
				if left := podsOf(t, f.Cluster, spinners); len(left) > 2 {
					return fmt.Errorf("%d are left", len(left)-2)
				}
				return nil
			})
			f.awaitHeld(t, 0)
			t.Log("the held pods were gone in", time.Since(scaled).Round(100*time.Millisecond))
			f.wantNoHarm(t)
		})
	}
}

func (f fullNode) holdCanBeSeen(t *testing.T, name string) {
	await(t, "an Event", func() error {
		events, err := cluster.Get[corev1.EventList](f.Cluster, "/api/v1/namespaces/"+spinners+"/events?fieldSelector=reason=WaitingForTurn,type=Normal,involvedObject.name="+name)
		if err == nil && len(events.Items) == 0 {
			err = errors.New("there is none")
		}
		return err
	})
	await(t, "the report to blame the hold", func() error {
		text, _ := sluicectl(t, f.Cluster, 0, "report", "--cluster", "--json", "-n", spinners, "--pod", name)
		if r := decode[clusterReport](t, text); len(r.Causes) == 0 || r.Causes[0].Kind != "pace" || !r.Paced || !strings.Contains(r.Answer, "Still waiting for a turn") {
			return errors.New(text)
		}
		return nil
	})
}

func TestTurnsFailOpen(t *testing.T) {
	f := newFullNode(t, "")
	wrapped().apply(t, f.Cluster)
	f.awaitStatus(t, "each container waits for its turn")
	held := f.fill(t)
	must(t, metricIs(f.node, "sluice_containers_held", 3))

	f.node.Sh(t, `for pid in $(pgrep -x sluice); do ! grep -qF "\"$1\"" "/proc/$pid/environ" || kill -KILL "$pid"; done`, held[0])
	f.awaitStarted(t, held[0])

	// Without its image, the agent cannot come back.
	f.node.Sh(t, `ctr -n k8s.io images rm $(ctr -n k8s.io images ls | awk -v digest="$(ctr -n k8s.io images ls | awk '$1 == "localhost/sluice:latest" { print $3 }')" '$3 == digest { print $1 }')
		kill -KILL $(pgrep -x sluice-agent)`)
	f.awaitStatus(t, "our NRI plugin is not connected")
	f.awaitHeld(t, 2)
	f.Kubectl(t, "delete", "pod", "-n", spinners, "--field-selector=status.phase=Running", "--wait=false")
	f.awaitStarted(t, held[1])
	f.awaitStarted(t, held[2])
	f.wantNoHarm(t)
}

func TestTurnsComeAndGoWithInstall(t *testing.T) {
	const launched = `pgrep -P "$(pgrep -x containerd)" -x 90-sluice`
	f := newFullNode(t, "")
	sluicectlOn(t, f.node, "install")
	wantWords(t, sluicectlOn(t, f.node, "status"), "each container waits for its turn")
	f.node.RestartContainerd(t, "")
	awaitSh(t, f.node, "the runtime to start the plugin", launched)
	f.fill(t)

	f.node.Sh(t, `kill -KILL $(`+launched+`)`)
	sluicectlOn(t, f.node, "uninstall")
	awaitSh(t, f.node, "the plugin to end", `! pgrep -r R,S,D -x 90-sluice && test -z "$(find /opt/nri /etc/nri -type f)"`)
	run(t, f.Cluster, &pod{name: "after", node: f.node, container: readinessProbe})
	f.Kubectl(t, "delete", "pod", "-n", spinners, "--field-selector=status.phase=Running", "--wait=false")
	f.awaitHeld(t, 1) // the hooks that were left behind go on in turn
	f.wantNoHarm(t)
}
