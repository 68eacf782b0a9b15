package usage

import (
	"path/filepath"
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
