package wrapper_test

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/containerd/nri/pkg/api"
	"golang.org/x/sys/unix"
)

// idleAllButCPU0 has the node's first CPU busy, and the others idle, until the test ends.
func (n *testNode) idleAllButCPU0() {
	show := func(ticks int64) {
		cpus := max(2, runtime.NumCPU())
		lines := []string{fmt.Sprintf("cpu  100 0 100 %09d 0 0 0 0 0 0", ticks*int64(cpus-1)), "cpu0 100 0 100 0 0 0 0 0 0 0"}
		for cpu := 1; cpu < cpus; cpu++ {
			lines = append(lines, fmt.Sprintf("cpu%d 0 0 0 %09d 0 0 0 0 0 0", cpu, ticks))
		}
		n.replace("/proc/stat", strings.Join(lines, "\n")+"\n")
	}
	show(0)
	var idling sync.WaitGroup
	n.t.Cleanup(idling.Wait)
	idling.Go(func() {
		for began := time.Now(); n.t.Context().Err() == nil; time.Sleep(10 * time.Millisecond) {
			show(time.Since(began).Milliseconds() / 10)
		}
	})
}

func TestOnlyTheCPUsThatPodsMayUseCount(t *testing.T) {
	t.Parallel()
	n := newRuntimeNode(t, nil)
	n.idleAllButCPU0()
	n.create(n.service("shop")).spins()
	if ms := n.create(n.service("shop")).runs(); ms > 90_000 {
		t.Errorf("beside an idle CPU, a container was held for %v ms", ms)
	}
	held := n.create(n.service("shop"), func(c *container) {
		c.spec.Linux.Resources = &api.LinuxResources{Cpu: &api.LinuxCPU{Cpus: "0"}}
	})
	held.staysHeld()
}

// staysHeld outlasts the time for which the pods that went before have a CPU set aside.
func (c *container) staysHeld() {
	c.n.t.Helper()
	c.isHeld()
	select {
	case <-c.hook.done:
	case <-time.After(3 * time.Second):
	}
	c.isHeld()
}

// A quotaNode can limit the CPU time of its cgroups.
type quotaNode struct {
	*pacedNode
	version int
	quotas  string // the folder of the top cgroup that takes one
	apart   string // that folder on the machine, where version 1 has a hierarchy for quotas alone
}

func newQuotaNode(t *testing.T) quotaNode {
	h, cpu := hierarchies(t, "cpuacct")[0], hierarchies(t, "cpu")[0]
	if h.version == 2 {
		h.own = passingDown(t, h, "cpu")
	}
	n := quotaNode{version: h.version}
	if !sameDir(h.top, cpu.top) {
		n.apart = tempCgroup(t, cpu.own)
	}
	n.pacedNode = newPacedNodeIn(t, h)
	if n.quotas = n.top; h.version == 1 {
		n.quotas = cgroupMount + "/cpu"
		// The node's own view of the machine's cgroups is gone by now.
		tree, err := unix.OpenTree(unix.AT_FDCWD, cmp.Or(n.apart, n.machineDir), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
		n.must(err)
		n.must(cmp.Or(n.Do(func() error {
			return cmp.Or(os.Mkdir(n.quotas, 0o755), unix.MoveMount(tree, "", unix.AT_FDCWD, n.quotas, unix.MOVE_MOUNT_F_EMPTY_PATH))
		}), unix.Close(tree)))
	}
	return n
}

// limit gives a cgroup that many hundredths of a CPU.
func (n quotaNode) limit(cgroup string, percent int) {
	dir, file := n.Path(n.quotas), "cpu.cfs_quota_us"
	for name := range strings.FieldsFuncSeq(cgroup, func(r rune) bool { return r == '/' }) {
		if n.version == 2 {
			n.must(os.WriteFile(dir+"/cgroup.subtree_control", []byte("+cpu"), 0))
		}
		dir = filepath.Join(dir, name)
	}
	if n.version == 2 {
		file = "cpu.max"
	}
	n.must(os.MkdirAll(dir, 0o755))
	n.must(os.WriteFile(filepath.Join(dir, file), fmt.Append(nil, percent*1000), 0))
}

// The guest of make test-kernel runs these two too, on cgroup v2.

func TestCgroupLimitsLetMorePodsStart(t *testing.T) {
	paced := newQuotaNode(t)
	paced.keys = object{"startTimeout": "5m"}
	n := startRuntime(paced.pacedNode, newContainerd, nil)
	n.idleAllButCPU0()
	create := func() *container {
		p := n.service("shop")
		paced.limit(strings.TrimPrefix(p.dir, n.top), 50)
		return n.create(p, func(c *container) { c.spec.Linux.Resources = &api.LinuxResources{Cpu: &api.LinuxCPU{Cpus: "0"}} }) // so there are two places
	}
	var calm func()
	for range 4 {
		c := create()
		if calm = c.spins(); c.record().PaceMs != 0 {
			t.Fatalf("%s was held, though the limits of the pods ahead of it left room", c.pod.id)
		}
	}
	fifth := create().isHeld()
	calm()
	fifth.getsItsTurn()
}

func TestCgroupQuotaOfTheNodeCounts(t *testing.T) {
	paced := newQuotaNode(t)
	paced.limit("/", 10)
	n := startRuntime(paced.pacedNode, newContainerd, nil)
	n.idleAllButCPU0()

	first := n.create(n.service("shop"))
	first.awaitHook()
	line := append(inCgroup(first.pod.dir+"/container"), "sh", "-c", "while :; do :; done")
	if paced.apart != "" {
		line = append(inCgroup(paced.quotas), line...)
	}
	spinner := exec.Command(line[0], line[1:]...)
	n.must(n.Do(spinner.Start))
	defer func() { _, _ = spinner.Process.Kill(), spinner.Wait() }()
	n.awaitBusy(first.pod, 0)
	first.started()
	next := n.create(n.service("shop"))
	next.staysHeld()
	n.must(spinner.Process.Kill())
	next.getsItsTurn()
}

func sameDir(a, b string) bool {
	a, _ = filepath.EvalSymlinks(a)
	b, _ = filepath.EvalSymlinks(b)
	return a == b
}
