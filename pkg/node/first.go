package node

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	firstName = "sluice-throwaway-node"
	readyLine = "ready\n"
)

// init turns this program into the node's PID 1 if it was started as that. It runs
// until its standard input closes, and the kernel then kills the node's other processes.
func init() {
	if len(os.Args) == 0 || os.Args[0] != firstName || os.Getpid() != 1 {
		return
	}
	signal.Ignore(unix.SIGCHLD) // so that the kernel reaps orphans
	if err := errors.Join(makeMounts(os.Args[1:]), loopbackUp()); err != nil {
		fmt.Printf("%q\n", err.Error())
		os.Exit(1)
	}
	fmt.Print(readyLine)
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(0)
}

func makeMounts(shared []string) error {
	if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE); err != nil {
		return err
	}
	// Opened now, since the node's own folders may hide them.
	sources := make([]*os.File, len(shared))
	for i, dir := range shared {
		var err error
		if sources[i], err = os.Open(dir); err != nil {
			return err
		}
	}
	if err := setReadOnly("/", true); err != nil {
		return err
	}
	for _, m := range [][2]string{{"proc", "/proc"}, {"sysfs", "/sys"}, {"tmpfs", "/run"}, {"tmpfs", "/var/lib"}, {"tmpfs", "/var/log"}} {
		if err := mount(m[0], m[1], m[0], 0); err != nil {
			return err
		}
	}
	// Unlike /proc/sys/net, these are the whole machine's settings.
	for _, dir := range []string{"/proc/sys/fs", "/proc/sys/kernel", "/proc/sys/vm"} {
		if err := errors.Join(mount(dir, dir, "", unix.MS_BIND), setReadOnly(dir, true)); err != nil {
			return err
		}
	}
	for i, dir := range shared {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		if err := mount(fmt.Sprintf("/proc/self/fd/%d", sources[i].Fd()), dir, "", unix.MS_BIND|unix.MS_REC); err != nil {
			return err
		}
		_ = setReadOnly(dir, false) // one that the machine has read-only stays so
		_ = sources[i].Close()
	}
	return nil
}

func mount(source, target, kind string, flags uintptr) error {
	if err := unix.Mount(source, target, kind, flags, ""); err != nil {
		return fmt.Errorf("mounting %s: %w", target, err)
	}
	return nil
}

func setReadOnly(dir string, readOnly bool) error {
	attr, flags := unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY}, uintptr(0)
	if readOnly {
		attr, flags = unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}, unix.MS_RDONLY
	}
	err := unix.MountSetattr(unix.AT_FDCWD, dir, unix.AT_RECURSIVE, &attr)
	if err == nil {
		return nil
	}
	// Linux 5.2 to 5.11, which Sluice supports, lack that call. A remount covers only the top mount.
	if remountErr := mount("", dir, "", unix.MS_REMOUNT|unix.MS_BIND|flags); remountErr != nil {
		return fmt.Errorf("%w, after mount_setattr: %w", remountErr, err)
	}
	return nil
}

func loopbackUp() error {
	const index = 1 // in every network namespace
	return netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}})
}
