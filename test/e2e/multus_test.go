//go:build e2e

package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/pkg/timing"
	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

var multusProgram = flag.String("multus", cluster.Path("bin/e2e/multus"), "the `path` of Multus's thin plugin, in place of the program that plays it")

const attachmentKind = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: network-attachment-definitions.k8s.cni.cncf.io}
spec:
  group: k8s.cni.cncf.io
  scope: Namespaced
  names: {kind: NetworkAttachmentDefinition, plural: network-attachment-definitions}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`

func TestMultus(t *testing.T) {
	c := cluster.Start(t)
	n := c.AddNode(t, "a", cluster.NodeOptions{})
	n.Sh(t, `cp "$1" /opt/cni/bin/multus`, *multusProgram)
	_, err := c.TryKubectl(attachmentKind, "apply", "-f", "-")
	must(t, err)
	writeBridgeConfig(t, n, "")
	// Multus copies the first other config when it starts, with its keys sorted.
	restartMultus := func(network string) {
		text, err := os.ReadFile(n.File(network))
		must(t, err)
		copied, err := json.Marshal(decode[map[string]any](t, string(text)))
		must(t, err)
		n.WriteFile(t, "/etc/cni/net.d/00-multus.conf",
			fmt.Sprintf(`{"cniVersion": "1.0.0", "name": "multus-cni-network", "type": "multus", "kubeconfig": %q, "delegates": [%s]}`, c.Kubeconfig(), copied))
	}
	notInForce := func(why string) {
		t.Helper()
		out, err := n.TrySh(`"$1" status`, cluster.Path("bin/sluicectl"))
		if wantWords(t, out, "is not in force", why); err == nil {
			t.Error("status passed")
		}
	}
	restartMultus(bridgeConfig)
	wantWords(t, sluicectlOn(t, n, "install"), "Restart its pod")
	notInForce("has another default network")
	restartMultus(ourConfig)
	wantWords(t, sluicectlOn(t, n, "install", "--workers", "8"), "Restart its pod")
	notInForce("still has an earlier copy")
	restartMultus(ourConfig)
	wantWords(t, sluicectlOn(t, n, "status"), "in force under Multus")

	t.Run("classes", func(t *testing.T) {
		for class, container := range map[string]string{"guaranteed": guaranteed, "burstable": burstable, "besteffort": ""} {
			p := &pod{name: class, node: n, container: container}
			run(t, c, p)
			p.checkAdded(t, class)
		}
	})
	t.Run("a wrapped secondary network", func(t *testing.T) {
		c.Kubectl(t, "apply", "-f", cluster.Path("deploy/examples/multus/storage.yaml"))
		deployment{base: "overlays/wrap", settings: map[string]string{"sluice.json": `{"workers": 8}`}}.apply(t, c)
		p := &pod{namespace: "default", name: "db", node: n, cluster: c}
		must(t, c.Create(p.list(), `{"metadata": {"name": "db", "annotations": {"k8s.v1.cni.cncf.io/networks": "storage"}}, "spec": `+podSpec("a", guaranteed)+`}`))
		p.awaitRunning(t)
		if got, err := p.get("10.200.0.2:8080"); err != nil || !strings.HasPrefix(got, "db ") {
			t.Errorf("at its second address: got %q, %v", got, err)
		}
		text, _ := sluicectl(t, c, 0, "report", "--cluster", "-n", "default")
		t.Log(text)
		p.delete(t)
		for _, command := range []string{"ADD", "DEL"} {
			if calls := p.calls(t, command); !slices.ContainsFunc(calls, func(r timing.Record) bool {
				return r.Network == "storage" && r.Class == "guaranteed" && r.Outcome == timing.OK
			}) {
				t.Errorf("its calls of %s are %+v", command, calls)
			}
		}
	})
}
