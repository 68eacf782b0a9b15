// Package logfile is a log of lines that is rotated by size, and that many processes may share.
package logfile

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/sys/lockfile"
)

// lockLimit bounds what a stopped writer can cost another. Past it the record is
// appended without the lock, which is needed only to rotate and to end a half-written line.
const lockLimit = 2 * time.Second

// writeLock is the lock that a writer takes on the log itself. It is a byte lock, not
// a flock: the two kinds do not exclude each other, and during an upgrade the programs of
// earlier releases, which take this one, write to the same file.
const writeLock lockfile.Key = 0

// maxRotated is the highest Log.MaxFiles.
const maxRotated = 1000

// A Log is a live file and its rotated ones. Any number of processes may append to it at once.
type Log struct {
	Path     string
	MaxBytes int64 // the size at which Path becomes Path.1
	MaxFiles int   // how many rotated files are kept
}

// Append adds whole lines, or nothing.
func (l Log) Append(line []byte) error {
	ctx, cancel := context.WithTimeout(context.Background(), lockLimit)
	defer cancel()
	for {
		if done, err := l.tryAppend(ctx, line); done || err != nil {
			return err
		}
	}
}

// tryAppend reports false if the file that it opened has been rotated away.
func (l Log) tryAppend(ctx context.Context, line []byte) (bool, error) {
	f, err := l.open()
	if err != nil {
		return false, err
	}
	defer f.Release()

	locked := ctx.Err() == nil && f.Lock(ctx, writeLock) == nil
	info, err := f.Stat()
	if err != nil {
		return false, err
	}
	if !info.Mode().IsRegular() {
		return true, nil // such as /dev/null; a pipe could block the writer
	}
	size := info.Size()
	if locked {
		if current, err := os.Stat(l.Path); err != nil || !os.SameFile(info, current) {
			return false, nil
		}
		// A log that cannot be rotated grows, which loses nothing.
		if size > 0 && size+int64(len(line)) > l.MaxBytes && l.rotate() == nil {
			return false, nil
		}
	}

	// A writer that was killed may have left half a line.
	last := []byte{'\n'}
	if _, _ = f.ReadAt(last, size-1); last[0] != '\n' {
		line = append([]byte{'\n'}, line...)
	}
	if _, err = f.Write(line); err != nil && locked {
		_ = f.Truncate(size)
	}
	return true, err
}

func (l Log) open() (lockfile.File, error) {
	const flags = unix.O_RDWR | unix.O_APPEND | unix.O_CREAT | unix.O_CLOEXEC | unix.O_NOCTTY
	fd, err := unix.Open(l.Path, flags, 0o644)
	if errors.Is(err, fs.ErrNotExist) {
		if err := os.MkdirAll(filepath.Dir(l.Path), 0o755); err != nil {
			return lockfile.File{}, err
		}
		fd, err = unix.Open(l.Path, flags, 0o644)
	}
	if err != nil {
		return lockfile.File{}, &fs.PathError{Op: "open", Path: l.Path, Err: err}
	}
	return lockfile.File{File: os.NewFile(uintptr(fd), l.Path)}, nil
}

// rotate renames the live file last, so that no other rotation can begin before it is done.
func (l Log) rotate() error {
	for _, n := range rotated(l.Path) {
		var err error
		if n >= l.MaxFiles {
			err = os.Remove(numbered(l.Path, n))
		} else {
			err = os.Rename(numbered(l.Path, n), numbered(l.Path, n+1))
		}
		if err != nil {
			return err
		}
	}
	return os.Rename(l.Path, numbered(l.Path, 1))
}

// Files returns the log's files that exist, oldest first.
func Files(path string) []string {
	var files []string
	for _, n := range rotated(path) {
		files = append(files, numbered(path, n))
	}
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		files = append(files, path)
	}
	return files
}

func numbered(path string, n int) string { return fmt.Sprintf("%s.%d", path, n) }

// rotated returns the numbers of the rotated files, highest first. Greater
// numbers than rotation ever gives, such as dates, are someone else's copies.
func rotated(path string) []int {
	entries, _ := os.ReadDir(filepath.Dir(path))
	var numbers []int
	for _, entry := range entries {
		suffix, ok := strings.CutPrefix(entry.Name(), filepath.Base(path)+".")
		if n, _ := strconv.Atoi(suffix); ok && n > 0 && n <= maxRotated && suffix == strconv.Itoa(n) {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	slices.Reverse(numbers)
	return numbers
}
