package bench

import (
	"context"
	"fmt"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"github.com/prometheus/procfs"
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
	plugins, ovs, base := childrenCPU(), ovsCPU(n), memoryUsed()
	done, peak := make(chan struct{}), make(chan int64)
	go func() {
		highest := base
		for tick := time.Tick(10 * time.Millisecond); ; {
			select {
			case <-tick:
				highest = max(highest, memoryUsed())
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

func ovsCPU(n *node.Node) (total time.Duration) {
	proc, err := procfs.NewFS(n.Path("/proc"))
	if err != nil {
		return 0
	}
	for _, daemon := range []node.Daemon{node.OVSDBServer, node.VSwitchd} {
		pid, err := n.PID(daemon)
		if err != nil {
			continue // the arm has no switch
		}
		if process, err := proc.Proc(pid); err == nil {
			stat, _ := process.Stat()
			total += seconds(stat.CPUTime())
		}
	}
	return total
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

// machineProc is the machine's /proc. Without one, whatever is read from it counts as zero.
var machineProc, _ = procfs.NewDefaultFS()

func memoryUsed() (bytes int64) {
	info, _ := machineProc.Meminfo()
	for _, part := range []*uint64{info.AnonPagesBytes, info.PageTablesBytes, info.KernelStackBytes} {
		if part != nil {
			bytes += int64(*part)
		}
	}
	if self, err := machineProc.Self(); err == nil {
		status, _ := self.NewStatus()
		bytes -= int64(status.RssAnon)
	}
	return bytes
}

// awaitIdle lets the kernel finish with the last wave, or the last node, for a few
// seconds at most. It reports whether the machine has then become idle.
func awaitIdle(ctx context.Context) bool {
	const window = 100 * time.Millisecond
	busy := func() time.Duration {
		stat, _ := machineProc.Stat()
		cpu := stat.CPUTotal
		return seconds(cpu.User + cpu.Nice + cpu.System + cpu.IRQ + cpu.SoftIRQ + cpu.Steal)
	}
	for giveUp := time.Now().Add(3 * time.Second); ctx.Err() == nil && time.Now().Before(giveUp); {
		before := busy()
		time.Sleep(window)
		if busy()-before <= window*time.Duration(runtime.NumCPU())/5 {
			return true
		}
	}
	return false
}

// busyWarnings takes the number of measurements that began on a busy machine, and that of all.
func busyWarnings(busy, all int) []string {
	if busy == 0 {
		return []string{}
	}
	return []string{fmt.Sprintf("The machine is too busy to measure on: other work took over a fifth of its CPU before %d of %d measurements. Stop that work, and run again.", busy, all)}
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
	if cpus, _ := machineProc.CPUInfo(); len(cpus) > 0 {
		m.Model = cpus[0].ModelName
	}
	if path, err := node.LookPath("ovs-vsctl"); err == nil {
		out, _ := exec.CommandContext(ctx, path, "--version").Output()
		line, _, _ := strings.Cut(string(out), "\n")
		m.OVS = line[strings.LastIndex(line, " ")+1:]
	}
	return m
}
