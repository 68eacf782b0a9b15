package ovs_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"unsafe"

	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"
	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/test/internal/rig"
)

// A stepper is one call of sluice-ovs under ptrace, which a test can hold, or
// kill, before each system call by which it could change anything.
type stepper struct {
	pod    *rig.Pod
	output string
	proc   *os.File // the machine's, in which the process can be found

	held    chan struct{} // closed when the process has ended
	proceed chan bool     // false to kill it
	running bool

	// These may be read while the process is held, or once it has ended.
	steps, children int
	onSocket        bool // the next step talks to the kernel or the switch
	status          unix.WaitStatus
	err             error
}

// begin starts a call with the config of an unwrapped site.
func (s *site) begin(command string, p *rig.Pod) *stepper {
	s.t.Helper()
	dir := s.t.TempDir()
	c := &stepper{pod: p, output: filepath.Join(dir, "stdout"), held: make(chan struct{}), proceed: make(chan bool)}
	config := `{"cniVersion": "1.1.0", "name": "pods", ` + string(s.List.Plugins[0].Bytes[1:])
	must(s.t, os.WriteFile(filepath.Join(dir, "stdin"), []byte(config), 0o600))
	var err error
	c.proc, err = os.Open("/proc")
	must(s.t, err)
	var args []string
	for _, arg := range p.Runtime.Args {
		args = append(args, arg[0]+"="+arg[1])
	}
	env := []string{
		"CNI_COMMAND=" + command, "CNI_CONTAINERID=" + p.Runtime.ContainerID, "CNI_NETNS=" + p.Runtime.NetNS,
		"CNI_IFNAME=eth0", "CNI_PATH=" + rig.ToolDir(), "CNI_ARGS=" + strings.Join(args, ";"),
	}
	go func() {
		defer close(c.held)
		defer func() { _ = c.proc.Close() }()
		c.err = s.Do(func() error { return c.run(dir, env) })
	}()
	_, c.running = <-c.held
	s.t.Cleanup(c.kill)
	return c
}

// advance lets the call take that many more steps, and reports false if it ended first.
func (c *stepper) advance(steps int) bool {
	for ; steps > 0 && c.running; steps-- {
		c.release(true)
	}
	return c.running
}

func (c *stepper) release(alive bool) {
	c.proceed <- alive
	_, c.running = <-c.held
}

func (c *stepper) kill() {
	if c.running {
		c.release(false)
	}
}

// finish lets the call run to its end. After an ADD the pod has its result.
func (c *stepper) finish() error {
	c.advance(math.MaxInt)
	output, err := os.ReadFile(c.output)
	switch err = errors.Join(c.err, err); {
	case err != nil:
		return err
	case c.status != 0:
		failure := &types.Error{Msg: fmt.Sprint("wait status ", c.status)}
		_ = json.Unmarshal(output, failure)
		return failure
	case len(output) > 0:
		c.pod.Result = new(current.Result)
		return json.Unmarshal(output, c.pod.Result)
	}
	return nil
}

func (c *stepper) run(dir string, env []string) error {
	stdin, err := os.Open(filepath.Join(dir, "stdin"))
	if err != nil {
		return err
	}
	defer func() { _ = stdin.Close() }()
	stdout, err := os.Create(c.output)
	if err != nil {
		return err
	}
	defer func() { _ = stdout.Close() }()
	pid, err := syscall.ForkExec(filepath.Join(rig.BinDir(), "sluice-ovs"), []string{"sluice-ovs"},
		&syscall.ProcAttr{Env: env, Files: []uintptr{stdin.Fd(), stdout.Fd(), stdout.Fd()}, Sys: &syscall.SysProcAttr{Ptrace: true}})
	if err != nil {
		return err
	}
	if _, err := unix.Wait4(pid, nil, unix.WALL, nil); err != nil {
		return err
	}
	if err := errors.Join(unix.PtraceSetOptions(pid, unix.PTRACE_O_TRACESYSGOOD|unix.PTRACE_O_TRACECLONE|unix.PTRACE_O_EXITKILL), unix.PtraceSyscall(pid, 0)); err != nil {
		return err
	}
	return c.follow(pid)
}

