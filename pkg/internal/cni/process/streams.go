package process

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const maxStderrBytes = 64 << 10

// streams is the three pipes to a child, indexed like its descriptors. A
// closed end is -1, which poll passes over.
type streams struct {
	own, child            [3]int
	stdin, stdout, stderr []byte
}

func newStreams(stdin []byte) (*streams, error) {
	s := &streams{own: [3]int{-1, -1, -1}, child: [3]int{-1, -1, -1}, stdin: stdin}
	for i := range s.own {
		var pipe [2]int
		err := unix.Pipe2(pipe[:], unix.O_CLOEXEC)
		if err == nil {
			s.own[i], s.child[i] = pipe[0], pipe[1]
			if i == 0 {
				s.own[i], s.child[i] = pipe[1], pipe[0]
			}
			_, err = unix.FcntlInt(uintptr(s.own[i]), unix.F_SETFL, unix.O_NONBLOCK)
		}
		if err != nil {
			s.close()
			return nil, fmt.Errorf("making a pipe: %w", err)
		}
	}
	return s, nil
}

func (s *streams) closeChildEnds() {
	for i := range s.child {
		closeFD(&s.child[i])
	}
}

func (s *streams) close() {
	s.closeChildEnds()
	for i := range s.own {
		closeFD(&s.own[i])
	}
}

// lateOutput is how long an answer may take to arrive after the plugin's exit.
const lateOutput = 2 * time.Second

// pump moves data until the process has exited and its answer is in. A script's
// answer may come late, by way of a child such as tee; but a child left in the
// background may keep the pipes for good, so their closing is not waited for long.
func (s *streams) pump(ctx context.Context, pid, pidfd int) (syscall.WaitStatus, error) {
	const tickMs = 100 // how often ctx is looked at
	var status syscall.WaitStatus
	var exited time.Time
	for {
		if exited.IsZero() {
			reaped, err := syscall.Wait4(pid, &status, syscall.WNOHANG, nil)
			if err != nil && !errors.Is(err, unix.EINTR) {
				return 0, fmt.Errorf("waiting for the process: %w", err)
			}
			if reaped == pid {
				exited, pidfd = time.Now(), -1
			}
		}
		s.feed()
		s.stdout = drain(&s.own[1], s.stdout)
		s.stderr = drain(&s.own[2], s.stderr)
		s.stderr = s.stderr[max(0, len(s.stderr)-maxStderrBytes):]
		switch {
		case len(s.stdout) > MaxOutputBytes:
			return status, ErrTooMuchOutput
		case exited.IsZero():
			if ctx.Err() != nil {
				return 0, ctx.Err()
			}
		case s.own[1] < 0 || status.Signaled() || json.Valid(s.stdout) || time.Since(exited) > lateOutput || ctx.Err() != nil:
			return status, nil
		}
		_, _ = unix.Poll([]unix.PollFd{
			{Fd: int32(s.own[0]), Events: unix.POLLOUT},
			{Fd: int32(s.own[1]), Events: unix.POLLIN},
			{Fd: int32(s.own[2]), Events: unix.POLLIN},
			{Fd: int32(pidfd), Events: unix.POLLIN},
		}, tickMs)
	}
}

func (s *streams) feed() {
	if s.own[0] < 0 {
		return
	}
	n, err := unix.Write(s.own[0], s.stdin)
	s.stdin = s.stdin[max(n, 0):]
	if len(s.stdin) == 0 || (err != nil && !transient(err)) {
		closeFD(&s.own[0])
	}
}

// drain appends what is in the pipe now, but no more than enough to prove that
// it is too much.
func drain(fd *int, data []byte) []byte {
	var chunk [4096]byte
	for *fd >= 0 && len(data) <= MaxOutputBytes {
		n, err := unix.Read(*fd, chunk[:])
		if transient(err) {
			break
		}
		if n <= 0 {
			closeFD(fd)
			break
		}
		data = append(data, chunk[:n]...)
	}
	return data
}

func transient(err error) bool { return errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) }
