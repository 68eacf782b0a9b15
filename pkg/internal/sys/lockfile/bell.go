package lockfile

import (
	"encoding/binary"
	"errors"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Bell is four bytes of a file on which one process sleeps until another
// changes them: a futex. Unlike a signal it needs no process ID, so it works
// across pid namespaces. Where the file cannot be written, it degrades to polling.
type Bell struct {
	File   File
	Offset int64 // a multiple of 4
}

const futexWait, futexWake = 0, 1

// Value returns what the bell was last rung with.
func (b Bell) Value() uint32 {
	var word [4]byte
	_, _ = b.File.ReadAt(word[:], b.Offset)
	return binary.NativeEndian.Uint32(word[:])
}

// Ring stores a value and wakes everyone who waits.
func (b Bell) Ring(value uint32) {
	_, _ = b.File.WriteAt(binary.NativeEndian.AppendUint32(nil, value), b.Offset)
	_ = b.futex(futexWake, 1<<31-1, nil)
}

// Wait sleeps while the value is still seen, for at most limit. It may return early.
func (b Bell) Wait(seen uint32, limit time.Duration) {
	timeout := unix.NsecToTimespec(limit.Nanoseconds())
	err := b.futex(futexWait, seen, &timeout)
	if err != nil && !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) && !errors.Is(err, unix.ETIMEDOUT) {
		time.Sleep(min(limit, time.Second))
	}
}

// futex never touches the mapping itself, so a truncated file gives an error
// and no SIGBUS.
func (b Bell) futex(op int, value uint32, timeout *unix.Timespec) error {
	raw, err := b.File.SyscallConn()
	if err != nil {
		return err
	}
	size := int64(os.Getpagesize())
	var page []byte
	if closed := raw.Control(func(fd uintptr) {
		page, err = unix.Mmap(int(fd), b.Offset/size*size, int(size), unix.PROT_READ, unix.MAP_SHARED)
	}); closed != nil || err != nil {
		return errors.Join(closed, err)
	}
	defer func() { _ = unix.Munmap(page) }()
	_, _, errno := unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&page[b.Offset%size])),
		uintptr(op), uintptr(value), uintptr(unsafe.Pointer(timeout)), 0, 0)
	if errno != 0 {
		return errno
	}
	return nil
}
