// Package unfinished gives a record to the calls that are killed, which are the slowest of all.
//
// Each call keeps a note in the run folder: the record that it would have if it were killed now. It
// holds a lock on that file, and removes it when it ends. A note that nobody holds is a killed call's.
// Nothing here may fail a pod, so errors only mean that there is no note.
package unfinished

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog"
	"github.com/sluice-cni/sluice/pkg/timing"
)

// folder is within the run folder. Its name carries the version of the layout.
const folder = "unfinished.v1"

// What a call waits for.
const (
	ForLock   = "another call in its sandbox"
	ForTurn   = "its turn to start"
	ForWorker = "a worker"
)

// A Note is one call's. A nil one does nothing. It is safe for concurrent use.
type Note struct {
	mu      sync.Mutex
	file    *os.File
	size    int
	refresh *time.Timer

	record   timing.Record
	began    time.Time
	since    time.Time // when record was last brought up to date
	waitsFor string    // "" while a delegate runs
}

func nameOf(command string, r timing.Record) string {
	return fmt.Sprintf("%s-%016x", command, digest.Of(r.ContainerID, r.IfName))
}

// Begin starts the note of the call that r describes.
func Begin(runDir string, r timing.Record) *Note {
	dir := filepath.Join(runDir, folder)
	_ = os.MkdirAll(dir, 0o700)
	// The name is taken if a call like this one is under way, or was killed.
	name := filepath.Join(dir, nameOf(r.Command, r))
	const flags = os.O_WRONLY | os.O_CREATE | os.O_EXCL
	file, err := os.OpenFile(name, flags, 0o600)
	if err != nil {
		file, err = os.CreateTemp(dir, r.Command+"-")
	}
	if err != nil {
		return nil
	}
	_ = unix.Flock(int(file.Fd()), unix.LOCK_EX)
	now := time.Now()
	n := &Note{file: file, record: r, began: now, since: now, waitsFor: ForLock}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.refresh = time.AfterFunc(time.Second, func() { n.update(func() {}) })
	n.write()
	return n
}

// Wait notes that the call begins to wait for something.
func (n *Note) Wait(what string) { n.update(func() { n.waitsFor = what }) }

// Delegate notes that a delegate begins.
func (n *Note) Delegate(plugin string) {
	n.update(func() { n.waitsFor, n.record.Delegates = "", append(n.record.Delegates, timing.Delegate{Type: plugin}) })
}

// update adds the time since the last update to what the call was doing.
func (n *Note) update(change func()) {
	if n == nil {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.file == nil {
		return
	}
	r, now := &n.record, time.Now()
	add := func(ms *float64) { *ms = timinglog.Ms(time.Duration(*ms*float64(time.Millisecond)) + now.Sub(n.since)) }
	switch n.waitsFor {
	case ForLock:
		add(&r.LockMs)
	case ForTurn:
		add(&r.PaceMs)
		add(&r.QueueMs)
	case ForWorker:
		add(&r.QueueMs)
	default:
		add(&r.Delegates[len(r.Delegates)-1].Ms)
	}
	n.since, r.TotalMs = now, timinglog.Ms(now.Sub(n.began))
	change()
	n.write()
	// A thousand calls may be waiting, so they wake ever less often. The time is still right to within a tenth.
	n.refresh.Reset(max(time.Second, now.Sub(n.began)/10))
}

func (n *Note) write() {
	r := n.record
	switch r.Outcome = timing.Timeout; n.waitsFor {
	case "":
		r.Error = fmt.Sprintf("killed, as a runtime does when it gives up, while the delegate %.80q ran", r.Delegates[len(r.Delegates)-1].Type)
	case ForTurn:
		r.Outcome, r.Error = timing.Deferred, "killed while it waited for "+ForTurn
	default:
		r.Error = "killed, as a runtime does when it gives up, while it waited for " + n.waitsFor
	}
	data, _ := json.Marshal(r) // plain fields always encode
	n.size = max(n.size, len(data))
	_, _ = n.file.WriteAt(append(data, bytes.Repeat([]byte(" "), n.size-len(data))...), 0)
}

// End removes the note.
func (n *Note) End() {
	if n == nil {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.refresh.Stop()
	_, _ = os.Remove(n.file.Name()), n.file.Close()
	n.file = nil
}

// looksPerCall bounds what a call spends on the notes of a burst, nearly all of which are held.
const looksPerCall = 2

// KilledBefore takes the records of some killed calls, for the call that r describes to log. Among them is its own pod's ADD.
func KilledBefore(runDir string, r timing.Record) []timing.Record {
	return take(runDir, looksPerCall, nameOf("ADD", r))
}

// Killed takes the records of all killed calls.
func Killed(runDir string) []timing.Record { return take(runDir, 0) }

func take(runDir string, most int, names ...string) (killed []timing.Record) {
	dir, err := os.OpenFile(filepath.Join(runDir, folder), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	defer func() { _ = dir.Close() }()
	listed, _ := dir.Readdirnames(most)
	for _, name := range append(names, listed...) {
		if r, ok := takeOne(filepath.Join(dir.Name(), name)); ok {
			killed = append(killed, r)
		}
	}
	slices.SortFunc(killed, func(a, b timing.Record) int { return a.Time.Compare(b.Time) })
	return killed
}

func takeOne(path string) (r timing.Record, ok bool) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW, 0)
	if err != nil {
		return r, false
	}
	defer func() { _ = file.Close() }()
	// An empty one is most likely that of a call which has yet to take its lock.
	opened, err := file.Stat()
	if err != nil || opened.Size() == 0 && time.Since(opened.ModTime()).Abs() < time.Minute || unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		return r, false
	}
	if named, err := os.Lstat(path); err != nil || !os.SameFile(opened, named) {
		return r, false // its call has ended since it was opened
	}
	data, _ := io.ReadAll(io.LimitReader(file, 1<<20))
	return r, os.Remove(path) == nil && json.Unmarshal(data, &r) == nil && r.V == timing.Version
}
