//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"maps"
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
	serving   []time.Duration // when each replica was Running and warm, from the start, in order
	cpu, idle time.Duration   // of the machine, from the start until the last served
	adds      []timing.Record
}

// burst starts a load on an empty node, checks its pods, and leaves the node empty again.
func (d *density) burst(t *testing.T, l load, a arm) burst {
	d.bursts++
	neighbours := fmt.Sprint("neighbours", d.bursts)
	createNamespaces(t, d.Cluster, neighbours)
	before := remains(t, d.node)

	if l.spinning > 0 {
		d.deploy(t, neighbours, "spin", l.spinning, `"args": ["spin"]`, "")
		d.Kubectl(t, "rollout", "status", "-n", neighbours, "deployment/spin", "--timeout=4m")
	}
	b, namespace := d.measure(t, l, neighbours)
	d.checkAddresses(t, namespace)
	for _, p := range d.pods(t, neighbours) {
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
		b.adds = d.checkRecords(t, l, a, namespace)
	}
	return b
}

// deploy creates a Deployment. container and spec are more keys, as JSON; those of spec end in a comma.
func (d *density) deploy(t *testing.T, namespace, name string, replicas int, container, spec string) {
	if !strings.Contains(container, `"image"`) {
		container += fmt.Sprintf(`, "image": %q`, cluster.WorkloadImage)
	}
	must(t, d.Create("/apis/apps/v1/namespaces/"+namespace+"/deployments", fmt.Sprintf(`{"metadata": {"name": %q},
		"spec": {"replicas": %d, "selector": {"matchLabels": {"app": %[1]q}}, "template": {"metadata": {"labels": {"app": %[1]q}},
		"spec": {%[3]s "terminationGracePeriodSeconds": 5, "containers": [{"name": "main", "imagePullPolicy": "Never", %[4]s}]}}}}`,
		name, replicas, spec, container)))
}

func (d *density) pods(t *testing.T, namespace string) []corev1.Pod {
	list, err := cluster.Get[corev1.PodList](d.Cluster, "/api/v1/namespaces/"+namespace+"/pods")
	must(t, err)
	return list.Items
}

// measure runs "sluicectl density", and returns the namespace in which that has left its pods.
func (d *density) measure(t *testing.T, l load, neighbours string) (b burst, namespace string) {
	args := []string{"serve"}
	if l.warmUp > 0 {
		args = []string{"warm", l.warmUp.String(), d.warmed.addr}
	}
	machine := sampleCPU(t) // the command takes seconds to prepare, which are no part of the burst
	defer machine.stop()
	if l.stuck > 0 {
		// The first kind gets a sandbox and no container. The second gets its network, and then no sandbox.
		d.deploy(t, neighbours, "no-image", l.stuck/2, `"image": "localhost/absent:latest"`, "")
		d.deploy(t, neighbours, "no-sandbox", l.stuck/2, `"args": ["serve"]`, `"securityContext": {"sysctls": [{"name": "net.ipv4.ip_local_port_range", "value": "9 1"}]},`)
	}
	stdout, _ := sluicectl(t, d.Cluster, 0, append([]string{"density", "--json", "--keep", "--pods", fmt.Sprint(l.replicas), "--image", cluster.WorkloadImage, "--"}, args...)...)
	r := decode[densityResult](t, stdout)
	for _, p := range r.Pods {
		serving := time.Duration(p.RunningMs * float64(time.Millisecond))
		if l.warmUp > 0 {
			serving = max(serving, d.warmed.await(t, p.Name).Sub(r.Start))
		}
		b.serving = append(b.serving, serving)
	}
	slices.Sort(b.serving)
	b.cpu, b.idle = machine.between(t, r.Start, r.Start.Add(slices.Max(b.serving)))
	return b, r.Plan.Namespace
}

func (d *density) checkAddresses(t *testing.T, namespace string) {
	for _, p := range d.pods(t, namespace) {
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

// checkRecords returns the replicas' ADDs.
func (d *density) checkRecords(t *testing.T, l load, a arm, namespace string) (adds []timing.Record) {
	for _, r := range records(t, d.node, func(r timing.Record) bool { return r.PodNamespace == namespace }) {
		if r.Outcome != timing.OK {
			t.Errorf("a call failed: %+v", r)
		}
		if r.Command == "ADD" {
			adds = append(adds, r)
		}
	}
	if len(adds) != l.replicas {
		t.Fatalf("%d ADDs for %d pods", len(adds), l.replicas)
	}
	if held := slices.ContainsFunc(adds, func(r timing.Record) bool { return r.PaceMs > 0 }); held != a.paced {
		t.Errorf("with %s, that a pod was held is %v", a.name, held)
	}
	events, err := cluster.Get[corev1.EventList](d.Cluster, "/api/v1/namespaces/"+namespace+"/events?fieldSelector=source=sluice-agent")
	must(t, err)
	for _, e := range events.Items {
		// On an overloaded machine an ADD may really be slow.
		if slices.ContainsFunc(adds, func(r timing.Record) bool {
			return r.PodName == e.InvolvedObject.Name && r.UnpacedMs() < slowEventMs
		}) {
			t.Errorf("the network is blamed for pacing: %s has the Event %q", e.InvolvedObject.Name, e.Message)
		}
	}
	return adds
}

// slowEventMs is the agent's default for a slow set-up.
const slowEventMs = 5000

// remains lists all that a pod could leave on its node.
func remains(t *testing.T, n *cluster.Node) []string {
	left := strings.Split(n.Sh(t, `ls /sys/class/net /run/netns /run/sluice 2>&1 || true; ip route show scope global; find /var/lib/cni -type f`), "\n")
	if _, err := n.TrySh("test -S /run/openvswitch/db.sock"); err != nil {
		return left
	}
	await(t, "every address to be free", func() error { return metricIs(n, "sluice_subnet_free_addresses", 253) })
	return slices.Concat(left, slices.Sorted(maps.Keys(flows(t, n))), strings.Split(n.Sh(t, "ovs-vsctl list-ports sluice0; ip route"), "\n"))
}
