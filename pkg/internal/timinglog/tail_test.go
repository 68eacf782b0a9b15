package timinglog

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice-cni/sluice/pkg/internal/sys/logfile"
	"github.com/sluice-cni/sluice/pkg/timing"
)

// A fixture is a log and its tail. Records are told apart by their pod's name.
type fixture struct {
	t       *testing.T
	log     Log
	tail    *Tail
	seen    []string
	damaged int
}

func newFixture(t *testing.T, maxFiles int) *fixture {
	f := &fixture{t: t, log: Log{Path: filepath.Join(t.TempDir(), "timing.jsonl"), MaxBytes: 1024, MaxFiles: maxFiles}}
	f.tail = &Tail{
		Tail:    logfile.Tail{Path: f.log.Path, MaxFiles: maxFiles},
		Record:  func(r timing.Record) { f.seen = append(f.seen, r.PodName) },
		Damaged: func() { f.damaged++ },
	}
	t.Cleanup(f.tail.Close)
	return f
}

func record(name string) timing.Record {
	return timing.Record{V: timing.Version, Time: time.Now(), PodName: name}
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Error(err)
	}
}

func (f *fixture) append(names ...string) {
	for _, name := range names {
		f.must(f.log.Append(record(name)))
	}
}

func (f *fixture) raw(path, text string) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	f.must(err)
	_, err = file.WriteString(text)
	f.must(err)
	f.must(file.Close())
}

func line(name string) string {
	text, _ := json.Marshal(record(name))
	return string(text) + "\n"
}

func (f *fixture) expect(want ...string) {
	f.t.Helper()
	f.seen = nil
	f.must(f.tail.Drain())
	if diff := cmp.Diff(want, f.seen); diff != "" {
		f.t.Errorf("records (-want +got):\n%s", diff)
	}
}

func numbers(from, to int) (names []string) {
	for i := from; i < to; i++ {
		names = append(names, strconv.Itoa(i))
	}
	return names
}

func TestEveryRecordOnceAcrossRotations(t *testing.T) {
	f := newFixture(t, 3)
	f.expect()
	next := 0
	for _, n := range []int{1, 0, 7, 3, 18, 18, 1, 12} { // about six fit in a file
		f.append(numbers(next, next+n)...)
		f.expect(numbers(next, next+n)...)
		next += n
	}
	if files := logfile.Files(f.log.Path); len(files) != 4 {
		t.Fatalf("the log has the files %q, so it did not rotate as the test needs", files)
	}
}

func TestDrainWhileWritersRotate(t *testing.T) {
	const writers, each = 4, 150
	f := newFixture(t, 200)
	var writing sync.WaitGroup
	for w := range writers {
		writing.Go(func() { f.append(numbers(w*each, (w+1)*each)...) })
	}
	done := make(chan struct{})
	go func() { writing.Wait(); close(done) }()
	for last := false; !last; f.must(f.tail.Drain()) {
		select {
		case <-done:
			last = true
		default:
		}
	}
	got, want := map[string]int{}, map[string]int{}
	for _, name := range f.seen {
		got[name]++
	}
	for _, name := range numbers(0, writers*each) {
		want[name] = 1
	}
	if diff := cmp.Diff(want, got); diff != "" || f.damaged > 0 {
		t.Errorf("%d damaged lines; times seen (-want +got):\n%s", f.damaged, diff)
	}
}

func TestLateWriteToARotatedFile(t *testing.T) {
	f := newFixture(t, 3)
	f.append("a")
	f.must(os.Rename(f.log.Path, f.log.Path+".1"))
	f.append("b")
	f.expect("a", "b")
	f.raw(f.log.Path+".1", line("late"))
	f.expect("late")
}

func TestRemovedAndEmptiedLogs(t *testing.T) {
	f := newFixture(t, 3)
	f.append(numbers(0, 9)...)
	f.expect(numbers(0, 9)...)
	f.append("unread")
	f.must(os.Remove(f.log.Path))
	f.append("new", "newer")
	f.expect("unread", "new", "newer")
	f.must(os.Truncate(f.log.Path, 0))
	f.append("afresh")
	f.expect("afresh")
}

func TestCallsBeforeSinceArePassedOver(t *testing.T) {
	f := newFixture(t, 3)
	f.raw(f.log.Path+".1", "an old file is not even read\n")
	f.must(os.Chtimes(f.log.Path+".1", time.Time{}, time.Now().Add(-time.Hour)))
	f.append("before")
	spanning := record("spanning")
	spanning.TotalMs = 3_600_000
	f.tail.Since = time.Now()
	f.must(f.log.Append(spanning))
	f.append("after")
	f.expect("spanning", "after")
	if f.damaged > 0 {
		t.Error("the old file was read")
	}
}

func TestPartialAndDamagedLines(t *testing.T) {
	f := newFixture(t, 3)
	whole := line("slow")
	f.raw(f.log.Path, whole[:20])
	f.expect()
	f.raw(f.log.Path, whole[20:]+"junk\n"+`{"v":99}`+"\n"+line("next"))
	f.expect("slow", "next")
	if f.damaged != 2 {
		t.Errorf("%d damaged lines, want 2", f.damaged)
	}
	f.raw(f.log.Path, strings.Repeat("x", 2*logfile.MaxLine+5)+"\n"+line("last"))
	f.expect("last")
}

func TestALogThatIsNoFileIsEmpty(t *testing.T) {
	f := newFixture(t, 3)
	f.must(syscall.Mkfifo(f.log.Path, 0o644))
	f.expect()
}
