// Package socket connects to Open vSwitch's Unix sockets.
package socket

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Dial connects to a Unix stream socket. Reads and writes fail once ctx ends.
//
// The daemons' listen backlog is 64, and beyond it net.Dial fails at once. A
// blocking connect sleeps in the kernel until there is room.
func Dial(ctx context.Context, path string) (*Conn, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	if err = connect(ctx, fd, path); err == nil {
		err = unix.SetNonblock(fd, true)
	}
	if err != nil {
		_ = unix.Close(fd)
		return nil, &os.PathError{Op: "connect to", Path: path, Err: err}
	}
	f := os.NewFile(uintptr(fd), path)
	return &Conn{File: f, unwatch: context.AfterFunc(ctx, func() { _ = f.SetDeadline(time.Unix(1, 0)) })}, nil
}

func connect(ctx context.Context, fd int, path string) error {
	if err := unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_SNDTIMEO, &unix.Timeval{Usec: 200_000}); err != nil {
		return err
	}
	for ctx.Err() == nil {
		if err := unix.Connect(fd, &unix.SockaddrUnix{Name: path}); !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
			return err
		}
	}
	return ctx.Err()
}

// A Conn is a connection. One goroutine may read while another writes.
type Conn struct {
	*os.File
	unwatch func() bool
}

// Close ends the connection.
func (c *Conn) Close() error {
	c.unwatch()
	return c.File.Close()
}

// IsDown reports whether Dial failed because nothing listens there.
func IsDown(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ECONNREFUSED)
}
