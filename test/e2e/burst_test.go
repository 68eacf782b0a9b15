//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/procfs"
	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-cni/sluice/pkg/timing"
	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

// A burst is what one run of a load measured.
type burst struct {
	serving   []time.Duration // when each replica was Running and warm, from the start, in order
	cpu, idle time.Duration   // of the machine, until the last served
	adds      []timing.Record
}

// burst starts a load on an empty node, checks its pods, and leaves the node empty again.
func (d *density) burst(t *testing.T, l load, a arm) burst {
	d.bursts++
	namespace := fmt.Sprint("burst", d.bursts)
	createNamespaces(t, d.Cluster, namespace)
	before := remains(t, d.node)

	spinning := 0
	if l.spinning > 0 {
		d.watchPods(t, namespace, "spin", func() { d.deploy(t, namespace, "spin", l.spinning, `"args": ["spin"]`, "") }, func(corev1.Pod) bool {
			spinning++
			return spinning < l.spinning
		})
	}
	b, ips := d.measure(t, l, namespace)
	d.checkAddresses(t, ips)
	d.emptyNamespace(t, namespace)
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

// watchPods calls begin, and then running once for each of the app's pods as it turns Running, until that returns false.
func (d *density) watchPods(t *testing.T, namespace, app string, begin func(), running func(corev1.Pod) bool) {
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	seen := map[string]bool{}
	must(t, cluster.Watch(ctx, d.Cluster, "/api/v1/namespaces/"+namespace+"/pods", begin, func(p corev1.Pod) bool {
		if p.Status.Phase != corev1.PodRunning || p.Status.PodIP == "" || seen[p.Name] {
			return true
		}
		if strings.HasPrefix(p.Labels["app"], "no-") {
			t.Errorf("%s is Running, and was meant never to start", p.Name)
		}
		seen[p.Name] = true
		return p.Labels["app"] != app || running(p)
	}))
}

func (d *density) measure(t *testing.T, l load, namespace string) (b burst, ips map[string]string) {
	args := `"args": ["serve"]`
	if l.warmUp > 0 {
		args = fmt.Sprintf(`"args": ["warm", %q, %q]`, l.warmUp, d.warmed.addr)
	}
	var start time.Time
	running, ips := map[string]time.Time{}, map[string]string{}
	cpu, idle := machineCPU(t)
	d.watchPods(t, namespace, "web", func() {
		start = time.Now()
		if l.stuck > 0 {
			// The first kind gets a sandbox and no container. The second gets its network, and then no sandbox.
			d.deploy(t, namespace, "no-image", l.stuck/2, `"image": "localhost/absent:latest"`, "")
			d.deploy(t, namespace, "no-sandbox", l.stuck/2, args, `"securityContext": {"sysctls": [{"name": "net.ipv4.ip_local_port_range", "value": "9 1"}]},`)
		}
		d.deploy(t, namespace, "web", l.replicas, args, "")
	}, func(p corev1.Pod) bool {
		running[p.Name], ips[p.Name] = time.Now(), p.Status.PodIP
		return len(ips) < l.replicas
	})
	for name, at := range running {
		serving := at.Sub(start)
		if l.warmUp > 0 {
			serving = max(serving, d.warmed.await(t, name).Sub(start))
		}
		b.serving = append(b.serving, serving)
	}
	slices.Sort(b.serving)
	b.cpu, b.idle = machineCPU(t)
	b.cpu, b.idle = b.cpu-cpu, b.idle-idle
	return b, ips
}

func machineCPU(t *testing.T) (used, idle time.Duration) {
	proc, err := procfs.NewDefaultFS()
	must(t, err)
	stat, err := proc.Stat()
	must(t, err)
	c := stat.CPUTotal
	return time.Duration((c.User + c.Nice + c.System + c.IRQ + c.SoftIRQ) * 1e9), time.Duration((c.Idle + c.Iowait) * 1e9)
}

func (d *density) checkAddresses(t *testing.T, ips map[string]string) {
	for name, ip := range ips {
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
		if r.Command == "ADD" && strings.HasPrefix(r.PodName, "web-") {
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
