package wrapper_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/timing"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

// A pacedNode has real cgroups for its pods, no CPU to spare, and room for one starting pod.
// The test plays the kubelet and the runtime.
type pacedNode struct {
	*testNode
	top        string // the folder of its top cgroup
	machineDir string // and that cgroup's folder on the machine
	spell      spelling
	hint       bool // the runtime sends cgroupPath
	keys       object
	pods       int
}

// A spelling names a pod's cgroup, and gives what the runtime would send as cgroupPath.
// class is empty for a guaranteed pod.
type spelling func(class, uid string) (cgroup, hint string)

func cgroupfs(class, uid string) (cgroup, hint string) {
	cgroup = filepath.Join("/kubepods", class, "pod"+uid)
	return cgroup, cgroup
}

func systemd(class, uid string) (cgroup, hint string) {
	cgroup, hint = "/kubepods.slice", "kubepods"
	if class != "" {
		hint += "-" + class
		cgroup += "/" + hint + ".slice"
	}
	hint += "-pod" + strings.ReplaceAll(uid, "-", "_") + ".slice"
	return cgroup + "/" + hint, hint
}

// inKind is systemd under the cgroup root that kind gives its kubelets.
func inKind(class, uid string) (cgroup, hint string) {
	cgroup, _ = systemd(class, uid)
	cgroup = "/kubelet.slice" + strings.ReplaceAll(cgroup, "/kubepods", "/kubelet-kubepods")
	return cgroup, cgroup
}

func newPacedNode(t *testing.T) *pacedNode { return newPacedNodeIn(t, hierarchies(t, "cpuacct")[0]) }

func newPacedNodeIn(t *testing.T, h hierarchy) *pacedNode {
	t.Helper()
	dir := tempCgroup(t, h.own)
	n := &pacedNode{testNode: newNode(t, cgroupMount), machineDir: dir, spell: cgroupfs, hint: true, keys: object{"maxStarting": 1}}
	n.top = n.showCgroups(h, dir)
	n.setIdle(0)
	return n
}

type pacedPod struct {
	sandbox
	dir    string // of its cgroup, in the node
	parent string // the runtime's name for that
	keys   object
}

// pod makes a pod's cgroup, as the kubelet does before there is a sandbox. The pod has no probe.
func (n *pacedNode) pod(namespace, class string) pacedPod {
	n.t.Helper()
	n.pods++
	p := pacedPod{sandbox: crowd(namespace, n.pods), keys: n.keys}
	p.uid = fmt.Sprintf("9be2-4f1c-%04d", n.pods)
	cgroup, hint := n.spell(class, p.uid)
	if n.hint {
		p.keys = with(p.keys, object{"runtimeConfig": object{"cgroupPath": hint}})
	}
	p.dir, p.parent = n.top+cgroup, hint
	n.must(os.MkdirAll(n.Path(p.dir+"/container"), 0o755))
	n.describe(p, object{"known": true})
	return p
}

const factsDir = "/var/lib/sluice/pods.v1"

// describe says what the agent has learnt of a pod from the API server.
func (n *pacedNode) describe(p pacedPod, facts object) {
	n.t.Helper()
	n.must(os.MkdirAll(n.Path(factsDir), 0o755))
	n.write(factsDir+"/.new", marshal(facts))
	n.must(os.Rename(n.Path(factsDir+"/.new"), n.Path(factsDir+"/"+p.uid)))
}

func (n *pacedNode) shopPod() pacedPod { return n.pod("shop", "burstable") }

func (n *pacedNode) call(command string, p pacedPod, on acts) *call {
	return n.start(command, p.sandbox, wrap(p.keys, puppet("a", on)))
}

// add returns the record of an ADD, which must succeed.
func (n *pacedNode) add(p pacedPod) timing.Record {
	n.t.Helper()
	n.call("ADD", p, nil).succeeds()
	return n.record("ADD", p.id)
}

func (n *testNode) record(command, id string) timing.Record {
	n.t.Helper()
	for _, r := range slices.Backward(n.Records()) {
		if r.Command == command && r.ContainerID == id {
			return r
		}
	}
	n.t.Fatalf("the %s of %s left no record", command, id)
	return timing.Record{}
}

func (n *pacedNode) wantNotHeld(what string, p pacedPod) {
	n.t.Helper()
	if r := n.add(p); r.PaceMs != 0 {
		n.t.Errorf("%s was held for %v ms", what, r.PaceMs)
	}
}

// delete has the pods no longer count as starting.
func (n *pacedNode) delete(pods ...pacedPod) {
	n.t.Helper()
	for _, p := range pods {
		n.call("DEL", p, nil).succeeds()
	}
}

// runSandbox runs a process in the pod's cgroup, which then stays quiet.
func (n *pacedNode) runSandbox(p pacedPod) {
	n.t.Helper()
	line := append(inCgroup(p.dir+"/container"), "true")
	n.Must(line[0], line[1:]...)
}

