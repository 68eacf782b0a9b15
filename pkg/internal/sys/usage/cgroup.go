package usage

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// cgroupMount is where the kubelet, runc and systemd all expect cgroups to be.
const cgroupMount = "/sys/fs/cgroup"

// CgroupV2 reports whether the machine's controllers are in cgroup version 2.
var CgroupV2 = sync.OnceValue(func() bool {
	var fs unix.Statfs_t
	return unix.Statfs(cgroupMount, &fs) == nil && fs.Type == unix.CGROUP2_SUPER_MAGIC
})

// CgroupDir returns the folder of a cgroup, such as "/kubepods", for a controller
// that is named as in version 1. No cgroup leads out of the hierarchy.
func CgroupDir(controller, cgroup string) string {
	if CgroupV2() {
		controller = ""
	}
	return filepath.Join(cgroupMount, controller, filepath.Clean("/"+cgroup))
}

// CgroupCPU returns the CPU time that a cgroup and those below it have used. It
// reports false if there is no such cgroup.
func CgroupCPU(cgroup string) (time.Duration, bool) {
	dir := CgroupDir("cpuacct", cgroup)
	if CgroupV2() {
		microseconds, ok := value(read(dir+"/cpu.stat"), "usage_usec")
		return time.Duration(microseconds) * time.Microsecond, ok
	}
	nanoseconds, ok := number(read(dir + "/cpuacct.usage"))
	return time.Duration(nanoseconds), ok
}

// Children returns the cgroups right below one. A pod's has one for its sandbox, and one for each container.
func Children(cgroup string) (children []string) {
	entries, _ := os.ReadDir(CgroupDir("cpuacct", cgroup))
	for _, entry := range entries {
		if entry.IsDir() {
			children = append(children, path.Join(cgroup, entry.Name()))
		}
	}
	return children
}

// WantsCPU reports whether a thread in the cgroup, or below it, is on a CPU or waiting for one. That
// is also true of one that a quota or a low weight keeps off the CPU. Threads of another pid
// namespace are not seen.
func WantsCPU(cgroup string) bool {
	threads := "/tasks"
	if CgroupV2() {
		threads = "/cgroup.threads"
	}
	for thread := range strings.FieldsSeq(read(CgroupDir("cpuacct", cgroup) + threads)) {
		stat := read("/proc/" + thread + "/task/" + thread + "/stat") // such as "12 (java) R 1 ..."
		if strings.HasPrefix(stat[strings.LastIndexByte(stat, ')')+1:], " R") {
			return true
		}
	}
	return slices.ContainsFunc(Children(cgroup), WantsCPU)
}
