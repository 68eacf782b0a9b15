package socket

import (
	"context"
	"os"

	"golang.org/x/sys/unix"
)

// BoundPath returns a socket's path as its listener spelled it, which differs
// from ours across a symbolic link or a container's mounts.
func BoundPath(ctx context.Context, path string) (string, error) {
	conn, err := Dial(ctx, path)
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	peer, err := unix.Getpeername(int(conn.Fd()))
	if address, ok := peer.(*unix.SockaddrUnix); ok {
		return address.Name, nil
	}
	return path, os.NewSyscallError("getpeername", err)
}

// PeerPID returns the ID of the listening process, or 0 if that is in a pid
// namespace which this process cannot see into.
func (c *Conn) PeerPID() (pid int) {
	if raw, err := c.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				pid = int(peer.Pid)
			}
		})
	}
	return pid
}
