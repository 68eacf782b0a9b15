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
cgroupDriver: cgroupfs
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
	OVS           bool
	OldContainerd bool // 1.6 in place of 2
	NFTables      bool // kube-proxy's mode, in place of iptables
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
	mode := "iptables"
	if options.NFTables {
		mode = "nftables"
	}
	n.WriteFile(t, "/run/kubelet.yaml", fmt.Sprintf(kubeletConfig, files.Max))
	n.WriteFile(t, "/run/kube-proxy.yaml", fmt.Sprintf(proxyConfig, c.Kubeconfig(), c.ranges.pods, mode))
	n.Daemon("kubelet", "kubelet", "--config", "/run/kubelet.yaml", "--kubeconfig", c.Kubeconfig(), "--node-ip", addresses)
	Await(t, name+" to register", func() error {
		_, err := n.Subnet()
		return err
	})
	n.Daemon("kube-proxy", "kube-proxy", "--config", "/run/kube-proxy.yaml")
	return n
}

// AddRuntime makes a host that has all of a node but the kubelet and kube-proxy.
func (c *Cluster) AddRuntime(t *testing.T, name string, options NodeOptions) *Node {
	t.Helper()
	n := c.AddHost(t, name)
	if options.OVS {
		n.StartOVS(t)
	}
	n.Sh(t, `cd "$1"; cp bridge host-local loopback portmap bandwidth /opt/cni/bin`, Path("bin/tools"))
	n.startContainerd(t, options.OldContainerd)
	return n
}

func (n *Node) startContainerd(t *testing.T, old bool) {
	t.Helper()
	dir, want := Path("bin/e2e"), "2."
	if old {
		dir, want = Path("bin/e2e/containerd-1.6"), "1.6."
	}
	n.runtime = dir + ":"
	version := n.Sh(t, "containerd --version")
	if !strings.Contains(version, " "+want) && !strings.Contains(version, " v"+want) {
		t.Fatalf(`found %s, and need %sx in %s: run "make e2e"`, version, want, dir)
	}
	n.WriteFile(t, "/run/containerd.toml", containerdConfig)
	n.Daemon("containerd", "containerd", "--config", "/run/containerd.toml")
	Await(t, "containerd", func() error {
		_, err := n.TrySh("test -S /run/containerd/containerd.sock; ctr version")
		return err
	})
	for _, image := range []string{"workload", "sluice", "sluice-next"} {
		n.Sh(t, `ctr -n k8s.io images import "$1"`, Path("bin/e2e/"+image+".tar"))
	}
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
