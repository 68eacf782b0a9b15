// Package reload tells whether the runtime is waiting to reload its CNI config.
//
// Each ADD holds a read lock in the runtime. A write in the config folder queues a writer for
// that lock, and every later ADD, DEL and status call waits behind it. So an ADD that is held
// must return soon after such a write.
package reload

import (
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// margin covers the time from when the runtime took its lock until the plugin was running.
const margin = time.Second

// Folders are those whose changes make a runtime reload.
type Folders struct {
	Config  []string
	Plugins []string // CRI-O watches these too
}

// ChangedSince reports whether there has been a write since a call began. It looks at change times
// and not through inotify, of which a burst would use up the instances that the kubelet needs too.
func (f Folders) ChangedSince(began time.Time) bool {
	paths := slices.Clone(f.Plugins)
	for _, dir := range f.Config {
		paths = append(paths, dir)
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return slices.ContainsFunc(paths, func(path string) bool {
		var st unix.Stat_t
		if unix.Stat(path, &st) != nil {
			return false
		}
		// A time in the future is from before the clock was set back.
		changed := time.Unix(st.Ctim.Unix())
		return changed.After(began.Add(-margin)) && !changed.After(time.Now())
	})
}
