//go:build e2e

// Package cluster runs real Kubernetes clusters inside namespaces.
//
//	sandbox: the tests, etcd, API server, scheduler, controller manager
//	                  lan 192.0.2.1
//	      ┌───────────────┴───────────────┐
//	 eth0 192.0.2.11                 eth0 192.0.2.12
//	 node: kubelet, kube-proxy,      node: ...
//	 containerd, Open vSwitch
//
// A node may instead be a QEMU guest on the same network.
//
// The sandbox has no link to the machine's network. Everything that a cluster
// writes is in memory, but for the daemons' logs in bin/e2e/logs.
package cluster

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/util/cert"
)

// PodCIDR holds every node's pod subnet.
const PodCIDR = "10.128.0.0/16"

// OutsideIPv6 is the tests' own address in a dual-stack cluster.
const OutsideIPv6 = "2001:db8::1"

// ranges are a cluster's addresses, as its daemons' flags take them.
type ranges struct{ pods, services string }

var (
	ipv4      = ranges{PodCIDR, "10.96.0.0/16"}
	dualStack = ranges{ipv4.pods + ",fd00:128::/56", ipv4.services + ",fd00:96::/112"}
)

const (
	controlPlane = "192.0.2.1"
	server       = "https://" + controlPlane + ":6443"
	token        = "e2e-admin"
	logDir       = "bin/e2e/logs"
)

// A Cluster is a control plane and its nodes. One runs at a time, and ends
// with the test that started it.
type Cluster struct {
	t         *testing.T
	dir       string // seen by the nodes too
	api       api
	apiServer *exec.Cmd
	nodes     int
	ranges    ranges
}

// Start starts a whole control plane, with no node.
func Start(t *testing.T) *Cluster { return start(t, ipv4) }

// StartDualStack is [Start] for a cluster whose nodes, pods and Services have IPv6 too.
func StartDualStack(t *testing.T) *Cluster {
	_, err := output(exec.Command("ip", "address", "replace", OutsideIPv6+"/64", "dev", "lan", "nodad"))
	Must(t, err)
	return start(t, dualStack)
}

func start(t *testing.T, r ranges) *Cluster {
	c := startAPI(t, r)
	common := []string{"--kubeconfig", c.Kubeconfig(), "--leader-elect=false", "--secure-port=0"}
	c.daemon("scheduler", exec.Command("kube-scheduler", common...))
	c.daemon("controller-manager", exec.Command("kube-controller-manager", append(common,
		"--allocate-node-cidrs", "--cluster-cidr", r.pods, "--flex-volume-plugin-dir", c.dir,
		"--root-ca-file", c.file("tls.crt"), "--service-account-private-key-file", c.file("tls.key"))...))
	c.AwaitNamespace(t, "default")
	return c
}

// StartAPI starts only etcd and the API server.
func StartAPI(t *testing.T) *Cluster { return startAPI(t, ipv4) }

func startAPI(t *testing.T, r ranges) *Cluster {
	c := &Cluster{t: t, dir: t.TempDir(), ranges: r}
	crt, key, err := cert.GenerateSelfSignedCertKey(controlPlane, []net.IP{net.ParseIP("10.96.0.1")}, nil)
	Must(t, err)
	c.write("tls.crt", string(crt))
	c.write("tls.key", string(key))
	c.write("tokens", token+",admin,admin,system:masters\n")
	c.KubeconfigFor("kubeconfig", token)
	c.api = newAPI(crt)

	c.daemon("etcd", exec.Command("etcd", "--data-dir", c.file("etcd"), "--unsafe-no-fsync"))
	c.StartAPIServer(t)
	return c
}

// StartAPIServer starts the API server, and waits until it is ready.
func (c *Cluster) StartAPIServer(t *testing.T) {
	c.apiServer = c.daemon("apiserver", exec.Command("kube-apiserver",
		"--etcd-servers", "http://127.0.0.1:2379", "--advertise-address", controlPlane,
		"--service-cluster-ip-range", c.ranges.services, "--authorization-mode", "RBAC", "--token-auth-file", c.file("tokens"),
		"--tls-cert-file", c.file("tls.crt"), "--tls-private-key-file", c.file("tls.key"),
		"--service-account-issuer", server, "--service-account-key-file", c.file("tls.key"),
		"--service-account-signing-key-file", c.file("tls.key"),
		"--allow-privileged", "--kubelet-preferred-address-types", "InternalIP"))
	Await(t, "the API server", func() error { return c.api.do("GET", "/readyz", nil, nil) })
}

// KillAPIServer ends the API server as a crash would.
func (c *Cluster) KillAPIServer() { kill(c.apiServer) }

// Kubeconfig is the administrator's.
func (c *Cluster) Kubeconfig() string { return c.file("kubeconfig") }

// KubeconfigFor writes a kubeconfig with the given token, and returns its path.
func (c *Cluster) KubeconfigFor(name, token string) string {
	return c.write(name, fmt.Sprintf(`{"apiVersion": "v1", "kind": "Config", "current-context": "e2e",
		"clusters": [{"name": "e2e", "cluster": {"server": %q, "certificate-authority": %q}}],
		"users": [{"name": "e2e", "user": {"token": %q}}],
		"contexts": [{"name": "e2e", "context": {"cluster": "e2e", "user": "e2e"}}]}`, server, c.file("tls.crt"), token))
}

func (c *Cluster) file(name string) string { return filepath.Join(c.dir, name) }

func (c *Cluster) write(name, content string) string {
	Must(c.t, os.WriteFile(c.file(name), []byte(content), 0o600))
	return c.file(name)
}

func (c *Cluster) logFile(name string) string {
	return filepath.Join(Path(logDir), strings.ReplaceAll(c.t.Name(), "/", "-")+"-"+name+".log")
}

// daemon starts a process that runs until the cluster ends.
func (c *Cluster) daemon(name string, cmd *exec.Cmd) *exec.Cmd {
	c.start(name, cmd)
	c.t.Cleanup(func() { kill(cmd) })
	return cmd
}

func (c *Cluster) start(name string, cmd *exec.Cmd) *exec.Cmd {
	log, err := os.Create(c.logFile(name))
	Must(c.t, err)
	defer func() { _ = log.Close() }()
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		c.t.Fatalf(`%v; "make e2e" gets the programs that the tests need`, err)
	}
	return cmd
}

func kill(cmd *exec.Cmd) {
	_ = cmd.Process.Kill()
	_ = cmd.Wait()
}

func output(cmd *exec.Cmd) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%w: %s", err, bytes.TrimSpace(stderr.Bytes()))
	}
	return strings.TrimSpace(stdout.String()), nil
}

// Must ends the test on an error.
func Must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Await calls check until it returns nil, and ends the test if that takes minutes.
func Await(t *testing.T, what string, check func() error) {
	t.Helper()
	for limit := time.Now().Add(4 * time.Minute); ; time.Sleep(200 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(limit) {
			t.Fatalf("gave up waiting for %s: %v (the daemons' logs are in %s)", what, err, logDir)
		}
	}
}
