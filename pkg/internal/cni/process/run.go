// Package process runs a plugin so that it can always be ended whole: in a
// process group of its own, with a time limit and bounded output.
package process

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// MaxOutputBytes is the most that a plugin may print on standard output.
const MaxOutputBytes = 1 << 20

// ErrTooMuchOutput is the error for a plugin that was ended at [MaxOutputBytes].
var ErrTooMuchOutput = fmt.Errorf("printed more than %d MiB", MaxOutputBytes>>20)

// An Output is how a plugin ended and what it printed.
type Output struct {
	Status syscall.WaitStatus
	Stdout []byte
	Stderr []byte // only the end of a long one
}

// A Tracker is told of the running plugin's group, and given the zero Group
// once there is nothing left to end. It stores that where a later process will
// find it, should this one be killed.
type Tracker func(Group)

// Run runs a program until it exits or ctx ends. Unless it exits by itself,
// its whole group is gone when Run returns. track may be nil.
//
// os/exec will not do here. It either waits for every child that inherited the
// pipes, or with WaitDelay can cut a result short on a busy machine.
func Run(ctx context.Context, path string, env []string, stdin []byte, track Tracker) (Output, error) {
	// The kernel sends the death signal when the forking thread ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	limit := endLimit
	if track == nil {
		// Nothing waits its turn behind this plugin, and STATUS has little time to spare.
		track, limit = func(Group) {}, endLimit/10
	}

	s, err := newStreams(stdin)
	if err != nil {
		return Output{}, err
	}
	defer s.close()

	group := newGroup()
	track(group)
	defer track(Group{})
	pid, pidfd, err := start(ctx, path, append(slices.DeleteFunc(slices.Clone(env), isMarker), group.marker()), s.child[:])
	s.closeChildEnds()
	if err != nil {
		return Output{}, err
	}
	defer closeFD(&pidfd)
	group.ID, group.Until = int32(pid), ticks()
	track(group)

	status, err := s.pump(ctx, pid, pidfd)
	if err != nil || status.Signaled() {
		_ = unix.Kill(-pid, unix.SIGKILL) // even where /proc is of no use
		group.end(limit)
	}
	if err != nil {
		_, _ = syscall.Wait4(pid, &status, syscall.WNOHANG, nil)
	}
	return Output{Status: status, Stdout: s.stdout, Stderr: s.stderr}, err
}

// start returns the process and a descriptor that polls readable once it has exited.
func start(ctx context.Context, path string, env []string, stdio []int) (pid, pidfd int, err error) {
	attr := &syscall.ProcAttr{
		Env:   env,
		Files: []uintptr{uintptr(stdio[0]), uintptr(stdio[1]), uintptr(stdio[2])},
		Sys:   &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL, PidFD: &pidfd},
	}
	for giveUp := time.Now().Add(5 * time.Second); ; {
		pid, err = syscall.ForkExec(path, []string{path}, attr)
		switch {
		case err == nil:
			return pid, pidfd, nil
		case errors.Is(err, unix.ETXTBSY) && ctx.Err() == nil && time.Now().Before(giveUp):
			time.Sleep(50 * time.Millisecond) // an installer is still writing the file
		default:
			return 0, -1, fmt.Errorf("starting %s: %w", path, err)
		}
	}
}

func closeFD(fd *int) {
	if *fd >= 0 {
		_ = unix.Close(*fd)
		*fd = -1
	}
}
