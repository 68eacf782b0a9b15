package pace

import (
	"io"
	"path/filepath"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/meta/cell"
	"github.com/sluice-cni/sluice/pkg/internal/sys/lockfile"
	"github.com/sluice-cni/sluice/pkg/internal/sys/usage"
)

// tableFile's name carries the version of its layout. The file starts with a cell for
// when a pod was last held. Then come the entries, each of two cells:
//
//	sample  written only by the head of the line
//	start   written only under the entry's lock, which the pod's ADD holds while it runs
const (
	tableFile  = "starting.v1"
	headerSize = 64
	sampleSize = 64
	entrySize  = 512
	maxEntries = 1024
)

// A Pod is one that can be watched.
type Pod struct {
	Attachment uint64 // the same for its ADD and its DEL
	Cgroup     string
}

// A Table is one call's view of the pods that were admitted lately. It is not safe
// for concurrent use.
type Table struct {
	file  lockfile.File
	pod   Pod
	own   *start // set by Admit
	index int    // of own
}

// Open opens the run folder's table on behalf of a pod.
func Open(runDir string, pod Pod) (*Table, error) {
	f, err := lockfile.Open(filepath.Join(runDir, tableFile))
	if err != nil {
		return nil, err
	}
	return &Table{file: f, pod: pod}, nil
}

// Close ends the call's use of the table. A pod that was admitted and not [Table.Added]
// no longer counts, just as if its ADD had been killed.
func (t *Table) Close() { t.file.Release() }

// Admit has the pod count as starting.
func (t *Table) Admit() {
	cpu, ok := usage.CgroupCPU(t.pod.Cgroup)
	if !ok {
		return
	}
	entries := t.read()
	for index := range maxEntries {
		if index < len(entries) && entries[index].watched() {
			continue
		}
		if locked, _ := t.file.TryLock(entryLock(index)); !locked {
			continue
		}
		if t.reread(index).watched() { // a whole ADD has come and gone meanwhile
			t.file.Unlock(entryLock(index))
			continue
		}
		t.own, t.index = &start{Pod: t.pod, since: Now(), cpuBefore: cpu}, index
		t.writeStart(index, *t.own)
		return
	}
}

// Added has an admitted pod go on counting after its ADD returns.
func (t *Table) Added() {
	if t.own != nil {
		t.own.since, t.own.added = Now(), true
		// Where the sandbox ran before the ADD, its containers are what is waited for.
		t.own.cpuBefore, _ = usage.CgroupCPU(t.pod.Cgroup)
		t.writeStart(t.index, *t.own)
	}
}

// Deleted ends the pod's start, for a DEL.
func (t *Table) Deleted() {
	for index, e := range t.read() {
		if e.Attachment != t.pod.Attachment {
			continue
		}
		if locked, _ := t.file.TryLock(entryLock(index)); locked && t.reread(index).Attachment == t.pod.Attachment {
			t.writeStart(index, start{})
		}
		t.file.Unlock(entryLock(index))
	}
}

// starting counts the other pods that are starting.
func (t *Table) starting() (count int) {
	entries := t.read()
	now := Now()
	runnable, _ := usage.Runnable()
	share := BusyShare(usage.CPUs(), runnable)
	for index, e := range entries {
		if e.Cgroup == "" || e.Cgroup == t.pod.Cgroup {
			continue
		}
		starting, next := e.observe(e.sample, now, share, usage.CgroupCPU)
		if next != e.sample {
			t.write(entryOffset(index), cell.Encode("", int64(next.at), int64(next.cpu), flag(next.busy)))
		}
		if starting && (e.added || t.addIsRunning(index) || t.reread(index).added) {
			count++
		}
	}
	return count
}

func (t *Table) addIsRunning(index int) bool {
	_, held := t.file.Held(entryLock(index), entryLock(index))
	return held
}

func (t *Table) markHeld() { t.write(0, cell.Encode("", int64(Now()))) }

// HeldSince reports whether any pod has been held since then.
func (t *Table) HeldSince(then Instant) bool {
	var header [headerSize]byte
	var last int64
	n, _ := t.file.ReadAt(header[:], 0)
	_, ok := cell.Decode(header[:n], &last)
	return ok && then <= Instant(last) && Instant(last) <= Now()
}

type entry struct {
	start
	sample sample
}

func (e entry) watched() bool { return e.added && !e.expired(Now()) }

func entryLock(index int) lockfile.Key { return lockfile.Key(index) }
func entryOffset(index int) int64      { return headerSize + int64(index)*entrySize }

func (t *Table) read() (entries []entry) {
	data, _ := io.ReadAll(io.NewSectionReader(t.file, headerSize, maxEntries*entrySize))
	for ; len(data) > 0; data = data[min(len(data), entrySize):] {
		entries = append(entries, decodeEntry(data[:min(len(data), entrySize)]))
	}
	return entries
}

func (t *Table) reread(index int) entry {
	var data [entrySize]byte
	n, _ := t.file.ReadAt(data[:], entryOffset(index))
	return decodeEntry(data[:n])
}

func decodeEntry(data []byte) entry {
	var at, cpu, busy, attachment, since, added, cpuBefore int64
	cell.Decode(data, &at, &cpu, &busy)
	cgroup, _ := cell.Decode(data[min(len(data), sampleSize):], &attachment, &since, &added, &cpuBefore)
	return entry{
		start{Pod{uint64(attachment), cgroup}, Instant(since), added != 0, time.Duration(cpuBefore)},
		sample{Instant(at), time.Duration(cpu), busy != 0},
	}
}

// writeStart leaves out a pod whose cgroup has too long a name for an entry.
func (t *Table) writeStart(index int, s start) {
	data := cell.Encode(s.Cgroup, int64(s.Attachment), int64(s.since), flag(s.added), int64(s.cpuBefore))
	if len(data) > entrySize-sampleSize {
		data = cell.Encode("")
	}
	t.write(entryOffset(index)+sampleSize, data)
}

// write may fail, as on a full disk. Then pods go uncounted, and fewer are held.
func (t *Table) write(offset int64, data []byte) { _, _ = t.file.WriteAt(data, offset) }

func flag(set bool) int64 {
	if set {
		return 1
	}
	return 0
}
