// Package lockfile offers any number of locks in one file, as locks on its
// byte offsets. The file never grows with them and is never unlinked, and the
// kernel lets go of a process's locks however it dies.
//
// They are open file description locks: two Files exclude each other within a
// process too, and waiters sleep in the kernel in near arrival order.
//
// Where one lock for a whole file is enough, use gofrs/flock instead. It cannot
// stand in for these: a file for each lock would have to be unlinked, which can
// give a lock two holders, and flock(2) cannot test a lock without taking it.
package lockfile

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"
)

// A File is an open lock file, and the holder of the locks taken through it.
// Its contents are the caller's to use. It is safe for concurrent use.
type File struct{ *os.File }

// A Key names a lock. Only the low 60 bits count.
type Key uint64

// Locks are a byte apart, or the kernel would merge a holder's neighbouring
// ones and wake their waiters when it splits them again.
func (k Key) offset() int64 { return int64(k&(1<<60-1)) * 2 }

// Open opens the file, making it and its folder if need be. Anything else that
// has its name, such as a folder or a link, is removed.
func Open(path string) (File, error) {
	f, err := open(path, unix.O_RDWR)
	if err == nil {
		return f, nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return File{}, err
	}
	var removeErr error
	if !errors.Is(err, unix.ENOENT) {
		removeErr = removeJunk(path)
	}
	if f, err = open(path, unix.O_RDWR|unix.O_CREAT); err != nil {
		return File{}, errors.Join(err, removeErr)
	}
	return f, nil
}

// OpenToRead opens an existing file for [File.Held] and for its contents.
func OpenToRead(path string) (File, error) { return open(path, unix.O_RDONLY|unix.O_NONBLOCK) }

func open(path string, flags int) (File, error) {
	fd, err := unix.Open(path, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC|unix.O_NOCTTY, 0o600)
	if err != nil {
		return File{}, &os.PathError{Op: "open", Path: path, Err: err}
	}
	var st unix.Stat_t
	if err = unix.Fstat(fd, &st); err == nil && st.Mode&unix.S_IFMT != unix.S_IFREG {
		err = errors.New("not a plain file")
	}
	if err != nil {
		_ = unix.Close(fd)
		return File{}, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return File{os.NewFile(uintptr(fd), path)}, nil
}

// removeJunk removes whatever is at path unless it is a plain file. It checks under
// a lock on the folder, since another process may have put the real file there by now.
func removeJunk(path string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	folder := flock.New(filepath.Dir(path), flock.SetFlag(os.O_RDONLY))
	defer func() { _ = folder.Close() }()
	if _, err := folder.TryLockContext(ctx, 5*time.Millisecond); err != nil {
		return fmt.Errorf("locking the folder of %s: %w", path, err)
	}
	if info, err := os.Lstat(path); err != nil || info.Mode().IsRegular() {
		return nil
	}
	// The rename frees the name at once, even if what has it cannot be removed whole.
	aside := path + ".junk"
	_ = os.RemoveAll(aside)
	return errors.Join(os.Rename(path, aside), os.RemoveAll(aside))
}

// TryLock takes the lock if it is free.
func (f File) TryLock(k Key) (bool, error) {
	err := f.fcntl(unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Start: k.offset(), Len: 1})
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		return false, nil
	}
	return err == nil, err
}

// Lock waits for the lock, at no cost in CPU. After an error the File must be
// closed: the kernel's wait cannot be called off, only abandoned.
func (f File) Lock(ctx context.Context, k Key) error {
	if ok, err := f.TryLock(k); ok || err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() {
		done <- f.fcntl(unix.F_OFD_SETLKW, &unix.Flock_t{Type: unix.F_WRLCK, Start: k.offset(), Len: 1})
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Share takes a lock that any number of Files may hold.
func (f File) Share(k Key) error {
	return f.fcntl(unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK, Start: k.offset(), Len: 1})
}

// Unlock lets go of one lock.
func (f File) Unlock(k Key) {
	_ = f.fcntl(unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK, Start: k.offset(), Len: 1})
}

// Held returns one of the locks from first to last that another File holds. It
// takes no lock itself.
func (f File) Held(first, last Key) (Key, bool) {
	probe := unix.Flock_t{Type: unix.F_WRLCK, Start: first.offset(), Len: last.offset() - first.offset() + 1}
	if first > last || f.fcntl(unix.F_OFD_GETLK, &probe) != nil || probe.Type == unix.F_UNLCK {
		return 0, false
	}
	return Key(probe.Start / 2), true
}

// HeldUpTo is [File.Held] for as many as n locks.
func (f File) HeldUpTo(n int, first, last Key) []Key {
	if n == 0 {
		return nil
	}
	k, ok := f.Held(first, last)
	if !ok {
		return nil
	}
	held := []Key{k}
	if k > first {
		held = append(held, f.HeldUpTo(n-len(held), first, k-1)...)
	}
	return append(held, f.HeldUpTo(n-len(held), max(first, k)+1, last)...)
}

// Release lets go of every lock and closes the file. The zero File is a no-op.
func (f File) Release() {
	if f.File == nil {
		return
	}
	// Closing alone would not do while an abandoned wait keeps the file open.
	_ = f.fcntl(unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK})
	_ = f.Close()
}

func (f File) fcntl(command int, lock *unix.Flock_t) error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	if closed := raw.Control(func(fd uintptr) {
		err = retryEINTR(func() error { return unix.FcntlFlock(fd, command, lock) })
	}); closed != nil {
		err = closed
	}
	if err != nil {
		return &os.PathError{Op: "lock", Path: f.Name(), Err: err}
	}
	return nil
}

func retryEINTR(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
