//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-cni/sluice/pkg/timing"
	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

// A burst is what one run of a load measured.
type burst struct {
	serving   []time.Duration // when the replicas that did were Ready and warm, from the start, in order
	restarts  int
	refusals  int           // of its containers, by pacing
	cpu, idle time.Duration // of the machine, from the start until the last served
	adds      []timing.Record
	held      map[string]float64 // in milliseconds, by pod
}

// burst starts a load on an empty node, checks its pods, and leaves the node empty again.
func (d *density) burst(t *testing.T, l load, a arm) burst {
	d.bursts++
	neighbours := fmt.Sprint("neighbours", d.bursts)
	createNamespaces(t, d.Cluster, neighbours)
	before := remains(t, d.node)

	if l.spinning > 0 {
		deploy(t, d.Cluster, neighbours, "spin", l.spinning, `"args": ["spin"]`, "")
		d.Kubectl(t, "rollout", "status", "-n", neighbours, "deployment/spin", "--timeout=4m")
	}
	b, namespace := d.measure(t, l, a, neighbours)
	if l.file == "" {
		d.checkAddresses(t, namespace)
	}
	for _, p := range podsOf(t, d.Cluster, neighbours) {
		if p.Labels["app"] != "spin" && p.Status.Phase == corev1.PodRunning {
			t.Errorf("%s is Running, and was meant never to start", p.Name)
		}
	}
	d.emptyNamespace(t, namespace)
	d.emptyNamespace(t, neighbours)
	await(t, "the node to be as it was", func() error {
		if diff := cmp.Diff(before, remains(t, d.node)); diff != "" {
			return errors.New(diff)
		}
		return nil
	})
	if a.wrapped {
		d.checkRecords(t, l, a, namespace, &b)
	}
	return b
}

// deploy creates a Deployment. container and spec are more keys, as JSON; those of spec end in a comma.
func deploy(t *testing.T, c *cluster.Cluster, namespace, name string, replicas int, container, spec string) {
	if !strings.Contains(container, `"image"`) {
		container += fmt.Sprintf(`, "image": %q`, cluster.WorkloadImage)
	}
	must(t, c.Create("/apis/apps/v1/namespaces/"+namespace+"/deployments", fmt.Sprintf(`{"metadata": {"name": %q},
		"spec": {"replicas": %d, "selector": {"matchLabels": {"app": %[1]q}}, "template": {"metadata": {"labels": {"app": %[1]q}},
		"spec": {%[3]s "terminationGracePeriodSeconds": 5, "containers": [{"name": "main", "imagePullPolicy": "Never", %[4]s}]}}}}`,
		name, replicas, spec, container)))
}

// initsEndAfter leaves density time to prepare, and every replica time to start its init container.
const initsEndAfter = 16 * time.Second

