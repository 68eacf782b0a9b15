package wrapper_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
)

var runFiles = []string{"calls.v1", "queue.v1", "sandboxes.v1"}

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
func (n *testNode) wantWorkingPool() {
	n.t.Helper()
	config := wrap(object{"workers": 2}, puppet("a", acts{"ADD": hold}))
	var calls []*call
	for i := range 6 {
		calls = append(calls, n.start("ADD", crowd("pod", i), config))
	}
	n.awaitRuns(2)
	unwanted := n.start("ADD", crowd("unwanted", 0), config).blocks(aWorker)
	time.Sleep(200 * time.Millisecond) // it looks for a DEL once by itself; after that it must be woken
	n.start("DEL", crowd("unwanted", 0), config).succeeds()
	unwanted.failsWith(11)
	n.releaseAll()
	allSucceed(calls...)
	if got := peak(n.history(), isAdd); got != 2 {
		n.t.Errorf("%d ADDs ran at peak, want 2", got)
	}
}

func TestJunkInTheRunFolderDoesNoHarm(t *testing.T) {
	t.Parallel()
	noise := make([]byte, 100_001)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(noise)
	for name, put := range map[string]func(path string) error{
		"noise":      func(path string) error { return os.WriteFile(path, noise, 0o600) },
		"ones":       func(path string) error { return os.WriteFile(path, bytes.Repeat([]byte{0xff}, 9999), 0) },
		"a terabyte": func(path string) error { return errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, 1<<40)) },
		"a folder":   func(path string) error { return os.MkdirAll(path+"/deep/er", 0o700) },
		"a pipe":     func(path string) error { return unix.Mkfifo(path, 0o600) },
		"a socket":   func(path string) error { return unix.Mknod(path, unix.S_IFSOCK|0o600, 0) },
		"a link":     func(path string) error { return os.Symlink("/run/precious", path) },
		"a loop":     func(path string) error { return os.Symlink(filepath.Base(path), path) },
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			n.write("/run/precious", []byte("untouched"))
			n.must(os.Mkdir(n.Path(runDir), 0o700))
			for _, file := range append([]string{"stranger"}, runFiles...) {
				n.must(put(n.Path(filepath.Join(runDir, file))))
			}
			n.wantWorkingPool()
			if got, _ := os.ReadFile(n.Path("/run/precious")); string(got) != "untouched" {
				t.Errorf("a file outside the run folder now holds %.40q", got)
			}
		})
	}
}

func TestTheRunFolderMayBeRemovedWhenIdle(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.start("ADD", n.sandbox("first"), wrap(nil, puppet("a", nil))).succeeds()
	n.must(os.RemoveAll(n.Path(runDir)))
	n.wantWorkingPool()
}

func TestTheRunFolderDoesNotGrowWithPodsOrNamespaces(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	for i := range 150 {
		s := crowd(fmt.Sprint("ns", i), i)
		n.start([]string{"ADD", "DEL"}[i%2], s, wrap(nil, puppet("a", nil))).succeeds()
	}
	// One call at a time uses one of the first four entries of the table, and one note a pool.
	names, size := n.list(runDir)
	if diff := cmp.Diff(runFiles, names); diff != "" || size > 2500 {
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
	n.wantWorkingPool()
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
