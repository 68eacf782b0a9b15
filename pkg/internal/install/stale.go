package install

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// Other programs edit configs without our lock. If we wrote back a plugin that its owner has just taken
// out and deleted, no pod would start. So a config is written only if what it is made from has not changed.

// A listing has the files of the config folder by name, as they were before a plan read any.
type listing map[string]fs.FileInfo

func listFiles(dir string) listing {
	files := listing{}
	entries, _ := os.ReadDir(dir) // reading the configs reports a failure
	for _, entry := range entries {
		if info, err := os.Stat(filepath.Join(dir, entry.Name())); err == nil {
			files[entry.Name()] = info
		}
	}
	return files
}

func (l listing) hasChanged(path string) bool {
	was := l[filepath.Base(path)]
	now, err := os.Stat(path)
	if err != nil || was == nil {
		return err == nil || was != nil
	}
	return !isUnchanged(was, now)
}

// isUnchanged goes by the time of the last change, which a copy cannot keep, as it can that of the last write.
func isUnchanged(was, now fs.FileInfo) bool {
	changed := func(file fs.FileInfo) syscall.Timespec { return file.Sys().(*syscall.Stat_t).Ctim }
	return os.SameFile(was, now) && was.Size() == now.Size() && changed(was) == changed(now)
}

// isStale reports whether a config has changed during the planning, or ours has, whose added plugins it may get.
func (p *plan) isStale(path string) bool {
	ours := p.folder.Ours()
	return p.listed.hasChanged(path) || ours != nil && p.listed.hasChanged(ours.Path)
}

// checkUnchanged covers the time from the planning to the write.
func (c *Change) checkUnchanged() error {
	if c.was == nil {
		return nil
	}
	if now, _ := os.ReadFile(c.Path); !bytes.Equal(now, c.was) {
		return ErrChanged
	}
	return nil
}
