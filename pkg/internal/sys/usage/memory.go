package usage

import (
	"math"
	"path"
	"slices"
	"strings"
)

// MemoryLeft returns the bytes that this process and its children can still take
// before the machine, or any cgroup that they are in, runs out. Cached files count
// as free. If nothing can be read, there is no limit.
func MemoryLeft() int64 {
	left, total := int64(math.MaxInt64), int64(math.MaxInt64)
	meminfo := read("/proc/meminfo")
	if kB, ok := value(meminfo, "MemAvailable:"); ok {
		left = kB << 10
	}
	if kB, ok := value(meminfo, "MemTotal:"); ok {
		total = kB << 10
	}
	files := memoryV1
	if CgroupV2() {
		files = memoryV2
	}
	for cgroup := MemoryCgroup(); ; cgroup = path.Dir(cgroup) {
		left = min(left, files.left(CgroupDir("memory", cgroup), total))
		if cgroup == "/" {
			return max(0, left)
		}
	}
}

// MemoryCgroup returns the cgroup that this process's memory is charged to.
func MemoryCgroup() string {
	for line := range strings.Lines(read("/proc/self/cgroup")) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, cgroup, _ := strings.Cut(rest, ":")
		if (CgroupV2() && controllers == "") || slices.Contains(strings.Split(controllers, ","), "memory") {
			return path.Clean("/" + cgroup)
		}
	}
	return "/"
}

// memoryFiles names what one version of the memory controller calls things.
type memoryFiles struct {
	limits []string
	used   string
	cached []string // keys of memory.stat
	// kernel is where memory.stat does not say how much of the kernel's memory is cache. Half is taken to be.
	kernel string
}

var (
	memoryV1 = memoryFiles{[]string{"memory.limit_in_bytes"}, "memory.usage_in_bytes", []string{"total_active_file", "total_inactive_file"}, "memory.kmem.usage_in_bytes"}
	// Above memory.high nothing is killed, but every process in the cgroup is slowed to a crawl.
	memoryV2 = memoryFiles{[]string{"memory.max", "memory.high"}, "memory.current", []string{"active_file", "inactive_file", "slab_reclaimable"}, ""}
)

// left returns what one cgroup has left. A limit above the machine's total is none.
func (m memoryFiles) left(dir string, total int64) int64 {
	limit := total
	for _, name := range m.limits {
		if bytes, ok := number(read(dir + "/" + name)); ok {
			limit = min(limit, bytes)
		}
	}
	if limit == total {
		return math.MaxInt64
	}
	used, _ := number(read(dir + "/" + m.used))
	stat := read(dir + "/memory.stat")
	for _, key := range m.cached {
		bytes, _ := value(stat, key)
		used -= bytes
	}
	if m.kernel != "" {
		bytes, _ := number(read(dir + "/" + m.kernel))
		used -= bytes / 2
	}
	return limit - max(0, used)
}
