// Package dirwatch calls a function whenever a folder may have changed.
package dirwatch

import (
	"context"
	"time"

	"github.com/fsnotify/fsnotify"
)

// A Watcher follows one folder, which need not exist yet.
type Watcher struct {
	Dir string
	// Debounce is the delay from a change to the call. Changes within it
	// share that one call.
	Debounce time.Duration
	// Poll is the longest time between calls. It covers what inotify cannot
	// see: a folder that appears late, a symlink's target, a node that has
	// run out of watches.
	Poll time.Duration
	// Wake, if not nil, causes a call just as a change does.
	Wake <-chan struct{}
}

// Run calls f at once and after every change, until ctx ends. A change made
// while f runs causes another call.
func (w Watcher) Run(ctx context.Context, f func()) {
	w.RunRetrying(ctx, w.Poll, func() bool { f(); return true })
}

// RunRetrying is [Watcher.Run] for work that can fail: when f reports false, the
// next call comes after retry and not after Poll.
func (w Watcher) RunRetrying(ctx context.Context, retry time.Duration, f func() (ok bool)) {
	var changes <-chan fsnotify.Event
	var overflows <-chan error
	notify, err := fsnotify.NewBufferedWatcher(64)
	if err == nil {
		defer func() { _ = notify.Close() }()
		changes, overflows = notify.Events, notify.Errors
	}

	next := time.NewTimer(0)
	defer next.Stop()
	debouncing := true
	for {
		select {
		case <-ctx.Done():
			return
		case <-next.C:
			if notify != nil && len(notify.WatchList()) == 0 {
				_ = notify.Add(w.Dir) // tried again at the next poll
			}
			if debouncing = false; f() {
				next.Reset(w.Poll)
			} else {
				next.Reset(retry)
			}
			continue
		case <-changes:
		case err := <-overflows:
			_ = err // changes were missed, and the call makes up for them
		case <-w.Wake:
		}
		if !debouncing {
			debouncing = true
			next.Reset(w.Debounce)
		}
	}
}
