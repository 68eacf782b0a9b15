package bench

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/node"
)

// A cost is what the machine spent on a wave.
type cost struct {
	plugins, ovs time.Duration // of CPU
	memory       int64         // bytes at the peak
}

// meter starts counting, until stop is called.
//
// Memory is the rise in the machine's anonymous pages, page tables and kernel
// stacks, less the benchmark's own. That counts every waiting process, and is
// cheap enough to read 100 times a second; walking the processes is not.
func meter(n *node.Node) (stop func() cost) {
	used := func() int64 {
		return meminfo("AnonPages", "PageTables", "KernelStack") - kilobytes("/proc/self/status", "RssAnon")
	}
	plugins, ovs, base := childrenCPU(), ovsCPU(n), used()
	done, peak := make(chan struct{}), make(chan int64)
	go func() {
		highest := base
		for tick := time.Tick(10 * time.Millisecond); ; {
			select {
			case <-tick:
				highest = max(highest, used())
			case <-done:
				peak <- highest - base
				return
			}
		}
	}()
	return func() cost {
		close(done)
		return cost{plugins: childrenCPU() - plugins, ovs: ovsCPU(n) - ovs, memory: <-peak}
	}
}

func childrenCPU() time.Duration {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_CHILDREN, &usage) // fails only for another first argument
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

const tick = 10 * time.Millisecond // the unit of CPU time in /proc

func ovsCPU(n *node.Node) (total time.Duration) {
	for _, daemon := range []node.Daemon{node.OVSDBServer, node.VSwitchd} {
		if pid, err := n.PID(daemon); err == nil {
			const user, system = 13, 14
			total += time.Duration(sumFields(n.Path(fmt.Sprintf("/proc/%d/stat", pid)), user, system)) * tick
		}
	}
	return total
}

// awaitQuiet lets the kernel finish with the last wave, or the last node, for a few seconds at most.
func awaitQuiet(ctx context.Context) {
	const window, user, nice, system, irq, softirq = 100 * time.Millisecond, 1, 2, 3, 6, 7
	busy := func() int64 { return sumFields("/proc/stat", user, nice, system, irq, softirq) }
	for giveUp := time.Now().Add(3 * time.Second); ctx.Err() == nil && time.Now().Before(giveUp); {
		before := busy()
		time.Sleep(window)
		if time.Duration(busy()-before)*tick <= window*time.Duration(runtime.NumCPU())/5 {
			return
		}
	}
}

func sumFields(path string, indexes ...int) (sum int64) {
	data, _ := os.ReadFile(path)
	fields := strings.Fields(string(data))
	for _, i := range indexes {
		if i < len(fields) {
			n, _ := strconv.ParseInt(fields[i], 10, 64)
			sum += n
		}
	}
	return sum
}

func meminfo(keys ...string) int64 { return kilobytes("/proc/meminfo", keys...) }

// kilobytes adds up lines such as "AnonPages: 12 kB", in bytes.
func kilobytes(path string, keys ...string) (sum int64) {
	for _, value := range values(path, keys...) {
		n, _ := strconv.ParseInt(strings.TrimSuffix(value, " kB"), 10, 64)
		sum += n << 10
	}
	return sum
}

func values(path string, keys ...string) (found []string) {
	data, _ := os.ReadFile(path)
	for line := range strings.Lines(string(data)) {
		if key, value, _ := strings.Cut(line, ":"); slices.Contains(keys, strings.TrimSpace(key)) {
			found = append(found, strings.TrimSpace(value))
		}
	}
	return found
}

// A Machine is where a result was measured.
type Machine struct {
	CPUs   int    `json:"cpus"`
	Model  string `json:"model,omitempty"`
	Kernel string `json:"kernel"`
	OVS    string `json:"ovs,omitempty"`
}

func describeMachine(ctx context.Context) Machine {
	var name unix.Utsname
	_ = unix.Uname(&name) // cannot fail
	m := Machine{CPUs: runtime.NumCPU(), Kernel: unix.ByteSliceToString(name.Release[:])}
	if models := values("/proc/cpuinfo", "model name"); len(models) > 0 {
		m.Model = models[0]
	}
	if path, err := node.LookPath("ovs-vsctl"); err == nil {
		out, _ := exec.CommandContext(ctx, path, "--version").Output()
		line, _, _ := strings.Cut(string(out), "\n")
		m.OVS = line[strings.LastIndex(line, " ")+1:]
	}
	return m
}
