package wrapper_test

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

const cgroupMount = "/sys/fs/cgroup"

// A hierarchy is one of the machine's trees of cgroups.
type hierarchy struct {
	version int
	top     string // where it is mounted
	own     string // the folder of the test's own cgroup
}

// hierarchies returns those that have a controller of version 1, or are of version 2. A
// machine in hybrid mode has both, and any other has one.
func hierarchies(t *testing.T, controller string) (found []hierarchy) {
	t.Helper()
	own, err := os.ReadFile("/proc/self/cgroup")
	for line := range strings.Lines(string(own)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if slices.Contains(strings.Split(fields[1], ","), controller) {
			top := filepath.Join(cgroupMount, controller)
			found = append(found, hierarchy{1, top, filepath.Join(top, fields[2])})
		}
		for _, top := range []string{cgroupMount, cgroupMount + "/unified"} {
			if fs := (unix.Statfs_t{}); fields[1] == "" && unix.Statfs(top, &fs) == nil && fs.Type == unix.CGROUP2_SUPER_MAGIC {
				found = append(found, hierarchy{2, top, filepath.Join(top, fields[2])})
			}
		}
	}
	if len(found) == 0 {
		t.Fatalf("these tests need cgroups with %s in %s (%v)", controller, cgroupMount, err)
	}
	slices.SortFunc(found, func(a, b hierarchy) int { return cmp.Compare(a.version, b.version) })
	return found
}

// passingDown returns the nearest cgroup of version 2 above ours that passes a controller
// down. One that has processes, as ours does, passes none.
func passingDown(t *testing.T, h hierarchy, controller string) string {
	t.Helper()
	for parent := h.own; ; parent = filepath.Dir(parent) {
		if passed, _ := os.ReadFile(parent + "/cgroup.subtree_control"); slices.Contains(strings.Fields(string(passed)), controller) {
			return parent
		} else if parent == h.top {
			t.Fatalf("no cgroup above this process passes the %s controller down", controller)
		}
	}
}

// janitorScript outlives the test, however that ends, to remove its cgroups: the one thing
// that does not go with a node's namespaces.
const janitorScript = `cat >/dev/null
for _ in $(seq 600); do
	find "$0" -depth -type d -delete 2>/dev/null && exit
	sleep 0.1
done
exit 1`

// tempCgroup makes a cgroup that is removed after the test. Call it before newNode, so
// that the node's processes have left by then.
func tempCgroup(t *testing.T, parent string) string {
	t.Helper()
	dir, err := os.MkdirTemp(parent, "sluice-test-")
	if err != nil {
		t.Fatal(err)
	}
	janitor := exec.Command("sh", "-c", janitorScript, dir)
	janitor.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	lifeline, err := janitor.StdinPipe()
	if err = cmp.Or(err, janitor.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := cmp.Or(lifeline.Close(), janitor.Wait()); err != nil {
			t.Errorf("removing %s: %v", dir, err)
		}
	})
	return dir
}

// showCgroups has the node see one cgroup of the machine as the top of its only hierarchy.
// It returns that top's folder in the node.
func (n *testNode) showCgroups(h hierarchy, dir string) (top string) {
	n.t.Helper()
	const aside = "/run/cgroups"
	if top = cgroupMount; h.version == 1 {
		top += "/cpuacct"
	}
	n.must(n.Do(func() error {
		return cmp.Or(
			os.Mkdir(aside, 0o755), unix.Mount(dir, aside, "", unix.MS_BIND, ""),
			unix.Mount("tmpfs", cgroupMount, "tmpfs", 0, ""), os.MkdirAll(top, 0o755), unix.Mount(aside, top, "", unix.MS_BIND, ""),
		)
	}))
	return top
}

// replace shows the node another text in a file of /proc. How busy the machine is depends on
// the other tests, so a test that needs one answer has to give it.
func (n *testNode) replace(file, text string) {
	n.t.Helper()
	standIn := "/run/" + filepath.Base(file)
	f, err := os.OpenFile(n.Path(standIn), os.O_WRONLY, 0)
	if err == nil { // in place, so that no reader finds it empty
		_, err = f.WriteString(text)
		n.must(cmp.Or(err, f.Close()))
		return
	}
	n.write(standIn, []byte(text))
	n.must(n.Do(func() error { return unix.Mount(standIn, file, "", unix.MS_BIND, "") }))
}

// setIdle sets how long the node's CPUs have been idle, in hundredths of a second.
func (n *testNode) setIdle(ticks int) {
	n.replace("/proc/stat", fmt.Sprintf("cpu  100 0 100 %09d 0 0 0 0 0 0\n", ticks))
}

// setRunnable sets how many of the node's threads want a CPU.
func (n *testNode) setRunnable(threads int) {
	n.replace("/proc/loadavg", fmt.Sprintf("0.00 0.00 0.00 %04d/9999 1\n", threads))
}

// inCgroup returns a command line that runs the rest of the line in the cgroup with that folder.
func inCgroup(dir string) []string {
	return []string{"/bin/sh", "-ec", `echo 0 >"$0/cgroup.procs"; exec "$@"`, dir}
}
