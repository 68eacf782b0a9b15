package ctl_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A step is a system call that changes files, or waits for a change to reach the disk.
var steps = []uint64{unix.SYS_MKDIRAT, unix.SYS_WRITE, unix.SYS_FCHMOD, unix.SYS_FSYNC, unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2, unix.SYS_UNLINKAT}

// killAt traces cmd and kills it just before its nth step. It reports false if
// there were fewer. It must run on a locked thread, which becomes the tracer.
func killAt(cmd *exec.Cmd, n int) (killed bool, err error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Ptrace: true}
	if err := cmd.Start(); err != nil {
		return false, err
	}
	defer func() { _ = cmd.Wait() }() // only to free it: the process is waited for below
	pid := cmd.Process.Pid
	for {
		var status unix.WaitStatus
		thread, err := unix.Wait4(-1, &status, unix.WALL|unix.WNOTHREAD, nil)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return false, err
		case !status.Stopped() && thread != pid:
			continue
		case status.Signaled() || status.ExitStatus() == 0:
			return status.Signaled(), nil
		case status.Exited():
			return false, fmt.Errorf("%q ended with status %d", cmd.Args, status.ExitStatus())
		}
		// A thread may be gone by now, so these requests may fail.
		signal := 0
		switch status.StopSignal() {
		case unix.SIGTRAP, unix.SIGSTOP:
			_ = unix.PtraceSetOptions(thread, unix.PTRACE_O_TRACECLONE|unix.PTRACE_O_TRACESYSGOOD|unix.PTRACE_O_EXITKILL)
		case unix.SIGTRAP | 0x80:
			if entersStep(thread) {
				if n--; n == 0 {
					_ = cmd.Process.Kill()
				}
			}
		default:
			signal = int(status.StopSignal())
		}
		_ = unix.PtraceSyscall(thread, signal)
	}
}

func entersStep(thread int) bool {
	var info struct { // the start of the kernel's ptrace_syscall_info
		op            uint8
		_             [23]byte
		syscallNumber uint64
	}
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO, uintptr(thread), unsafe.Sizeof(info), uintptr(unsafe.Pointer(&info)), 0, 0)
	return errno == 0 && info.op == unix.PTRACE_SYSCALL_INFO_ENTRY && slices.Contains(steps, info.syscallNumber)
}

func TestKilledAtEveryStep(t *testing.T) {
	for _, tc := range []struct {
		name       string
		prepare    func(*host)
		args       []string
		leastSteps int
	}{
		{"install", func(*host) {}, []string{"install"}, 12},
		{"upgrade with a new name", func(h *host) {
			h.ctl(0, "install")
			for _, name := range []string{"sluice", "sluice-ovs"} { // another build, which still runs
				f, err := os.OpenFile(h.bin(name), os.O_WRONLY|os.O_APPEND, 0)
				h.must(err)
				_, err = f.WriteString("older")
				h.must(errors.Join(err, f.Close()))
			}
			h.must(os.Rename(h.conf(ourConfig), h.conf("01-sluice.conflist")))
		}, []string{"install", "--workers", "3"}, 14},
		{"purge", func(h *host) { h.ctl(0, "install") }, []string{"uninstall", "--purge"}, 6},
	} {
		t.Run(tc.name, func(t *testing.T) {
			h := bridgeHost(t)
			pristine := h.snapshot(h.confDir, h.binDir)
			for n, killed := 1, true; killed; n++ {
				tc.prepare(h)
				h.must(h.Do(func() (err error) {
					killed, err = killAt(h.command(tc.args...), n)
					return err
				}))
				if !killed && n <= tc.leastSteps {
					t.Fatalf("it took only %d steps, so the tracer missed some", n-1)
				}
				h.delAsCRIO(h.startPod(fmt.Sprint("after-step-", n)))

				h.ctl(0, tc.args...)
				if tc.args[0] == "install" {
					h.status(0)
					equal(t, "the files that a second run leaves", len(pristine)+3, len(h.snapshot(h.confDir, h.binDir)))
					h.ctl(0, "uninstall", "--purge")
				}
				equal(t, "the files at the end", pristine, h.snapshot(h.confDir, h.binDir))
			}
		})
	}
}
