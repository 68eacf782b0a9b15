package ctl_test

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"testing"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

var installOVS = []string{"install", "--ovs", "--subnet", "10.128.0.0/29", "--datapath", "netdev"}

func TestOVSNetwork(t *testing.T) {
	h := newHost(t, node.Options{OVS: true})
	h.provide("portmap", "bandwidth")
	h.must(os.Remove(h.confDir))
	equal(t, "warnings", "", h.ctl(0, installOVS...).stderr)
	equal(t, "the version for older runtimes", "1.0.0", decode[struct{ CNIVersion string }](t, h.read(ourConfig)).CNIVersion)
	equal(t, "the capabilities", map[string]bool{"cgroupPath": true, "io.kubernetes.cri.pod-annotations": true, "portMappings": true, "bandwidth": true, "ips": true, "mac": true}, h.network().List.Plugins[0].Network.Capabilities)
	h.status(0)
	h.unchanged(func() {
		contains(t, h.ctl(0, installOVS...).stdout, "nothing to change")
		contains(t, h.ctl(0, "install").stdout, "nothing to change")
	})

	pods := []*rig.Pod{h.startPod("web-0"), h.startPod("web-1")}
	h.must(pods[0].Ping(rig.Context(t), pods[1].Addr(0)))
	equal(t, "the subnets", []subnet{{"10.128.0.0/29", 2, 5}}, h.status(0).Subnets)
	for i := 2; i < 5; i++ {
		pods = append(pods, h.startPod(fmt.Sprint("web-", i)))
	}
	h.wantCheck("addresses", "failed", "5 of 5", "larger subnet")

	h.ctl(0, "install", "--ovs", "--ovs-set", `tenants=[{"id": 10, "namespaces": ["shop"]}]`)
	contains(t, h.read(ourConfig), "10.128.0.0/29", "netdev", `"id": 10`, "portmap")

	contains(t, h.ctl(0, "install", "--ovs", "--subnet", "10.129.0.0/24", "--dry-run").stderr, "Running pods do not follow")

	h.refuses([]string{"uninstall"}, "5 pods", "drain")
	for _, p := range pods {
		h.delAsContainerd(p)
	}
	h.ctl(0, "uninstall", "--purge")
	equal(t, "the configs", map[string]string{}, h.snapshot(h.confDir))
}

func TestOVSTakesOver(t *testing.T) {
	h := newHost(t, node.Options{OVS: true})
	h.write("10-held.conflist", heldNetwork)
	contains(t, h.ctl(0, installOVS...).stderr, "takes over from", "no hostPort")
	p := h.startPod("web")
	h.ctl(0, "uninstall", "--force")
	equal(t, "the network that the runtime picks", "held", h.network().List.Name)
	h.delAsCRIO(p)
}

func TestOVSIsCheckedFirst(t *testing.T) {
	newHost(t, node.Options{}).refuses(installOVS, "Open vSwitch", "/run/openvswitch")

	h := newHost(t, node.Options{OVS: true})
	h.refuses([]string{"install", "--ovs", "--subnet", "10.128.0.0/24"}, "datapath", "netdev")
	h.unchanged(func() {
		contains(t, h.ctl(2, "install", "--ovs").stderr, "--subnet")
		contains(t, h.ctl(2, "install", "--ovs", "--subnet", "10.128.0.1/24").stderr, "write 10.128.0.0/24")
	})

	h.ctl(0, installOVS...)
	h.wantCheck("ovs", "ok")
	pid, err := h.PID(node.VSwitchd)
	h.must(err)
	h.Must("sh", "-c", `kill -KILL "$0"`, strconv.Itoa(pid))
	rig.Eventually(t, "status to miss ovs-vswitchd", func() error {
		if h.Do(h.command("status").Run) == nil {
			return errors.New("it is healthy")
		}
		return nil
	})
	h.wantCheck("ovs", "failed", "ovs-vswitchd")
}
