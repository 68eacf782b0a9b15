package upkeep

import (
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
	"github.com/sluice-cni/sluice/pkg/internal/meta/source"
)

const (
	toleratedLosses = 2 // some networks clear the folder once, when they start
	firstWait       = time.Minute
	longestWait     = time.Hour
	resetAfter      = 10 * time.Minute // once our config has been in force this long, the count starts again
)

// A backoff counts losses, and makes the Reconciler wait longer after each. A loss is
// when another program removes our config, edits our entry, or adds a config that sorts
// before ours. A change to the wrapped config is not one, and nor is a plugin beside our entry.
type backoff struct {
	path   string // our config, if we left one
	entry  []byte // its sluice entry as we left it
	since  time.Time
	losses int
	until  time.Time
}

// installed notes the config that an install left, or that there is none.
func (b *backoff) installed(path string) {
	if b.path == "" {
		b.since = time.Now()
	}
	b.path, b.entry = path, nil
	if path == "" {
		return
	}
	// If it is gone already, the next check counts that.
	if list, err := conflist.Load(path); err == nil && list.Marker == nil {
		b.path = "" // the operator's own config, which is theirs to change
	} else if err == nil {
		b.entry = list.Entry(metaconfig.Type)
	}
}

// check returns when to install again, or the zero time for now.
func (b *backoff) check(folder *conflist.Folder) time.Time {
	now := time.Now()
	if b.path != "" && !b.stillInForce(folder) {
		if now.Sub(b.since) >= resetAfter {
			b.losses = 0
		}
		b.path = ""
		if b.losses++; b.losses > toleratedLosses {
			b.until = now.Add(min(firstWait<<min(b.losses-toleratedLosses-1, 10), longestWait))
		}
	}
	if now.Before(b.until) {
		return b.until
	}
	return time.Time{}
}

func (b *backoff) stillInForce(folder *conflist.Folder) bool {
	ours, next := folder.Ours(), folder.Source()
	return ours != nil && ours.Err == nil && ours.Path == b.path && source.SameJSON(ours.List.Entry(metaconfig.Type), b.entry) &&
		(next == nil || ours.Name() < next.Name())
}
