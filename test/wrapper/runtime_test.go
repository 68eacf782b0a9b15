package wrapper_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/containerd/nri/pkg/adaptation"
	"github.com/containerd/nri/pkg/api"
	"github.com/sirupsen/logrus"

	"github.com/sluice-cni/sluice/pkg/timing"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

func init() { logrus.SetOutput(io.Discard) } // of the runtime's side of NRI

// A runtimeNode is a pacedNode with NRI. Its runtime is the library that containerd uses, and runs hooks as runc does:
//
//	test ──NRI──▶ sluice-agent
//	  └───exec──▶ /bin/sh ──▶ sluice, as the hook
type runtimeNode struct {
	*pacedNode
	runtime *adaptation.Adaptation
	agent   *exec.Cmd
	created int
}

// The versions of containerd whose containers can wait, and cannot.
const (
	newContainerd = "v2.4.0"
	oldContainerd = "v2.2.0"
)

const pluginDir = "/run/plugins"

func newRuntimeNode(t *testing.T, keys object) *runtimeNode {
	return startRuntime(newPacedNode(t), newContainerd, keys)
}

func startRuntime(paced *pacedNode, version string, keys object, options ...adaptation.Option) *runtimeNode {
	paced.t.Helper()
	n := &runtimeNode{pacedNode: paced}
	n.keys = with(n.keys, with(object{"confDir": confDir}, keys))
	n.writeConfig(n.keys)
	n.must(os.Mkdir(n.Path(pluginDir), 0o755))
	n.must(os.Symlink(wrapperPath(), n.Path(pluginDir+"/sluice")))

	var err error
	n.runtime, err = adaptation.New("containerd", version,
		func(ctx context.Context, synchronize adaptation.SyncCB) error {
			_, err := synchronize(ctx, nil, nil)
			return err
		},
		func(context.Context, []*api.ContainerUpdate) ([]*api.ContainerUpdate, error) { return nil, nil },
		append(options, adaptation.WithSocketPath(n.Path("/run/nri/nri.sock")), adaptation.WithPluginPath(n.t.TempDir()), adaptation.WithPluginConfigPath(n.t.TempDir()))...)
	n.must(err)
	// The usual limits are too tight for a machine that runs other tests too.
	adaptation.SetPluginRegistrationTimeout(rig.Patience)
	adaptation.SetPluginRequestTimeout(rig.Patience)
	n.must(n.runtime.Start())
	n.t.Cleanup(n.runtime.Stop)
	n.startAgent()
	return n
}

func (n *runtimeNode) startAgent() {
	n.t.Helper()
	agent := exec.Command(filepath.Join(rig.BinDir(), "sluice-agent"), "--conf-dir", confDir, "--bin-dir", pluginDir)
	agent.Env = []string{}
	n.must(n.Do(agent.Start))
	n.t.Cleanup(func() { _, _ = agent.Process.Kill(), agent.Wait() })
	n.agent = agent
	n.awaitPacing("under containerd")
	n.runtime.BlockPluginSync().Unblock() // the plugin has answered, and the runtime has yet to list it
}

// awaitPacing waits for sluicectl status to have those words.
func (n *runtimeNode) awaitPacing(words string) {
	n.t.Helper()
	rig.Eventually(n.t, "the status to say "+words, func() error {
		if text := n.askStatus(); !strings.Contains(strings.Join(strings.Fields(text), " "), words) {
			return errors.New(text)
		}
		return nil
	})
}

// probed are the facts of a pod with a readiness probe, and a liveness probe that kills after 30 s.
var probed = object{"known": true, "first": "main", "probed": true, "saysReady": true, "killAfter": 30 * time.Second}

// service returns a pod with probes. Those of one namespace are replicas of one workload.
func (n *pacedNode) service(namespace string) pacedPod {
	n.t.Helper()
	p := n.pod(namespace, "burstable")
	n.describe(p, probed)
	return p
}

// A container is one that the runtime has been asked to create.
type container struct {
	n       *runtimeNode
	pod     pacedPod
	sandbox *api.PodSandbox
	spec    *api.Container
	broken  bool // runc fails before it comes to the hook
	refusal error
	hook    *call // nil if it has none
}

