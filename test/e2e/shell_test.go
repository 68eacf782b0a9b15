//go:build e2e

package e2e

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

var shellCommand = flag.String("command", "", "what TestShell runs in place of an interactive shell")

const shellGreeting = `
The nodes a and b run Sluice's Open vSwitch network. They have no way out, and one image for pods.

  kubectl sluice density --image %[1]s --pods 40
  kubectl run web --image %[1]s --image-pull-policy Never -- serve
  kubectl run client --image %[1]s --image-pull-policy Never
  kubectl sluice why client web:8080
  kubectl sluice report --cluster --html /tmp/slow.html

Only /tmp can be written and outlives this. Leave the shell to remove the cluster.

`

// TestShell is "make cluster": the tests' cluster, for a person to try things on.
func TestShell(t *testing.T) {
	fmt.Fprintln(os.Stderr, "Starting a control plane and two nodes.")
	c := cluster.Start(t)
	nodes := []*cluster.Node{c.AddNode(t, "a", cluster.NodeOptions{OVS: true}), c.AddNode(t, "b", cluster.NodeOptions{OVS: true})}
	deployment{base: "overlays/ovs", settings: map[string]string{"sluice-ovs.json": `{"datapath": "netdev"}`}}.apply(t, c)
	for _, n := range nodes {
		await(t, n.Name+" to be Ready", n.Ready)
	}
	bin := t.TempDir()
	for _, name := range []string{"sluicectl", "kubectl-sluice"} {
		must(t, os.Symlink(cluster.Path("bin/sluicectl"), filepath.Join(bin, name)))
	}

	shell := exec.Command("bash", "-c", *shellCommand)
	if *shellCommand == "" {
		fmt.Fprintf(os.Stderr, shellGreeting, cluster.WorkloadImage)
		shell = exec.Command("bash", "--norc")
	}
	shell.Env = append(os.Environ(), "KUBECONFIG="+c.Kubeconfig(), "PATH="+bin+":"+os.Getenv("PATH"), "PS1=cluster\\$ ")
	shell.Dir, shell.Stdin, shell.Stdout, shell.Stderr = cluster.Path("."), os.Stdin, os.Stdout, os.Stderr
	// An interactive shell has the status of whatever was typed last.
	if err := shell.Run(); err != nil && (*shellCommand != "" || shell.ProcessState == nil) {
		t.Error(err)
	}
}
