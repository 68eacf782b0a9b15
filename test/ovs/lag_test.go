package ovs_test

import (
	"errors"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// withLaggingSwitch runs f while each turn of ovs-vswitchd's main loop begins late, as on a node
// that is short of CPU. It returns once the switch has done all that f has left for it.
func (s *site) withLaggingSwitch(f func()) {
	s.t.Helper()
	var caughtUp atomic.Bool
	pid, attached, ended := s.switchPID(), make(chan error), make(chan error, 1)
	go func() {
		runtime.LockOSThread() // ptrace takes requests only from the thread that attached
		defer runtime.UnlockOSThread()
		err := errors.Join(unix.PtraceSeize(pid), unix.PtraceInterrupt(pid))
		if attached <- err; err == nil {
			ended <- delayTurns(pid, &caughtUp)
		}
	}()
	must(s.t, <-attached)
	func() {
		defer caughtUp.Store(true)
		f()
	}()
	// The first of these may share a turn with work that leads to more.
	s.sh("ovs-vsctl set Open_vSwitch . external_ids:turn=1; ovs-vsctl remove Open_vSwitch . external_ids turn")
	must(s.t, <-ended)
}

// switchPID returns the process ID of ovs-vswitchd as this test sees it.
func (s *site) switchPID() int {
	s.t.Helper()
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	must(s.t, err)
	defer func() { _ = unix.Close(fd) }()
	must(s.t, unix.Connect(fd, &unix.SockaddrUnix{Name: s.Path("/run/openvswitch/sluice0.mgmt")}))
	peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	must(s.t, err)
	return int(peer.Pid)
}

// delayTurns holds the thread at getrusage, which Open vSwitch calls each time that it wakes.
func delayTurns(thread int, enough *atomic.Bool) error {
	const lag = 150 * time.Millisecond
	for turns := 0; ; {
		var status unix.WaitStatus
		_, err := unix.Wait4(thread, &status, unix.WALL, nil)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return err
		case enough.Load() && turns == 0:
			return errors.Join(errors.New("no turn of the switch was seen, so none was late"), unix.PtraceDetach(thread))
		case enough.Load():
			return unix.PtraceDetach(thread)
		}
		if call, ok := enteredCall(thread); ok && call.number == unix.SYS_GETRUSAGE {
			turns++
			time.Sleep(lag)
		}
		if err := errors.Join(unix.PtraceSetOptions(thread, unix.PTRACE_O_TRACESYSGOOD), unix.PtraceSyscall(thread, 0)); err != nil {
			return err
		}
	}
}