func (c *stepper) follow(pid int) error {
	for killed := false; ; {
		thread, err := unix.Wait4(-1, &c.status, unix.WALL|unix.WNOTHREAD, nil)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil, thread == pid && !c.status.Stopped():
			return err
		case !c.status.Stopped():
			continue
		}
		signal := c.status.StopSignal()
		if signal == unix.SIGTRAP|0x80 && !killed && c.isStep(thread) {
			c.steps++
			c.held <- struct{}{}
			if killed = !<-c.proceed; killed {
				_ = unix.Kill(pid, unix.SIGKILL)
			}
		}
		if signal&^0x80 == unix.SIGTRAP || signal == unix.SIGSTOP { // these are ptrace's own
			signal = 0
		}
		_ = unix.PtraceSyscall(thread, int(signal)) // fails for a thread that is ending
	}
}

type systemCall struct {
	op     uint8
	_      [23]byte
	number uint64
	args   [6]uint64
}

// enteredCall returns the system call that a stopped thread is about to make, if any.
func enteredCall(thread int) (call systemCall, ok bool) {
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO, uintptr(thread), unsafe.Sizeof(call), uintptr(unsafe.Pointer(&call)), 0, 0)
	return call, errno == 0 && call.op == unix.PTRACE_SYSCALL_INFO_ENTRY
}

// isStep also counts the processes that the call starts.
func (c *stepper) isStep(thread int) bool {
	info, ok := enteredCall(thread)
	if !ok {
		return false
	}
	var target string
	if info.number == unix.SYS_WRITE || info.number == unix.SYS_SENDTO || info.number == unix.SYS_SENDMSG {
		name := make([]byte, 64)
		n, _ := unix.Readlinkat(int(c.proc.Fd()), fmt.Sprintf("%d/fd/%d", thread, info.args[0]), name)
		target = string(name[:max(n, 0)])
	}
	c.onSocket = strings.HasPrefix(target, "socket:")
	switch info.number {
	case unix.SYS_CLONE, unix.SYS_CLONE3:
		if info.number == unix.SYS_CLONE3 || info.args[0]&unix.CLONE_THREAD == 0 {
			c.children++
		}
	case unix.SYS_WRITE:
		// The switch would drop a connection that is held before its greeting, on a slow machine.
		const helloSize = 8
		if c.onSocket && isPing(thread, info.args[1], info.args[2]) {
			return false
		}
		return !strings.Contains(target, "eventfd") && (!c.onSocket || info.args[2] != helloSize) // an eventfd is the Go runtime's own
	case unix.SYS_FCNTL:
		return info.args[1] == unix.F_OFD_SETLK
	case unix.SYS_PWRITE64, unix.SYS_SENDTO, unix.SYS_SENDMSG, unix.SYS_IOCTL, unix.SYS_UNLINKAT, unix.SYS_RENAMEAT, unix.SYS_FTRUNCATE:
		return true
	}
	return false
}

// isPing knows the writes of the watchdog, which come whenever a call has taken two seconds, and which it does not wait for.
func isPing(thread int, address, size uint64) bool {
	data := make([]byte, min(size, 64))
	_, _ = unix.PtracePeekData(thread, uintptr(address), data)
	return strings.Contains(string(data), `"method":"echo"`) || strings.Contains(string(data), `"method":"version"`)
}

// tableLocked reports whether some call holds the one lock that is the whole node's.
func (s *site) tableLocked() bool {
	s.t.Helper()
	f, err := os.Open(s.Path(stateDir + "/locks.v1"))
	must(s.t, err)
	lock := unix.Flock_t{Type: unix.F_WRLCK, Len: 1}
	must(s.t, errors.Join(unix.FcntlFlock(f.Fd(), unix.F_OFD_GETLK, &lock), f.Close()))
	return lock.Type != unix.F_UNLCK
}

// atEveryStep calls round with 0, 1, 2 and so on, until it reports that the call
// ended before taking that many steps.
func (s *site) atEveryStep(round func(step int) (reached bool)) {
	s.t.Helper()
	step := 0
	defer func() { s.t.Logf("the last step tried was %d", step) }()
	for round(step) && !s.t.Failed() {
		step++
	}
	if step < 10 && !s.t.Failed() {
		s.t.Fatal("too few steps were seen for the test to mean anything")
	}
}
