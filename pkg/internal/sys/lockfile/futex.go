package lockfile

import (
	"encoding/binary"
	"errors"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Futex is four bytes of a file on which one process sleeps until another
// changes them; see futex(2). Unlike a signal it needs no process ID, so it works
// across pid namespaces. Where the file cannot be written, it degrades to polling.
type Futex struct {
	File   File
	Offset int64 // a multiple of 4
}

const futexWait, futexWake = 0, 1

// Value returns what Wake last stored.
func (f Futex) Value() uint32 {
	var word [4]byte
	_, _ = f.File.ReadAt(word[:], f.Offset)
	return binary.NativeEndian.Uint32(word[:])
}

// Wake stores a value and wakes everyone who waits.
func (f Futex) Wake(value uint32) {
	_, _ = f.File.WriteAt(binary.NativeEndian.AppendUint32(nil, value), f.Offset)
	_ = f.call(futexWake, 1<<31-1, nil)
}

// Wait sleeps while the value is still seen, for at most limit. It may return early.
func (f Futex) Wait(seen uint32, limit time.Duration) {
	timeout := unix.NsecToTimespec(limit.Nanoseconds())
	err := f.call(futexWait, seen, &timeout)
	if err != nil && !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) && !errors.Is(err, unix.ETIMEDOUT) {
		time.Sleep(min(limit, time.Second))
	}
}

// call never touches the mapping itself, so a truncated file gives an error
// and no SIGBUS.
func (f Futex) call(op int, value uint32, timeout *unix.Timespec) error {
	raw, err := f.File.SyscallConn()
	if err != nil {
		return err
	}
	size := int64(os.Getpagesize())
	var page []byte
	if closed := raw.Control(func(fd uintptr) {
		page, err = unix.Mmap(int(fd), f.Offset/size*size, int(size), unix.PROT_READ, unix.MAP_SHARED)
	}); closed != nil || err != nil {
		return errors.Join(closed, err)
	}
	defer func() { _ = unix.Munmap(page) }()
	_, _, errno := unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&page[f.Offset%size])),
		uintptr(op), uintptr(value), uintptr(unsafe.Pointer(timeout)), 0, 0)
	if errno != 0 {
		return errno
	}
	return nil
}
