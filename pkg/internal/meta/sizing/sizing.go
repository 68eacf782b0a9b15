// Package sizing says how many workers a pool has when the config sets no number.
//
// The pool has its usual size while the CPU is busy. While a CPU is idle, and every
// worker is taken, the delegates must be waiting for something, and it grows. It is
// never larger than the memory allows.
//
// The size is worked out afresh for each call, so there is none to go stale. All that is
// stored is how much memory the delegates took.
package sizing

import (
	"path/filepath"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/meta/cell"
	"github.com/sluice-cni/sluice/pkg/internal/sys/lockfile"
	"github.com/sluice-cni/sluice/pkg/internal/sys/usage"
)

// Ceiling is the most workers that a pool grows to: more than a node has pods.
const Ceiling = 512

// What a running call is taken to need, in bytes.
const (
	unknownNeed = 128 << 20 // until one has finished
	leastNeed   = 4 << 20   // a built-in delegate, which starts no process
)

// needsFile's name carries the version of its layout: cells of a key and its need, placed by
// the key. Keys that share a place make each other unknown again, which is only cautious.
const (
	needsFile = "memory.v1"
	needCells = 61
	cellSize  = 32
)

// memoryEvery is how long a reading of the memory is used for.
const memoryEvery = 10 * time.Millisecond

// A Sizer sizes the pool for one call. It is not safe for concurrent use.
type Sizer struct {
	file     lockfile.File // may be the zero File
	key      uint64
	fits     int
	measured time.Time
}

// Open returns a Sizer. Calls with the same key are expected to need the same memory.
func Open(runDir string, key uint64) *Sizer {
	f, _ := lockfile.Open(filepath.Join(runDir, needsFile)) // without it, every need is unknown
	return &Sizer{file: f, key: key}
}

// Close ends the call's use of the Sizer.
func (s *Sizer) Close() { s.file.Release() }

// MemoryLimit returns the most calls like this one that the memory allows at once.
func (s *Sizer) MemoryLimit() int {
	if time.Since(s.measured) >= memoryEvery {
		need, known := s.need()
		if !known {
			need = unknownNeed
		}
		s.fits, s.measured = fits(usage.MemoryLeft(), need), time.Now()
	}
	return s.fits
}

// fits gives the delegates half of what is left, as if none of those that are running had
// taken anything yet. The other half is for the calls that are still arriving, at about
// 1 MB each, and for the runtime. One call may always run.
func fits(left, need int64) int { return int(min(max(1, left/2/need), 1<<20)) }

// CPUIsSpare reports whether a CPU has nothing to do, or is about to. The threads that are
// runnable include this call's, and those of the call that has just woken it.
func CPUIsSpare() bool {
	runnable, ok := usage.Runnable()
	return ok && runnable <= 2*runtime.NumCPU()
}

// Learn stores the memory that this process's delegates took. A larger need counts at
// once, and a smaller one by degrees, since a call that fails early takes little.
func (s *Sizer) Learn() {
	var children unix.Rusage
	if s.file.File == nil || unix.Getrusage(unix.RUSAGE_CHILDREN, &children) != nil {
		return
	}
	before, _ := s.need()
	need := max(leastNeed, children.Maxrss<<10, before-before/16)
	_, _ = s.file.WriteAt(cell.Encode("", int64(s.key), need), s.offset()) // on a full disk it stays unknown
}

func (s *Sizer) offset() int64 { return int64(s.key%needCells) * cellSize }

func (s *Sizer) need() (bytes int64, known bool) {
	if s.file.File == nil {
		return 0, false
	}
	var data [cellSize]byte
	var key int64
	n, _ := s.file.ReadAt(data[:], s.offset())
	if _, ok := cell.Decode(data[:n], &key, &bytes); !ok || uint64(key) != s.key || bytes < leastNeed {
		return 0, false
	}
	return bytes, true
}
