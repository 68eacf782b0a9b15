package usage

import (
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"
)

// tick is the unit of times in /proc/stat on every supported architecture.
const tick = 10 * time.Millisecond

// CPUs counts the machine's CPUs, even those that this process may not run on.
var CPUs = sync.OnceValue(func() int { return max(runtime.NumCPU(), strings.Count(read("/proc/stat"), "\ncpu")) })

// IdleCPU returns the time that all CPUs together have had nothing to run since
// boot, in steps of 10 ms.
func IdleCPU() (time.Duration, bool) {
	line, _, _ := strings.Cut(read("/proc/stat"), "\n")
	return idleOf(line)
}

// idleOf reads one of the CPUs' lines in /proc/stat.
func idleOf(line string) (time.Duration, bool) {
	const idleField, iowaitField = 4, 5
	fields := strings.Fields(line)
	if len(fields) <= iowaitField {
		return 0, false
	}
	idle, ok := number(fields[idleField])
	iowait, _ := number(fields[iowaitField])
	return time.Duration(idle+iowait) * tick, ok
}

// Runnable counts the machine's threads that are on a CPU or waiting for one at
// this instant, the caller's included.
func Runnable() (int, bool) {
	fields := strings.Fields(read("/proc/loadavg")) // such as "0.20 0.18 0.12 1/80 11206"
	if len(fields) < 4 {
		return 0, false
	}
	runnable, _, _ := strings.Cut(fields[3], "/")
	n, ok := number(runnable)
	return int(n), ok
}

// CPUPressure returns the percentage of the last ten seconds in which some thread waited for
// a CPU. Many kernels are booted without that figure, and then it is zero.
func CPUPressure() float64 {
	_, rest, _ := strings.Cut(read("/proc/pressure/cpu"), "some avg10=")
	word, _, _ := strings.Cut(rest, " ")
	percent, _ := strconv.ParseFloat(word, 64)
	return percent
}
