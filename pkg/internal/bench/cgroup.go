package bench

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/sys/usage"
)

// janitorScript removes a cgroup once its standard input closes, so even if the benchmark
// is killed. A cgroup is the one thing that does not go with a node's namespaces.
const janitorScript = `cat >/dev/null
for _ in $(seq 600); do
	rmdir "$0" 2>/dev/null && exit
	sleep 0.1
done`

// A memoryCgroup stands in for that of a runtime with a memory limit. The plugins run in
// it, and the benchmark does not.
type memoryCgroup struct {
	dir      *os.File
	janitor  *exec.Cmd
	lifeline io.Closer
}

func newMemoryCgroup(megabytes int) (*memoryCgroup, error) {
	parent, err := memoryCgroupParent()
	if err != nil {
		return nil, err
	}
	path, err := os.MkdirTemp(parent, "sluice-bench-")
	if err != nil {
		return nil, fmt.Errorf("making a cgroup: %w", err)
	}
	c := &memoryCgroup{janitor: exec.Command("sh", "-c", janitorScript, path)}
	c.janitor.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if c.lifeline, err = c.janitor.StdinPipe(); err == nil {
		err = c.janitor.Start()
	}
	if err != nil {
		return nil, errors.Join(err, os.Remove(path))
	}
	limit, swap := "memory.limit_in_bytes", "memory.swappiness"
	if usage.CgroupV2() {
		limit, swap = "memory.max", "memory.swap.max"
	}
	_ = os.WriteFile(filepath.Join(path, swap), []byte("0"), 0) // a kernel without swap has no such file
	c.dir, err = os.Open(path)
	if err = cmp.Or(err, os.WriteFile(filepath.Join(path, limit), []byte(strconv.Itoa(megabytes*1e6)), 0)); err != nil {
		c.remove()
		return nil, fmt.Errorf("limiting a cgroup's memory: %w", err)
	}
	return c, nil
}

// memoryCgroupParent is as near to our own cgroup as the kernel allows. In version 2 one
// that holds processes, as ours does, passes no controller down.
func memoryCgroupParent() (string, error) {
	for cgroup := usage.MemoryCgroup(); ; cgroup = filepath.Dir(cgroup) {
		dir := usage.CgroupDir("memory", cgroup)
		passed, _ := os.ReadFile(filepath.Join(dir, "cgroup.subtree_control"))
		if _, err := os.Stat(filepath.Join(dir, "memory.limit_in_bytes")); err == nil || slices.Contains(strings.Fields(string(passed)), "memory") {
			return dir, nil
		}
		if cgroup == "/" {
			return "", errors.New("no cgroup with the memory controller can be made here")
		}
	}
}

// adopt has cmd start in the cgroup. Version 1 can only move the calling thread, which
// must be one that ends soon, as those of [node.Node.Do] do.
func (c *memoryCgroup) adopt(cmd *exec.Cmd) error {
	if usage.CgroupV2() {
		cmd.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(c.dir.Fd())}
		return nil
	}
	tasks, err := unix.Openat(int(c.dir.Fd()), "tasks", unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		_, err = unix.Write(tasks, []byte("0"))
		_ = unix.Close(tasks)
	}
	if err != nil {
		return fmt.Errorf("joining the cgroup %s: %w", c.dir.Name(), err)
	}
	return nil
}

// checkKills returns an error if the kernel has killed anything in the cgroup.
func (c *memoryCgroup) checkKills() error {
	file := "memory.oom_control"
	if usage.CgroupV2() {
		file = "memory.events"
	}
	events, err := os.ReadFile(filepath.Join(c.dir.Name(), file))
	if err != nil {
		return err
	}
	_, rest, _ := strings.Cut(string(events), "oom_kill ")
	if kills, _, _ := strings.Cut(rest, "\n"); kills != "0" {
		return fmt.Errorf("the plugins ran out of memory, and the kernel killed %s of them", kills)
	}
	return nil
}

func (c *memoryCgroup) remove() {
	_ = c.dir.Close()
	_ = c.lifeline.Close()
	_ = c.janitor.Wait() // it has tried for a minute
}
