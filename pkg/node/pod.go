package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const netnsDir = "/run/netns"

// A Pod is a network namespace within a node, with nothing in it but loopback
// until a plugin adds it to a network. It is safe for concurrent use.
type Pod struct {
	node *Node
	path string
}

// NewPod makes a namespace, which "ip netns" in the node knows by that name.
func (n *Node) NewPod(name string) (*Pod, error) {
	if name != filepath.Base(name) {
		return nil, fmt.Errorf("the pod name %q is not a file name", name)
	}
	p := &Pod{node: n, path: filepath.Join(netnsDir, name)}
	err := n.Do(func() error {
		if err := os.MkdirAll(netnsDir, 0o755); err != nil {
			return err
		}
		if err := unix.Mknod(p.path, unix.S_IFREG|0o600, 0); err != nil {
			return err
		}
		if err := errors.Join(unix.Unshare(unix.CLONE_NEWNET), unix.Fchdir(int(n.proc.Fd()))); err != nil {
			return err
		}
		return errors.Join(mount("thread-self/ns/net", p.path, "", unix.MS_BIND), loopbackUp())
	})
	if err != nil {
		return nil, fmt.Errorf("making the namespace of pod %s: %w", name, err)
	}
	return p, nil
}

// NetNS returns the namespace's path within the node, as CNI_NETNS wants it.
func (p *Pod) NetNS() string { return p.path }

// Do is [Node.Do] in the pod's network namespace.
func (p *Pod) Do(f func() error) error {
	return p.node.Do(func() error {
		ns, err := os.Open(p.path)
		if err != nil {
			return err
		}
		err = unix.Setns(int(ns.Fd()), unix.CLONE_NEWNET)
		_ = ns.Close()
		if err != nil {
			return fmt.Errorf("entering %s: %w", p.path, err)
		}
		return f()
	})
}

// Run is [Node.Run] in the pod's network namespace.
func (p *Pod) Run(ctx context.Context, program string, args ...string) (string, error) {
	return run(ctx, p.Do, program, args)
}

// Remove unmounts the namespace. The kernel frees it, and its interfaces,
// soon after its last socket is closed.
func (p *Pod) Remove() error {
	return p.node.Do(func() error { return errors.Join(unix.Unmount(p.path, unix.MNT_DETACH), os.Remove(p.path)) })
}
