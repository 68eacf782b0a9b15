// Package atomicfile replaces files so that a reader, or a machine that loses
// power, sees the old contents or the new and nothing between.
package atomicfile

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
)

// Write puts data at path by a rename within its folder, with exactly the
// given mode. When it returns, the rename is on disk too.
func Write(path string, data []byte, mode fs.FileMode) error {
	return WriteIf(path, data, mode, func() error { return nil })
}

// WriteIf is [Write], unless check fails. That comes just before the rename, since the disk may take long until then.
func WriteIf(path string, data []byte, mode fs.FileMode, check func() error) error {
	f, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(mode))
	if err != nil {
		return err
	}
	defer func() { _ = f.Cleanup() }()
	if _, err := f.Write(data); err != nil {
		return err
	}
	// The library's own rename would first wait for the disk again.
	if err := cmp.Or(f.Sync(), f.Close(), check()); err != nil {
		return err
	}
	return Rename(f.Name(), path)
}

// Remove removes a file, if it is there, and waits until that is on disk.
func Remove(path string) error {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return syncDir(path)
}

// Rename gives a file another name in its folder, and that survives a crash.
func Rename(path, to string) error {
	if err := os.Rename(path, to); err != nil {
		return err
	}
	return syncDir(to)
}

// Target reports whether name is that of a temporary file, such as a killed
// [Write] leaves, and if so the name that it was to take. A temporary file's
// name starts with a dot and ends in digits, so it has no telling extension.
func Target(name string) (string, bool) {
	stem := strings.TrimRight(name, "0123456789")
	target, hidden := strings.CutPrefix(stem, ".")
	return target, hidden && stem != name
}

func syncDir(path string) error {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
