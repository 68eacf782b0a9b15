package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/containernetworking/plugins/pkg/ns"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/cluster"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/site"
	throwaway "github.com/sluice-cni/sluice/pkg/node"
)

var datapath = cmp.Or(os.Getenv("SLUICE_TEST_DATAPATH"), "netdev")

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A lab is a throwaway node, seen from within. It has peers, tenants, policies and a dual-stack pod with a bandwidth limit.
type lab struct {
	*site.Network
	t     *testing.T
	entry string
	tools string
}

// These are set for the test binary that runs within the node.
const toolsVariable, outsideVariable = "SLUICE_TEST_TOOLS", "SLUICE_TEST_OUTSIDE"

// inNode runs the test again in a node of its own, so that all its goroutines are there.
func inNode(t *testing.T, test func(*lab)) {
	netns, err := os.Readlink("/proc/self/ns/net")
	must(t, err)
	// The lab changes the network that it is in, which must not be the machine's.
	if outside := os.Getenv(outsideVariable); strings.HasPrefix(outside, "net:") && outside != netns {
		test(newLab(t, os.Getenv(toolsVariable)))
		return
	}
	t.Parallel()
	self, err := os.Executable()
	must(t, err)
	tools, err := filepath.Abs("../../../../bin/tools")
	must(t, err)
	if _, err := os.Stat(filepath.Join(tools, "bandwidth")); err != nil {
		t.Fatalf("%v; run the tests with make test, which builds it", err)
	}
	n, err := throwaway.Start(t.Context(), throwaway.Options{OVS: true, KernelDatapath: datapath != "netdev", Shared: []string{filepath.Dir(tools), filepath.Dir(self)}})
	must(t, err)
	defer n.Close()
	out, err := n.Run(t.Context(), "env", toolsVariable+"="+tools, outsideVariable+"="+netns, self, "-test.v", "-test.run=^"+t.Name()+"$")
	if t.Log(strings.ReplaceAll(out, "--- ", "")); err != nil || !strings.Contains(out, "--- PASS: "+t.Name()) {
		t.Fatalf("within the node: %v", err)
	}
}

func newLab(t *testing.T, tools string) *lab {
	l := &lab{t: t, tools: tools, entry: `{"cniVersion": "1.1.0", "name": "pods", "type": "sluice-ovs", "datapath": "` + datapath + `", "masquerade": false,
		"encryption": "` + map[string]string{"netdev": "off", "system": "wireguard"}[datapath] + `",
		"subnets": ["10.128.1.0/30", "fd00:128:1::/64"], "clusterCIDRs": ["10.128.0.0/16", "fd00:128::/32"], "tenants": [{"id": 10, "namespaces": ["shop"]}],
		"peers": [{"address": "192.0.2.2", "subnets": ["10.128.2.0/24", "fd00:128:2::/64"], "publicKey": "AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQE="},
			{"address": "2001:db8::3", "subnets": ["10.128.3.0/24"]}]}`}
	config, err := ovsconfig.Parse([]byte(l.entry))
	must(t, err)
	l.Network = site.New("pods", config, nil)
	l.sh(`ip link add uplink up type veth peer wire; ip link set wire up; ip addr add 192.0.2.1/24 dev uplink; ip addr add 2001:db8::1/64 dev uplink nodad; ip netns add pod; ip -n pod link set lo up
		iptables-nft -P FORWARD DROP; ip link add decoy up type ifb; ovs-vsctl add-br other -- set bridge other datapath_type=` + datapath)
	key := model.KeyOf("shop", "pod", "uid")
	o := RepairWith(t.Context(), l.Network, cluster.Update{Policies: &model.Policies{
		Enforced: true, Count: 1, Namespaces: []model.Namespace{{Key: key.Namespace, Isolated: model.Ingress | model.Egress}},
		Endpoints: []model.Endpoint{{Key: key, Identity: 1, Local: true, Isolated: model.Ingress | model.Egress}},
		Rules:     []model.Rule{{ID: 1, Direction: model.Egress, Subjects: []uint32{1}, Blocks: config.ClusterCIDRs[:1], Ports: []model.Ports{{Protocol: 6, First: 80, Last: 81}}}},
	}})
	must(t, o.Err)
	l.addPod()
	return l
}

func (l *lab) env(command string) cni.Env {
	return cni.Env{"CNI_COMMAND=" + command, "CNI_CONTAINERID=pod", "CNI_IFNAME=eth0", "CNI_NETNS=/run/netns/pod", "CNI_PATH=" + l.tools}
}

// call makes a call for the lab's pod.
func (l *lab) call(command string) (result []byte, err error) {
	cmd := exec.Command(filepath.Join(l.tools, "..", "sluice-ovs"))
	cmd.Env, cmd.Stdin = l.env(command).With("CNI_ARGS", "K8S_POD_NAMESPACE=shop;K8S_POD_NAME=pod;K8S_POD_UID=uid"), strings.NewReader(l.entry)
	if result, err = cmd.Output(); err != nil {
		err = fmt.Errorf("%w: %s", err, result)
	}
	return result, err
}

func (l *lab) addPod() {
	result, err := l.call("ADD")
	must(l.t, err)
	for _, command := range []string{"DEL", "ADD"} {
		cmd := exec.Command(filepath.Join(l.tools, "bandwidth"))
		cmd.Env = l.env(command)
		cmd.Stdin = strings.NewReader(`{"cniVersion": "1.1.0", "name": "pods", "type": "bandwidth", "egressRate": 8000000, "egressBurst": 800000, "prevResult": ` + string(result) + `}`)
		if out, err := cmd.CombinedOutput(); err != nil {
			l.t.Fatalf("bandwidth: %v: %s", err, out)
		}
	}
}

func (l *lab) sh(script string) string {
	l.t.Helper()
	out, err := exec.Command("sh", "-ec", "PATH=$PATH:/usr/sbin:/sbin; "+script).CombinedOutput()
	if err != nil {
		l.t.Fatalf("%s: %v: %s", script, err, out)
	}
	return string(out)
}

// description returns what the node should have, which it must have by now.
func (l *lab) description() description.Node {
	opened := l.Open(l.t.Context())
	defer opened.Close()
	inForce, err := opened.InForce()
	must(l.t, err)
	s := node{inForce, &cluster.Copy{}}
	table, err := s.Store.PeekTable()
	must(l.t, err)
	v, err := s.takeSnapshot(table, forInspection)
	must(l.t, err)
	if len(v.Differences) > 0 {
		l.t.Fatalf("a node that was just set up differs: %s", description.Summary(v.Differences))
	}
	return v.want
}

// checkTraffic connects from the node to the pod, in both families.
func (l *lab) checkTraffic(when string) {
	var listener *net.TCPListener
	must(l.t, ns.WithNetNSPath("/run/netns/pod", func(ns.NetNS) (err error) {
		listener, err = net.ListenTCP("tcp", nil)
		return err
	}))
	defer func() { _ = listener.Close() }()
	ctx, cancel := context.WithTimeout(l.t.Context(), time.Minute)
	defer cancel()
	for _, host := range []string{"10.128.1.2", "fd00:128:1::2"} {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(host, fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)))
		if err != nil {
			l.t.Fatalf("%s: the pod has no traffic after the repair: %v", when, err)
		}
		_ = conn.Close()
	}
}
