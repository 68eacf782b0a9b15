// Package node makes throwaway nodes on which to run CNI plugins.
//
// A node has its own network, mount and pid namespaces and, if asked, its own
// Open vSwitch. It has no link to the machine's network. It sees the machine's
// files read-only, but for the temporary folder and [Options.Shared], and has
// its own empty /run, /var/lib and /var/log. It ends, with all that runs in
// it, when it is closed or when this process dies in any way.
//
// Making one needs root. The node's first process is this program started
// again, which the package's init function takes over.
package node

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Options configure a node. The zero value is a node without Open vSwitch.
type Options struct {
	// OVS starts ovsdb-server and ovs-vswitchd, with no bridge, in /run/openvswitch.
	OVS bool
	// KernelDatapath lets ovs-vswitchd use the kernel's module as well as its
	// userspace datapath.
	KernelDatapath bool
	// Shared lists folders of the machine that the node can see and write.
	Shared []string
}

// A Node is a running throwaway node. It is safe for concurrent use.
type Node struct {
	options    Options
	first      *exec.Cmd
	stdin      io.Closer // the first process exits when this closes
	proc       *os.File  // the machine's /proc, in which our own threads can be found
	namespaces []*os.File
	closing    sync.Once
}

// Start makes a node. ctx bounds only the start.
func Start(ctx context.Context, options Options) (*Node, error) {
	n := &Node{options: options}
	err := n.startFirst()
	if err == nil && options.OVS {
		if err = n.StartDaemon(ctx, OVSDBServer); err == nil {
			err = n.StartDaemon(ctx, VSwitchd)
		}
	}
	if err != nil {
		n.Close()
		return nil, fmt.Errorf("starting a throwaway node: %w", err)
	}
	return n, nil
}

func (n *Node) startFirst() error {
	args := []string{firstName}
	for _, dir := range append([]string{os.TempDir()}, n.options.Shared...) {
		abs, err := filepath.Abs(dir)
		if err != nil {
			return err
		}
		args = append(args, abs)
	}
	first := &exec.Cmd{Path: "/proc/self/exe", Args: args, Env: []string{}, SysProcAttr: &syscall.SysProcAttr{
		Setsid:     true, // Ctrl-C is for this process to act on
		Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC,
	}}
	stdin, err := first.StdinPipe()
	if err != nil {
		return err
	}
	stdout, err := first.StdoutPipe()
	if err != nil {
		return err
	}
	if err := first.Start(); errors.Is(err, unix.EPERM) {
		return fmt.Errorf("making namespaces: %w; run as root, and in a container with --privileged", err)
	} else if err != nil {
		return err
	}
	n.first, n.stdin = first, stdin
	if line, err := bufio.NewReader(stdout).ReadString('\n'); err != nil {
		return fmt.Errorf("its first process ended early: %w", err)
	} else if line != readyLine {
		return fmt.Errorf("its first process failed: %s", strings.TrimSpace(line))
	}

	if n.proc, err = os.Open("/proc"); err != nil {
		return err
	}
	for _, kind := range []string{"net", "uts", "ipc", "pid", "mnt"} {
		ns, err := os.Open(fmt.Sprintf("/proc/%d/ns/%s", first.Process.Pid, kind))
		if err != nil {
			return err
		}
		n.namespaces = append(n.namespaces, ns)
	}
	return nil
}

// Close ends the node and all its processes. Those that the caller started
// must be waited for as usual, or the kernel cannot finish with the node.
func (n *Node) Close() {
	n.closing.Do(func() {
		for _, f := range append(n.namespaces, n.proc) {
			_ = f.Close()
		}
		if n.first == nil {
			return
		}
		_ = n.stdin.Close()
		ended := make(chan struct{})
		go func() {
			_ = n.first.Wait() // its exit status does not matter
			close(ended)
		}()
		select {
		case <-ended:
		case <-time.After(time.Minute):
		}
	})
}

// Path returns the name by which this process can reach a file of the node.
func (n *Node) Path(path string) string {
	return filepath.Join(fmt.Sprintf("/proc/%d/root", n.first.Process.Pid), path)
}

// NetNS returns a path to the node's network namespace, for use outside it.
func (n *Node) NetNS() string { return fmt.Sprintf("/proc/%d/ns/net", n.first.Process.Pid) }

// Do runs f on a thread that is inside the node. Files and sockets that f opens
// and processes that it starts are the node's; goroutines that it starts are
// not. Within f, /proc has no entry for this process.
func (n *Node) Do(f func() error) error {
	return onSpareThread(func() error {
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			return fmt.Errorf("entering the node: %w", err)
		}
		for _, ns := range n.namespaces {
			if err := unix.Setns(int(ns.Fd()), 0); err != nil {
				return fmt.Errorf("entering the node: %w", err)
			}
		}
		return f()
	})
}

// Run runs a program in the node and returns its standard output.
func (n *Node) Run(ctx context.Context, program string, args ...string) (string, error) {
	return run(ctx, n.Do, program, args)
}

func run(ctx context.Context, do func(func() error) error, program string, args []string) (string, error) {
	path, err := LookPath(program)
	if err != nil {
		return "", err
	}
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env = append(os.Environ(), ovsEnv...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := do(cmd.Run); err != nil {
		return stdout.String(), fmt.Errorf("%s %s: %w: %s", program, strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return stdout.String(), nil
}

// LookPath finds a program on PATH or in the system's sbin folders.
func LookPath(program string) (string, error) {
	candidates := []string{program, "/usr/local/sbin/" + program, "/usr/sbin/" + program, "/sbin/" + program}
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			return filepath.Abs(path)
		}
	}
	return "", fmt.Errorf("%s is not installed: %w", program, exec.ErrNotFound)
}
