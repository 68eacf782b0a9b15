//go:build e2e

package cluster

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
)

// WorkloadImage holds test/e2e/workload, which is every pod's sandbox image too.
const WorkloadImage = "localhost/workload:latest"

// Format 2 is the one that both containerd 1.6 and 2 read.
const containerdConfig = `version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "` + WorkloadImage + `"
  restrict_oom_score_adj = true
  disable_apparmor = true
`

const systemdCgroups = `[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  options = {SystemdCgroup = true}
`

// Nothing here lets a daemon change a setting of the machine, or evict pods
// because of the machine's disk. The API rate lets 100 pods start unthrottled.
const (
	kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
staticPodPath: /run/manifests
volumePluginDir: /var/lib/kubelet/volume-plugins
resolvConf: ""
clusterDNS: [` + controlPlane + `]
clusterDomain: cluster.local
cgroupDriver: %s
failCgroupV1: false
failSwapOn: false
protectKernelDefaults: true
oomScoreAdj: 0
maxOpenFiles: %d
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
nodeStatusUpdateFrequency: 2s
kubeAPIQPS: 500
kubeAPIBurst: 500
`
	proxyConfig = `apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection: {kubeconfig: %q}
clusterCIDR: %s
mode: %s
oomScoreAdj: 0
conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
`
)

// NodeOptions say what a node has before Sluice comes to it.
type NodeOptions struct {
	OVS        bool
	Containerd string // "1.6" or "2.2", in place of the latest
	CPUs       int    // that it may use, if not all
	NFTables   bool   // kube-proxy's mode, in place of iptables
	Bare       bool   // it has no CNI plugin, and it has the switch's images
	Guest      bool   // it is a virtual machine with systemd, which makes its cgroups
}

// AddNode makes a node with the reference CNI plugins, the tests' images and no
// network config, and waits until it has registered and been given its subnet.
func (c *Cluster) AddNode(t *testing.T, name string, options NodeOptions) *Node {
	t.Helper()
	n := c.AddRuntime(t, name, options)
	n.Sh(t, "mkdir /run/manifests")
	addresses := n.Address
	if c.ranges == dualStack {
		ipv6 := fmt.Sprintf("2001:db8::%d", 10+c.nodes)
		n.Sh(t, `link=$(ip route show default | cut -d ' ' -f 5); ip address add "$1/64" dev "$link" nodad; ip route add ::/0 via "$2"`, ipv6, OutsideIPv6)
		addresses += "," + ipv6
	}

	var files unix.Rlimit
	Must(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &files))
	driver := "cgroupfs"
	if n.isGuest {
		driver = "systemd"
	}
	n.WriteFile(t, "/run/kubelet.yaml", fmt.Sprintf(kubeletConfig, driver, min(files.Max, 1<<20)))
	n.kubelet = []string{"kubelet", "--config", "/run/kubelet.yaml", "--kubeconfig", c.Kubeconfig(), "--node-ip", addresses}
	n.Daemon("kubelet", n.kubelet...)
	Await(t, name+" to register", func() error {
		_, err := n.Subnet()
		return err
	})
	n.confine(t)
	n.startProxy(t, map[bool]string{false: "iptables", true: "nftables"}[options.NFTables])
	return n
}

func (n *Node) startProxy(t *testing.T, mode string) {
	n.WriteFile(t, "/run/kube-proxy.yaml", fmt.Sprintf(proxyConfig, n.cluster.Kubeconfig(), n.cluster.ranges.pods, mode))
	n.Daemon("kube-proxy-"+mode, "kube-proxy", "--config", "/run/kube-proxy.yaml")
}

// RestartProxy starts kube-proxy anew in another mode, with none of its old rules. After IPVS those take two clean-ups.
func (n *Node) RestartProxy(t *testing.T, mode string) {
	t.Helper()
	n.Sh(t, `pkill -x kube-proxy; while pgrep -x kube-proxy; do sleep 0.1; done; kube-proxy --cleanup || kube-proxy --cleanup`)
	n.startProxy(t, mode)
}

// AddRuntime makes a host that has all of a node but the kubelet and kube-proxy.
func (c *Cluster) AddRuntime(t *testing.T, name string, options NodeOptions) *Node {
	t.Helper()
	add := c.AddHost
	if options.Guest {
		add = c.addGuest
	}
	n := add(t, name)
	n.cpus = options.CPUs
	if options.OVS {
		n.StartOVS(t)
	}
	if n.setUpContainerd(t, options.Containerd); options.Bare {
		n.Import(t, "switch", "switch-next")
	} else {
		n.Sh(t, `cd "$1"; cp bridge host-local loopback portmap bandwidth /opt/cni/bin`, Path("bin/tools"))
	}
	return n
}

func (n *Node) setUpContainerd(t *testing.T, older string) {
	t.Helper()
	dir, want := Path("bin/e2e"), "2."
	if older != "" {
		dir, want = Path("bin/e2e/containerd-"+older), older+"."
	}
	n.runtime = dir + ":"
	version := n.Sh(t, "containerd --version")
	if !strings.Contains(version, " "+want) && !strings.Contains(version, " v"+want) {
		t.Fatalf(`found %s, and need %sx in %s: run "make e2e"`, version, want, dir)
	}
	config := containerdConfig
	if n.isGuest {
		config += systemdCgroups
	}
	n.WriteFile(t, "/run/containerd.toml", config)
	n.startContainerd(t)
	n.Import(t, "workload", "sluice", "sluice-next")
}

func (n *Node) startContainerd(t *testing.T) {
	t.Helper()
	n.Daemon("containerd", "containerd", "--config", "/run/containerd.toml")
	Await(t, "containerd", func() error {
		_, err := n.TrySh("test -S /run/containerd/containerd.sock; ctr version")
		return err
	})
}

func (n *Node) stopContainerd(t *testing.T) {
	t.Helper()
	n.Sh(t, `pid=$(pgrep -x containerd); kill "$pid"; while [ -e "/proc/$pid" ]; do sleep 0.05; done`)
}

// Import gives the node images from bin/e2e. A guest has them already.
func (n *Node) Import(t *testing.T, images ...string) {
	t.Helper()
	if n.isGuest {
		return
	}
	for _, image := range images {
		n.Sh(t, `ctr -n k8s.io images import "$1"`, Path("bin/e2e/"+image+".tar"))
	}
}

// RestartContainerd stops it as a service manager would, which leaves the pods running, and starts it with more config.
func (n *Node) RestartContainerd(t *testing.T, config string) {
	t.Helper()
	n.stopContainerd(t)
	n.WriteFile(t, "/run/containerd.toml", containerdConfig+config)
	n.startContainerd(t)
}

// Reboot ends all that runs on a node without Open vSwitch, empties its run folders, and starts
// containerd and the kubelet again. It calls meanwhile between those two.
func (n *Node) Reboot(t *testing.T, meanwhile func()) {
	t.Helper()
	// The node sees only its own cgroups and processes.
	n.Sh(t, `while pgrep -x 'containerd.*|kubelet|java|workload|runc.*' >/dev/null; do
			for pid in $(find /sys/fs/cgroup -name cgroup.procs -exec cat {} + | sort -un); do
				[ "$pid" -le 1 ] || [ "$pid" = $$ ] || kill -KILL "$pid" 2>/dev/null || true
			done
			sleep 0.1
		done
		awk '$2 ~ "^/(run/(containerd|netns)|var/lib/kubelet)/" { print $2 }' /proc/mounts | sort -r | xargs -r umount -l
		rm -rf /run/containerd /run/netns/* /run/nri /run/sluice
		until find /sys/fs/cgroup -depth -type d -path '*/kubepods*' -delete 2>/dev/null; do sleep 0.1; done`)
	n.startContainerd(t)
	meanwhile()
	n.Daemon("kubelet", n.kubelet...)
	n.confine(t)
	n.Daemon("kube-proxy", "kube-proxy", "--config", "/run/kube-proxy.yaml")
}

// saveLogs keeps what a failure is most often explained by.
func (n *Node) saveLogs() {
	logs, _ := n.TrySh(`tail -n 500 /var/log/pods/kube-system_*/*/*.log /var/log/ovs-vswitchd.log /var/log/sluice/timing.jsonl`)
	_ = os.WriteFile(n.cluster.logFile(n.Name+"-sluice"), []byte(logs), 0o644)
}

// Subnet returns the pod subnet that the cluster gave the node.
func (n *Node) Subnet() (string, error) {
	node, err := Get[corev1.Node](n.cluster, "/api/v1/nodes/"+n.Name)
	if err == nil && node.Spec.PodCIDR == "" {
		err = errors.New("the node has no pod subnet")
	}
	return node.Spec.PodCIDR, err
}

// Ready returns nil if the node is Ready and takes pods.
func (n *Node) Ready() error {
	node, err := Get[corev1.Node](n.cluster, "/api/v1/nodes/"+n.Name)
	if err != nil {
		return err
	}
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue {
			return errors.New(c.Message)
		}
	}
	if len(node.Spec.Taints) > 0 {
		return errors.New("tainted " + strconv.Quote(node.Spec.Taints[0].Key))
	}
	return nil
}
