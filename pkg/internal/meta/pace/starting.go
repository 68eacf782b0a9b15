package pace

import (
	"time"

	"golang.org/x/sys/unix"
)

// The limits on how long a pod counts as starting. They bound what a pod that never
// starts, or never calms down, costs the others.
const (
	// sandboxLimit applies to the ADD, and again to the wait for the sandbox after it.
	sandboxLimit = 2 * time.Second
	// BriefCPU is in CPU time, so pods that need more than this are still spaced out: the
	// more of them share the CPU, the longer each takes to reach it.
	BriefCPU = 1500 * time.Millisecond
	// BriefTime is how long after its ADD a pod's cgroup is read at all.
	BriefTime = 10 * time.Second
)

// window is the time over which a pod's use of the CPU is measured.
const window = 100 * time.Millisecond

// launchCPU is more than it takes to launch a sandbox and a container. Below it a pod is not
// taken for busy, or every pod would count until it had been seen quiet for a whole window.
const launchCPU = 100 * time.Millisecond

// BusyShare returns the share of a CPU from which a pod is busy: a quarter of what one thread
// can get. With a fixed share, pods would seem quiet just when there are too many of them.
func BusyShare(cpus, runnable int) float64 { return float64(cpus) / float64(max(cpus, runnable)) / 4 }

// An Instant is a time since boot, which all processes agree on and nobody can set.
type Instant time.Duration

// Now returns the present Instant.
func Now() Instant {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // fails only for an unknown clock
	return Instant(now.Nano())
}

// A start is what an ADD writes about its pod.
type start struct {
	Pod
	since     Instant       // the pod's admission, and later its ADD's return
	added     bool          // the ADD has succeeded
	cpuBefore time.Duration // what an earlier sandbox used in the same cgroup
}

// A sample is the latest reading of a pod's cgroup.
type sample struct {
	at   Instant
	cpu  time.Duration
	busy bool
}

// expired is also true of a start from the future, which an earlier boot left.
func (s start) expired(now Instant) bool {
	return now < s.since || time.Duration(now-s.since) >= BriefTime
}

// observe reports whether the pod is starting, and returns the sample to keep for next
// time. A pod that is quiet counts again if it gets busy, since its containers start some
// time after its sandbox.
func (s start) observe(last sample, now Instant, busyShare float64, readCPU func(cgroup string) (time.Duration, bool)) (bool, sample) {
	if s.expired(now) {
		return false, last
	}
	young := time.Duration(now-s.since) < sandboxLimit
	if !s.added {
		return young, last
	}
	if last.at < s.since || last.at > now { // it is of the entry's previous pod
		last = sample{at: s.since, cpu: s.cpuBefore}
	}
	elapsed := time.Duration(now - last.at)
	if last.cpu > s.cpuBefore && elapsed < window {
		return last.busy, last
	}
	cpu, ok := readCPU(s.Cgroup)
	if !ok {
		return false, last
	}
	used := cpu - s.cpuBefore
	if used == 0 { // its sandbox has not run yet
		return young, sample{at: now, cpu: cpu}
	}
	busy := used >= launchCPU && used < BriefCPU && float64(cpu-last.cpu) >= busyShare*float64(elapsed)
	return busy, sample{at: now, cpu: cpu, busy: busy}
}