// spin keeps a CPU busy in the pod's cgroup. It returns once that has taken more than any launch does.
func (n *pacedNode) spin(p pacedPod) (stop func()) {
	n.t.Helper()
	line := append(inCgroup(p.dir+"/container"), "sh", "-c", "while :; do :; done")
	cmd := exec.Command(line[0], line[1:]...)
	before := n.usedMs(p)
	n.must(n.Do(cmd.Start))
	stop = func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	n.t.Cleanup(stop)
	n.awaitBusy(p, before)
	return stop
}

func (n *pacedNode) usedMs(p pacedPod) int64 {
	var ns, us int64
	v1, _ := os.ReadFile(n.Path(p.dir + "/cpuacct.usage"))
	v2, _ := os.ReadFile(n.Path(p.dir + "/cpu.stat"))
	_, _ = fmt.Sscan(string(v1), &ns)
	_, _ = fmt.Sscanf(string(v2), "usage_usec %d", &us)
	return max(ns/1e6, us/1e3)
}

func (n *pacedNode) awaitBusy(p pacedPod, beforeMs int64) {
	n.t.Helper()
	rig.Eventually(n.t, p.id+" to use the CPU", func() error {
		if ms := n.usedMs(p) - beforeMs; ms < 250 {
			return fmt.Errorf("it has used %d ms", ms)
		}
		return nil
	})
}

// holdsTheNext shows that a pod on which prepare has acted holds up the next one, for a
// bounded time. A pod counts for only seconds, so on a stalled machine it tries again.
func (n *pacedNode) holdsTheNext(what string, prepare func(pacedPod) (undo func())) (held timing.Record) {
	n.t.Helper()
	rig.Eventually(n.t, "a pod to be held behind "+what, func() error {
		first, next := n.shopPod(), n.shopPod()
		n.add(first)
		undo := prepare(first)
		held = n.add(next)
		undo()
		if n.delete(first, next); held.PaceMs == 0 {
			return errors.New("it was not held")
		}
		return nil
	})
	return held
}

// standStill stops a held ADD at the head of the line, so that every pod behind it is held too.
// The pod ahead of it is deleted.
func (n *pacedNode) standStill() (head *call) {
	n.t.Helper()
	rig.Eventually(n.t, "an ADD to be stopped while it is held", func() error {
		first, next := n.shopPod(), n.shopPod()
		n.add(first)
		head = n.call("ADD", next, nil)
		rig.Eventually(n.t, head.name+" to reach the head", func() error {
			if !head.ended() && !head.headsTheLine() {
				return errors.New("it has not")
			}
			return nil
		})
		_ = head.cmd.Process.Signal(unix.SIGSTOP)
		if n.delete(first); head.headsTheLine() {
			return nil
		}
		_ = head.cmd.Process.Signal(unix.SIGCONT)
		head.succeeds()
		n.delete(next)
		return errors.New("it was let in first")
	})
	n.t.Cleanup(func() { _ = head.cmd.Process.Kill() })
	return head
}

// headsTheLine is true of a burstable ADD that has its lane, its turn, its class's gate and three merge gates.
func (c *call) headsTheLine() bool {
	return slices.ContainsFunc(c.proc("fd/*"), func(fd string) bool {
		target, _ := os.Readlink(fd)
		info, _ := os.ReadFile(strings.Replace(fd, "/fd/", "/fdinfo/", 1))
		return filepath.Base(target) == "pace.v1" && strings.Count(string(info), "\nlock:") >= 6
	})
}

type status struct {
	Workers, MaxStarting, Running, Waiting, Pacing int
	Calls                                          []struct {
		State, ContainerID string
		StateMs            int
	}
}

const confDir = "/run/net.d"

func (n *testNode) writeConfig(keys object) {
	n.t.Helper()
	n.must(os.MkdirAll(n.Path(confDir), 0o755))
	n.write(confDir+"/00-pods.conflist", marshal(object{"cniVersion": "1.0.0", "name": "pods", "plugins": []object{wrap(keys, puppet("a", nil))}}))
}

// awaitQuietConfig outlasts the second for which a write in the config folder sends held ADDs on.
func (n *testNode) awaitQuietConfig() { time.Sleep(1100 * time.Millisecond) }

func (n *testNode) askStatus(flags ...string) string {
	// Whether it finds the node healthy is for test/ctl.
	out, _ := n.Run(rig.Context(n.t), filepath.Join(rig.BinDir(), "sluicectl"), append([]string{"status", "--conf-dir", confDir}, flags...)...)
	return out
}

func (n *testNode) readStatus() (s status) {
	n.t.Helper()
	n.must(json.Unmarshal([]byte(n.askStatus("--json")), &s))
	return s
}

// status asks sluicectl, on a node whose config has these keys.
func (n *testNode) status(keys object) (s status, text string) {
	n.t.Helper()
	n.writeConfig(keys)
	return n.readStatus(), n.askStatus()
}
