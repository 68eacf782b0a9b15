package socket

import (
	"golang.org/x/sys/unix"
)

// BoundPath returns the socket's path as its listener spelled it, which differs
// from ours across a symbolic link or a container's mounts. It is "" if the listener has gone.
func (c *Conn) BoundPath() (path string) {
	if raw, err := c.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			peer, _ := unix.Getpeername(int(fd))
			if address, ok := peer.(*unix.SockaddrUnix); ok {
				path = address.Name
			}
		})
	}
	return path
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
