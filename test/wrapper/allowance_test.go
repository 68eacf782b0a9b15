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

// The guest of make test-kernel runs this too, on cgroup v2.
func TestCgroupQuotaOfTheNodeCounts(t *testing.T) {
	h, cpu := hierarchies(t, "cpuacct")[0], hierarchies(t, "cpu")[0]
	if h.version == 2 {
		h.own = passingDown(t, h, "cpu")
	}
	var apart string // where version 1 has a hierarchy for quotas alone
	if !sameDir(h.top, cpu.top) {
		apart = tempCgroup(t, cpu.own)
	}
	paced := newPacedNodeIn(t, h)
	limited, file, tenth := paced.top, "cpu.max", "10000 100000"
	if h.version == 1 {
		limited, file, tenth = cgroupMount+"/cpu", "cpu.cfs_quota_us", "10000"
		// The node's own view of the machine's cgroups is gone by now.
		tree, err := unix.OpenTree(unix.AT_FDCWD, cmp.Or(apart, paced.machineDir), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
		paced.must(err)
		paced.must(cmp.Or(paced.Do(func() error {
			return cmp.Or(os.Mkdir(limited, 0o755), unix.MoveMount(tree, "", unix.AT_FDCWD, limited, unix.MOVE_MOUNT_F_EMPTY_PATH))
		}), unix.Close(tree)))
	}
	paced.must(os.WriteFile(paced.Path(filepath.Join(limited, file)), []byte(tenth), 0))
	n := startRuntime(paced, newContainerd, nil)
	n.idleAllButCPU0()

	first := n.create(n.service("shop"))
	first.awaitHook()
	line := append(inCgroup(first.pod.dir+"/container"), "sh", "-c", "while :; do :; done")
	if apart != "" {
		line = append(inCgroup(limited), line...)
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