// command returns the arguments with which "sluicectl density" starts a load's replicas.
func (d *density) command(t *testing.T, l load, initsEnd time.Time) []string {
	switch {
	case l.file != "":
		return []string{"--file", cluster.Path(l.file)}
	case l.spec != "":
		if l.afterInit {
			l.spec += `, "initContainers": [` + container("init", fmt.Sprintf(`"until", %q`, initsEnd.Format(time.RFC3339Nano))) + `]`
		}
		file := filepath.Join(t.TempDir(), l.name+".json")
		must(t, os.WriteFile(file, fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "Pod", "spec": {"terminationGracePeriodSeconds": 5, %s}}`, l.spec), 0o644))
		return []string{"--file", file}
	case l.warmUp > 0:
		return []string{"--image", cluster.WorkloadImage, "--", "warm", l.warmUp.String(), d.warmed.addr}
	}
	return []string{"--image", cluster.WorkloadImage, "--", "serve"}
}

// measure runs "sluicectl density", and returns the namespace in which that has left its pods.
func (d *density) measure(t *testing.T, l load, a arm, neighbours string) (b burst, namespace string) {
	machine := sampleCPU(t) // the command takes seconds to prepare, which are no part of the burst
	defer machine.stop()
	if l.noImage > 0 {
		deploy(t, d.Cluster, neighbours, "no-image", l.noImage, `"image": "localhost/absent:latest"`, "")
	}
	if l.noSandbox > 0 {
		deploy(t, d.Cluster, neighbours, "no-sandbox", l.noSandbox, `"args": ["serve"]`, `"securityContext": {"sysctls": [{"name": "net.ipv4.ip_local_port_range", "value": "9 1"}]},`)
	}
	mayFail, limit, initsEnd := l.crashLoops && !a.paced, 10*time.Minute, time.Now().Add(initsEndAfter)
	if mayFail {
		limit = crashLoopLimit
	}
	var stderr strings.Builder
	cmd := ctlCommand(d.Cluster, append([]string{"density", "--json", "--keep", "--pods", fmt.Sprint(l.replicas), "--timeout", limit.String()}, d.command(t, l, initsEnd)...)...)
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil && (!mayFail || len(stdout) == 0) {
		t.Fatalf("with %s: %v\n%s", a.name, err, &stderr)
	}
	r := decode[densityResult](t, string(stdout))
	if b.restarts = r.Restarts; r.Restarts > 0 && !mayFail {
		t.Errorf("with %s there were %d restarts: %s", a.name, r.Restarts, r.Timeline.Answer)
	}
	start, end := r.Start, r.Start.Add(limit)
	if l.afterInit {
		start = initsEnd
	}
	for _, p := range r.Pods {
		serving := r.Start.Add(time.Duration(p.ReadyMs * float64(time.Millisecond))).Sub(start)
		if l.warmUp > 0 {
			serving = max(serving, d.warmed.await(t, p.Name).Sub(start))
		}
		if p.ReadyMs > 0 {
			b.serving = append(b.serving, serving)
		}
	}
	if slices.Sort(b.serving); len(b.serving) == l.replicas {
		end = start.Add(slices.Max(b.serving))
	}
	b.cpu, b.idle = machine.between(t, start, end)
	return b, r.Plan.Namespace
}

func (d *density) checkAddresses(t *testing.T, namespace string) {
	for _, p := range podsOf(t, d.Cluster, namespace) {
		name, ip := p.Name, p.Status.PodIP
		await(t, name+" to answer", func() error {
			got, err := greeting(d.node, ip+":8080")
			if err == nil && !strings.HasPrefix(got, name+" ") {
				t.Fatalf("the address of %s leads to %s", name, got)
			}
			return err
		})
	}
}

func (d *density) emptyNamespace(t *testing.T, namespace string) {
	d.Kubectl(t, "delete", "deployments", "--all", "-n", namespace)
	await(t, "the pods to go", func() error {
		list, err := cluster.Get[corev1.PodList](d.Cluster, "/api/v1/namespaces/"+namespace+"/pods?limit=1")
		if err == nil && len(list.Items) > 0 {
			err = errors.New("some are left")
		}
		return err
	})
}

// checkRecords adds to the burst what the timing log has of it.
func (d *density) checkRecords(t *testing.T, l load, a arm, namespace string, b *burst) {
	var adds []timing.Record
	b.held = map[string]float64{}
	for _, r := range records(t, d.node, func(r timing.Record) bool { return r.PodNamespace == namespace }) {
		switch b.held[r.PodName] += r.PaceMs; {
		case r.Outcome.Failed():
			t.Errorf("a call failed: %+v", r)
		case r.Outcome == timing.Deferred:
			b.refusals++
		case r.Command == "ADD":
			adds = append(adds, r)
		}
	}
	if b.adds = adds; len(adds) != l.replicas {
		t.Fatalf("%d ADDs for %d pods", len(adds), l.replicas)
	}
	if held := slices.Max(slices.Collect(maps.Values(b.held))) > 0; held != a.paced {
		t.Errorf("with %s, that a pod was held is %v", a.name, held)
	}
	events, err := cluster.Get[corev1.EventList](d.Cluster, "/api/v1/namespaces/"+namespace+"/events?fieldSelector=source=sluice-agent")
	must(t, err)
	for _, e := range events.Items {
		// On an overloaded machine an ADD may really be slow.
		if e.Type == corev1.EventTypeWarning && slices.ContainsFunc(adds, func(r timing.Record) bool {
			return r.PodName == e.InvolvedObject.Name && r.UnpacedMs() < slowEventMs
		}) {
			t.Errorf("the network is blamed for pacing: %s has the Event %q", e.InvolvedObject.Name, e.Message)
		}
	}
}

// slowEventMs is the agent's default for a slow set-up.
const slowEventMs = 5000

// remains lists all that a pod could leave on its node.
func remains(t *testing.T, n *cluster.Node) []string {
	left := strings.Split(n.Sh(t, `ls /sys/class/net /run/netns 2>&1 || true; ls /run/sluice | grep -v '[.]v1$' || true; ip route show scope global; find /var/lib/cni -type f`), "\n")
	if _, err := n.TrySh("test -S /run/openvswitch/db.sock"); err != nil {
		return left
	}
	await(t, "every address to be free", func() error { return metricIs(n, "sluice_subnet_free_addresses", 253) })
	return slices.Concat(left, slices.Sorted(maps.Keys(flows(t, n))), strings.Split(n.Sh(t, "ovs-vsctl list-ports sluice0; ip route"), "\n"))
}
