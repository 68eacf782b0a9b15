//go:build e2e

package e2e

import (
	"testing"

	"github.com/sluice-cni/sluice/pkg/timing"
	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

const critestBridge = `{"cniVersion": "1.0.0", "name": "pods", "plugins": [
	{"type": "bridge", "isDefaultGateway": true, "ipam": {"type": "host-local", "subnet": "10.128.0.0/24"}},
	{"type": "portmap", "capabilities": {"portMappings": true}}]}`

// TestCritest runs the networking tests of Kubernetes' suite for runtimes, on what "sluicectl install" writes.
func TestCritest(t *testing.T) {
	t.Run("wrapped", func(t *testing.T) {
		n := cluster.StartAPI(t).AddRuntime(t, "a", cluster.NodeOptions{})
		n.WriteFile(t, bridgeConfig, critestBridge)
		sluicectlOn(t, n, "install")
		critest(t, n)
	})
	t.Run("ovs", func(t *testing.T) {
		n := cluster.StartAPI(t).AddRuntime(t, "a", cluster.NodeOptions{OVS: true})
		sluicectlOn(t, n, "install", "--ovs", "--subnet", "10.128.0.0/24", "--datapath", "netdev")
		critest(t, n)
	})
}

func critest(t *testing.T, n *cluster.Node) {
	n.Sh(t, `ctr -n k8s.io images import "$1"`, cluster.Path("bin/e2e/busybox.tar"))
	n.WriteFile(t, "/run/images.yaml", "{defaultTestContainerImage: localhost/busybox:latest, webServerTestImage: localhost/busybox:latest}")
	out, err := n.TrySh(`critest -runtime-endpoint unix:///run/containerd/containerd.sock -test-images-file /run/images.yaml \
		-ginkgo.no-color -ginkgo.focus 'runtime should support networking' 2>&1`)
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	wantWords(t, out, "4 Passed | 0 Failed")
	if adds := records(t, n, func(r timing.Record) bool { return r.Command == "ADD" && r.Outcome == timing.OK }); len(adds) != 4 {
		t.Errorf("%d of the 4 sandboxes went through Sluice", len(adds))
	}
	sluicectlOn(t, n, "status")
}
