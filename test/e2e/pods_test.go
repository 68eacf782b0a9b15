//go:build e2e

package e2e

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

const (
	guaranteed = `"resources": {"limits": {"cpu": "200m", "memory": "64Mi"}}`
	burstable  = `"resources": {"requests": {"memory": "16Mi"}}`
)

// A pod runs the workload's server.
type pod struct {
	namespace, name string
	node            *cluster.Node
	container       string // more keys for the container, as JSON

	cluster *cluster.Cluster
	ip      string
}

func podSpec(node, container string) string {
	return fmt.Sprintf(`{"nodeSelector": {"kubernetes.io/hostname": %q}, "terminationGracePeriodSeconds": 5,
		"containers": [{"name": "main", "image": %q, "imagePullPolicy": "Never", "args": ["serve"], %s}]}`,
		node, cluster.WorkloadImage, cmp.Or(container, `"resources": {}`))
}

func (p *pod) list() string { return "/api/v1/namespaces/" + p.namespace + "/pods" }

func (p *pod) create(c *cluster.Cluster) error {
	p.cluster, p.namespace = c, cmp.Or(p.namespace, "default")
	return c.Create(p.list(), fmt.Sprintf(`{"metadata": {"name": %q, "labels": {"name": %[1]q}}, "spec": %s}`, p.name, podSpec(p.node.Name, p.container)))
}

// run creates the pods, and waits until each answers its node.
func run(t *testing.T, c *cluster.Cluster, pods ...*pod) {
	t.Helper()
	for _, p := range pods {
		must(t, p.create(c))
	}
	for _, p := range pods {
		p.awaitRunning(t)
	}
}

func (p *pod) awaitRunning(t *testing.T) {
	t.Helper()
	await(t, "the pod "+p.name, func() error {
		object, err := cluster.Get[corev1.Pod](p.cluster, p.list()+"/"+p.name)
		if err != nil || object.Status.Phase != corev1.PodRunning {
			return cmp.Or(err, fmt.Errorf("it is %s", object.Status.Phase))
		}
		p.ip = object.Status.PodIP
		_, err = getFromNode(p.node, p.addr())
		return err
	})
}

// checkUndisturbed fails if the pod has had a new sandbox or address since it ran.
func (p *pod) checkUndisturbed(t *testing.T) {
	t.Helper()
	object, err := cluster.Get[corev1.Pod](p.cluster, p.list()+"/"+p.name)
	must(t, err)
	if restarts := object.Status.ContainerStatuses[0].RestartCount; restarts > 0 || object.Status.PodIP != p.ip {
		t.Errorf("%s had %s; now it has %s and %d restarts", p.name, p.ip, object.Status.PodIP, restarts)
	}
}

func (p *pod) delete(t *testing.T) {
	t.Helper()
	p.cluster.Kubectl(t, "delete", "pod", "-n", p.namespace, p.name, "--timeout=4m")
}

func (p *pod) addr() string { return net.JoinHostPort(p.ip, "8080") }

// get connects from the pod, and returns the server's name and the client address that it saw.
func (p *pod) get(addr string) (string, error) {
	return p.cluster.TryKubectl("", "exec", "-n", p.namespace, p.name, "--", "/workload", "get", addr)
}

func getFromNode(n *cluster.Node, addr string) (string, error) {
	return n.TrySh(`"$@"`, cluster.Path("bin/e2e/workload/workload"), "get", addr)
}

// reaches fails unless addr leads to the server, which sees the pod's own address.
func (p *pod) reaches(t *testing.T, addr string, server *pod) {
	t.Helper()
	if got, err := p.get(addr); err != nil || got != server.name+" "+p.ip {
		t.Errorf("%s to %s at %s: got %q, %v; want %q", p.name, server.name, addr, got, err, server.name+" "+p.ip)
	}
}

// isDenied returns an error unless a connection from the pod gets no answer.
func (p *pod) isDenied(addr string) error {
	if got, err := p.get(addr); err == nil || !strings.Contains(err.Error(), "dial tcp "+addr+": i/o timeout") {
		return fmt.Errorf("%s to %s: got %q, %w; want no answer", p.name, addr, got, err)
	}
	return nil
}

func (p *pod) serviceAddr(t *testing.T) string {
	t.Helper()
	service, err := cluster.Get[corev1.Service](p.cluster, "/api/v1/namespaces/"+p.namespace+"/services/"+p.name)
	must(t, err)
	return net.JoinHostPort(service.Spec.ClusterIP, "80")
}

// expose gives the pod a Service, and returns its address once the nodes serve it.
func (p *pod) expose(t *testing.T, nodes ...*cluster.Node) string {
	t.Helper()
	services := "/api/v1/namespaces/" + p.namespace + "/services"
	family := corev1.IPv4Protocol
	if strings.Contains(p.ip, ":") {
		family = corev1.IPv6Protocol
	}
	must(t, p.cluster.Create(services, fmt.Sprintf(`{"metadata": {"name": %q}, "spec": {"selector": {"name": %[1]q}, "ipFamilies": [%q], "ports": [
		{"name": "tcp", "port": 80, "targetPort": 8080}, {"name": "udp", "port": 80, "targetPort": 8080, "protocol": "UDP"}]}}`, p.name, family)))
	addr := p.serviceAddr(t)
	for _, n := range nodes {
		await(t, "the Service of "+p.name+" on "+n.Name, func() error {
			_, err := getFromNode(n, addr)
			return err
		})
	}
	return addr
}

// stream starts steady TCP and UDP traffic from the pod. The function that it
// returns ends that, and fails the test if a packet was lost.
func (p *pod) stream(t *testing.T, addr string) (stop func(*testing.T)) {
	t.Helper()
	cmd := p.cluster.KubectlCommand("exec", "-i", "-n", p.namespace, p.name, "--", "/workload", "stream", addr)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdin, err := cmd.StdinPipe()
	must(t, err)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	said := bufio.NewReader(stdout)
	if line, _ := said.ReadString('\n'); line != "started\n" {
		t.Fatalf("no stream from %s to %s: %v: %s", p.name, addr, cmd.Wait(), &stderr)
	}
	return func(t *testing.T) {
		t.Helper()
		_ = stdin.Close()
		summary, _ := io.ReadAll(said)
		if err := cmd.Wait(); err != nil || !strings.Contains(string(summary), "none lost") {
			t.Fatalf("the stream from %s to %s broke: %v: %s", p.name, addr, err, &stderr)
		}
		t.Logf("%s to %s: %s", p.name, addr, strings.TrimSpace(string(summary)))
	}
}

func createNamespaces(t *testing.T, c *cluster.Cluster, names ...string) {
	t.Helper()
	for _, name := range names {
		must(t, c.Create("/api/v1/namespaces", fmt.Sprintf(`{"metadata": {"name": %q}}`, name)))
		c.AwaitNamespace(t, name)
	}
}
