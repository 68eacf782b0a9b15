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
