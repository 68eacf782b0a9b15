package wrapper_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
)

// runFiles are those of the ADDs of pods with no probe. turnFiles come with services.
var (
	runFiles  = []string{"calls.v1", "pace.v1", "profiles.v1", "queue.v1", "sandboxes.v1", "shell.v1", "starting.v1", "unfinished.v1"}
	turnFiles = []string{"nri.v1", "startups.v1", "turns.v1", "workloads.v1"}
)

// list returns the names in a folder of the node, and the bytes in its files.
func (n *testNode) list(dir string) (names []string, size int64) {
	n.t.Helper()
	entries, err := os.ReadDir(n.Path(dir))
	n.must(err)
	for _, entry := range entries {
		info, err := entry.Info()
		n.must(err)
		names, size = append(names, entry.Name()), size+info.Size()
	}
	return names, size
}

// wantWorkingPool races ADDs for two workers, and withdraws a queued one.
func (n *testNode) wantWorkingPool(diskIsFull bool) {
	n.t.Helper()
	config := wrap(object{"workers": 2}, puppet("a", acts{"ADD": hold}))
	earlier := len(n.begun())
	var calls []*call
	for i := range 6 {
		calls = append(calls, n.start("ADD", crowd("pod", i), config))
	}
	n.awaitRuns(earlier + 2)
	unwanted := n.start("ADD", crowd("unwanted", 0), config).blocks(aWorker)
	if !diskIsFull { // where it has no futex, and polls
		unwanted.awaitsWakeUp()
	}
	n.start("DEL", crowd("unwanted", 0), config).succeeds()
	unwanted.failsWith(11)
	n.releaseAll()
	allSucceed(calls...)
	if got := peak(n.history(), isAdd); got != 2 {
		n.t.Errorf("%d ADDs ran at peak, want 2", got)
	}
}

// junk returns ways to put something wrong at a path.
func junk() map[string]func(path string) error {
	noise := make([]byte, 100_001)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(noise)
	return map[string]func(path string) error{
		"noise":      func(path string) error { return os.WriteFile(path, noise, 0o600) },
		"ones":       func(path string) error { return os.WriteFile(path, bytes.Repeat([]byte{0xff}, 9999), 0) },
		"a terabyte": func(path string) error { return errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, 1<<40)) },
		"a folder":   func(path string) error { return os.MkdirAll(path+"/deep/er", 0o700) },
		"a pipe":     func(path string) error { return unix.Mkfifo(path, 0o600) },
		"a socket":   func(path string) error { return unix.Mknod(path, unix.S_IFSOCK|0o600, 0) },
		"a link":     func(path string) error { return os.Symlink("/run/precious", path) },
		"a loop":     func(path string) error { return os.Symlink(filepath.Base(path), path) },
	}
}

// putJunk fills the run folder, and checks after the test that no link led out of it.
func (n *testNode) putJunk(put func(path string) error) {
	n.t.Helper()
	n.write("/run/precious", []byte("untouched"))
	n.must(os.Mkdir(n.Path(runDir), 0o700))
	for _, file := range slices.Concat([]string{"stranger"}, runFiles, turnFiles) {
		n.must(put(n.Path(filepath.Join(runDir, file))))
	}
	n.t.Cleanup(func() {
		if got, _ := os.ReadFile(n.Path("/run/precious")); string(got) != "untouched" {
			n.t.Errorf("a file outside the run folder now holds %.40q", got)
		}
	})
}

func TestJunkInTheRunFolderDoesNoHarm(t *testing.T) {
	t.Parallel()
	for name, put := range junk() {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			n.putJunk(put)
			n.wantWorkingPool(false)
		})
	}
}

func TestTheRunFolderMayBeRemovedWhenIdle(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.start("ADD", n.sandbox("first"), wrap(nil, puppet("a", nil))).succeeds()
	n.must(os.RemoveAll(n.Path(runDir)))
	n.wantWorkingPool(false)
}

func TestTheRunFolderDoesNotGrowWithPodsOrNamespaces(t *testing.T) {
	t.Parallel()
	n := newPacedNode(t)
	for i := range 75 {
		p := n.pod(fmt.Sprint("ns", i), "burstable")
		n.add(p)
		n.delete(p)
	}
	// One call at a time uses one of the first four tickets, one note a pool and one entry for
	// a starting pod. The delegates' profiles take less than 3 kB.
	names, size := n.list(runDir)
	if diff := cmp.Diff(runFiles, names); diff != "" || size > 6000 {
		t.Errorf("the run folder holds %d bytes, in (-want +got):\n%s", size, diff)
	}
}

// fill mounts a small disk on a folder, and fills it.
func (n *testNode) fill(dir, options string) {
	n.t.Helper()
	n.must(os.MkdirAll(n.Path(dir), 0o755))
	n.must(n.Do(func() error { return unix.Mount("tmpfs", dir, "tmpfs", 0, "size=16k,"+options) }))
	if err := os.WriteFile(n.Path(dir+"/ballast"), make([]byte, 1<<20), 0o600); !errors.Is(err, unix.ENOSPC) {
		n.t.Fatalf("filling %s: %v", dir, err)
	}
}

func TestOnAFullDiskThePoolWorksAndNoDelWaits(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.fill(runDir, "nr_inodes=100")
	n.fill(filepath.Dir(logFile), "nr_inodes=100")
	n.wantWorkingPool(true)
}

func TestWithNoRoomForALockOnlyDelGoesOn(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.fill(runDir, "nr_inodes=2")
	n.fill(filepath.Dir(logFile), "nr_inodes=2")
	s := n.sandbox("pod")
	for _, dir := range []string{runDir, "/etc/sluice-test", runDir + "/ballast"} { // full, read-only, a file
		config := wrap(object{"runDir": dir}, puppet("a", nil))
		n.start("ADD", s, config).failsWith(5, "runDir")
		n.start("DEL", s, config).succeeds()
	}
	n.wantRuns("DEL pod a", "DEL pod a", "DEL pod a")
}
