package usage

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
)

// An Allowance is the part of the machine's CPUs that a pod may use.
type Allowance struct {
	cpus  []int // nil for all
	quota quota // the tightest above the pod
}

// A quota is a cgroup's limit on CPU time. The zero quota is none.
type quota struct {
	cgroup string
	cpus   float64
	period time.Duration
}

// AllowanceOf returns what a pod's cpuset leaves, and the quotas of the cgroups above it, such as
// that of a node which is itself a container. cpuList, like "2-7", is the cpuset of the pod's
// containers if they have one of their own.
func AllowanceOf(podCgroup, cpuList string) Allowance {
	var a Allowance
	cpusetFile := "/cpuset.effective_cpus"
	if CgroupV2() {
		cpusetFile = "/cpuset.cpus.effective"
	}
	for cgroup := path.Clean("/" + podCgroup); ; cgroup = path.Dir(cgroup) {
		if cpuList == "" {
			cpuList = strings.TrimSpace(read(CgroupDir("cpuset", cgroup) + cpusetFile))
		}
		if cgroup == "/" {
			break
		}
		if q := quotaOf(path.Dir(cgroup)); q.cpus > 0 && (a.quota.cpus == 0 || q.cpus < a.quota.cpus) {
			a.quota = q
		}
	}
	if cpus := parseCPUList(cpuList); len(cpus) < CPUs() {
		a.cpus = cpus
	}
	return a
}

// CPULimit returns a cgroup's own quota in CPUs, or 0 if it has none.
func CPULimit(cgroup string) float64 { return quotaOf(cgroup).cpus }

func quotaOf(cgroup string) quota {
	dir := CgroupDir("cpu", cgroup)
	var limitText, periodText string
	if CgroupV2() {
		limitText, periodText, _ = strings.Cut(read(dir+"/cpu.max"), " ")
	} else if limitText = read(dir + "/cpu.cfs_quota_us"); !strings.HasPrefix(limitText, "-") {
		periodText = read(dir + "/cpu.cfs_period_us")
	}
	limit, _ := number(limitText) // or "max", or -1
	period, _ := number(periodText)
	if limit <= 0 || period <= 0 {
		return quota{}
	}
	return quota{cgroup, float64(limit) / float64(period), time.Duration(period) * time.Microsecond}
}

// parseCPUList returns those of the machine's CPUs that a list such as "0-3,8" names.
func parseCPUList(list string) (cpus []int) {
	const highestCPU = 8191
	for part := range strings.SplitSeq(list, ",") {
		from, to, _ := strings.Cut(part, "-")
		first, err := strconv.Atoi(from)
		last, _ := strconv.Atoi(cmp.Or(to, from))
		for cpu := first; err == nil && cpu <= min(last, highestCPU); cpu++ {
			cpus = append(cpus, cpu)
		}
	}
	return cpus
}

// CPUs returns how many the pod may keep busy.
func (a Allowance) CPUs() float64 {
	cpus := float64(cmp.Or(len(a.cpus), CPUs()))
	return min(cpus, cmp.Or(a.quota.cpus, cpus))
}

func (a Allowance) idle() (sum time.Duration, ok bool) {
	if a.cpus == nil {
		return IdleCPU()
	}
	for line := range strings.Lines(read("/proc/stat")) {
		name, _, _ := strings.Cut(line, " ")
		if cpu, err := strconv.Atoi(strings.TrimPrefix(name, "cpu")); err == nil && slices.Contains(a.cpus, cpu) {
			idle, _ := idleOf(line)
			sum, ok = sum+idle, true
		}
	}
	return sum, ok
}

// A Meter measures the CPU time of an [Allowance] that goes unused. It is not safe for concurrent use.
type Meter struct {
	allowance  Allowance
	start      time.Time
	idle, used time.Duration // at the start
	spare      time.Duration // that has been reported
}

// NewMeter reports false if the kernel does not say how idle the CPUs are.
func NewMeter(a Allowance) (*Meter, bool) {
	m := &Meter{allowance: a, start: time.Now()}
	if a.quota.cpus > 0 {
		m.used, _ = CgroupCPU(a.quota.cgroup)
	}
	var ok bool
	m.idle, ok = a.idle()
	return m, ok
}

// Spare returns the CPU time that has gone unused since the last call.
func (m *Meter) Spare() time.Duration {
	idle, _ := m.allowance.idle()
	total := idle - m.idle
	if q := m.allowance.quota; q.cpus > 0 {
		// A cgroup may use all of a period's quota at its beginning, and then looks idle for the rest.
		used, _ := CgroupCPU(q.cgroup)
		total = min(total, time.Duration(q.cpus*float64(time.Since(m.start)-q.period))-(used-m.used))
	}
	more := max(0, total-m.spare)
	m.spare += more
	return more
}