// create asks the plugin about a pod's container "main", and starts its hook.
func (n *runtimeNode) create(p pacedPod, changes ...func(*container)) *container {
	n.t.Helper()
	n.created++
	c := &container{
		n: n, pod: p,
		sandbox: &api.PodSandbox{Id: p.id, Name: p.id, Namespace: p.namespace, Uid: p.uid, Linux: &api.LinuxPodSandbox{CgroupParent: p.parent}},
		spec:    &api.Container{Id: fmt.Sprint("container-", n.created), PodSandboxId: p.id, Name: "main", Linux: &api.LinuxContainer{}},
	}
	for _, change := range changes {
		change(c)
	}
	var answer *api.CreateContainerResponse
	answer, c.refusal = n.runtime.CreateContainer(rig.Context(n.t), &api.CreateContainerRequest{Pod: c.sandbox, Container: c.spec})
	if c.refusal == nil {
		n.must(n.runtime.PostCreateContainer(rig.Context(n.t), &api.PostCreateContainerRequest{Pod: c.sandbox, Container: c.spec}))
	}
	if c.broken {
		return c
	}
	for _, h := range answer.GetAdjust().GetHooks().GetCreateRuntime() {
		cmd := &exec.Cmd{Path: h.Path, Args: h.Args, Env: h.Env}
		c.hook = n.launch("the hook of "+p.id, cmd)
	}
	return c
}

func named(name string) func(*container) { return func(c *container) { c.spec.Name = name } }

func broken(c *container) { c.broken = true }

func restarted(c *container) {
	c.spec.Annotations = map[string]string{"io.kubernetes.container.restartCount": "1"}
}

// awaitHook returns once the container may run.
func (c *container) awaitHook() {
	c.n.t.Helper()
	if c.refusal != nil {
		c.n.t.Fatalf("the container of %s was refused: %v", c.pod.id, c.refusal)
	}
	if c.hook != nil {
		c.hook.succeeds()
	}
}

func (c *container) started() {
	c.n.t.Helper()
	c.n.must(c.n.runtime.PostStartContainer(rig.Context(c.n.t), &api.PostStartContainerRequest{Pod: c.sandbox, Container: c.spec}))
}

// spins starts a program that keeps a CPU busy until calm is called.
func (c *container) spins() (calm func()) {
	c.n.t.Helper()
	c.awaitHook()
	defer c.started()
	return c.n.spin(c.pod)
}

// runs starts a program that is quiet, and returns how many milliseconds the container was held for.
func (c *container) runs() float64 {
	c.n.t.Helper()
	c.awaitHook()
	c.started()
	return c.record().PaceMs
}

// record returns the zero Record if it has none.
func (c *container) record() timing.Record {
	if _, err := os.Stat(c.n.Path(logFile)); err != nil {
		return timing.Record{}
	}
	records := c.n.Records()
	if i := slices.IndexFunc(records, func(r timing.Record) bool { return r.ContainerID == c.spec.Id }); i >= 0 {
		return records[i]
	}
	return timing.Record{}
}

func (c *container) isNotHeld(what string) {
	c.n.t.Helper()
	if ms := c.runs(); ms != 0 {
		c.n.t.Errorf("%s was held for %v ms", what, ms)
	}
}

// isHeld returns once the status shows that.
func (c *container) isHeld() *container {
	c.n.t.Helper()
	rig.Eventually(c.n.t, "the container of "+c.pod.id+" to be held", func() error {
		if c.hook == nil || c.hook.ended() {
			c.n.t.Fatalf("the container of %s was not held; its refusal is %v", c.pod.id, c.refusal)
		}
		return c.n.holds(c.spec.Id)
	})
	return c
}

// holds returns nil if a call has been held for longer than it takes to pass through the line.
func (n *testNode) holds(id string) error {
	for _, c := range n.readStatus().Calls {
		if c.ContainerID == id && c.State == "pacing" && c.StateMs >= 700 {
			return nil
		}
	}
	time.Sleep(200 * time.Millisecond)
	return errors.New("it is not")
}

// getsItsTurn is for one that is held. A hook gives way after 100 s, which is no turn.
func (c *container) getsItsTurn() {
	c.n.t.Helper()
	if ms := c.runs(); ms == 0 || ms > 90_000 {
		c.n.t.Errorf("the container of %s was held for %v ms", c.pod.id, ms)
	}
}

func (c *container) isRefused() {
	c.n.t.Helper()
	if c.refusal == nil || !strings.Contains(c.refusal.Error(), "nothing is wrong") {
		c.n.t.Fatalf("the refusal of %s is %v, want one that says that nothing is wrong", c.pod.id, c.refusal)
	}
}

// killHook kills the program, and not the shell that runs it.
func (c *container) killHook() {
	c.n.t.Helper()
	shell := c.hook.cmd.Process.Pid
	stats, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range stats {
		var pid, parent int
		var state string
		stat, _ := os.ReadFile(path)
		if _, _ = fmt.Sscanf(string(stat), "%d (sluice) %s %d", &pid, &state, &parent); parent == shell {
			c.n.must(syscall.Kill(pid, syscall.SIGKILL))
			return
		}
	}
	c.n.t.Fatalf("the hook of %s has no program", c.pod.id)
}
