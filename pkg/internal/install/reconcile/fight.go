package reconcile

import (
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
)

const (
	freeLosses = 2 // a network that clears the folder when it starts is no enemy
	firstWait  = time.Minute
	longest    = time.Hour
	peace      = 10 * time.Minute // in force this long, our config starts afresh
)

// A fight counts how often our config has been put out of force by others.
// A change to the wrapped config is not such a loss.
type fight struct {
	path, digest string // our config as we left it, if we left one
	since        time.Time
	losses       int
	until        time.Time
}

// installed notes the config that an install left, or that there is none.
func (f *fight) installed(path string) {
	if f.path == "" {
		f.since = time.Now()
	}
	f.path, f.digest = path, ""
	if path == "" {
		return
	}
	// If it is gone already, the next check counts that.
	if list, err := conflist.Load(path); err == nil && list.Marker == nil {
		f.path = "" // the operator's own config, which is theirs to change
	} else if err == nil {
		f.digest = list.Digest()
	}
}

// check returns when to install again, or the zero time for now.
func (f *fight) check(folder *conflist.Folder) time.Time {
	now := time.Now()
	if f.path != "" && !f.holds(folder) {
		if now.Sub(f.since) >= peace {
			f.losses = 0
		}
		f.path = ""
		if f.losses++; f.losses > freeLosses {
			f.until = now.Add(min(firstWait<<min(f.losses-freeLosses-1, 10), longest))
		}
	}
	if now.Before(f.until) {
		return f.until
	}
	return time.Time{}
}

func (f *fight) holds(folder *conflist.Folder) bool {
	ours, source := folder.Ours(), folder.Source()
	return ours != nil && ours.Err == nil && ours.Path == f.path && ours.List.Digest() == f.digest &&
		(source == nil || ours.Name() < source.Name())
}
