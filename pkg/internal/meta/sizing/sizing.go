// Package sizing says how many workers a pool has when the config sets no number.
//
// The pool has its usual size, or more for delegates that were seen to spend most of their
// time waiting. If every worker is taken while a CPU is idle, they must be waiting now, and
// it grows further. It is never larger than the memory allows.
//
// The size is worked out afresh for each call. All that is stored is a profile of the delegates.
package sizing

import (
	"path/filepath"
	"runtime"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/sys/lockfile"
	"github.com/sluice-cni/sluice/pkg/internal/sys/usage"
)

// Ceiling is the most workers that a pool grows to: more than a node has pods.
const Ceiling = 512

// A reading of the memory is used for this long. With room for the largest pool there is no
// hurry, and the reading that a call took before it queued keeps the head's turn short.
const (
	scarceMemoryEvery = 10 * time.Millisecond
	ampleMemoryEvery  = time.Second
)

// A Sizer sizes the pool for one call. It is not safe for concurrent use.
type Sizer struct {
	file        lockfile.File // the zero File if it cannot be opened; then no profile is known
	key         uint64
	profile     profile
	memoryLimit int
	measured    time.Time
}

// Open returns a Sizer. Calls with the same key are expected to do the same work.
func Open(runDir string, key uint64) *Sizer {
	f, _ := lockfile.Open(filepath.Join(runDir, profileFile))
	s := &Sizer{file: f, key: key}
	s.measure()
	return s
}

// Close ends the call's use of the Sizer.
func (s *Sizer) Close() { s.file.Release() }

func (s *Sizer) measure() {
	if age := time.Since(s.measured); age >= ampleMemoryEvery || (age >= scarceMemoryEvery && s.memoryLimit < Ceiling) {
		s.profile = s.load()
		s.memoryLimit, s.measured = s.profile.fitIn(usage.MemoryLeft()), time.Now()
	}
}

// Size returns the workers that the pool has while no CPU is idle.
func (s *Sizer) Size(usual int) int {
	s.measure()
	return min(max(usual, s.profile.toOccupy(runtime.NumCPU())), s.memoryLimit)
}

// MemoryLimit returns the most calls like this one that the memory allows at once.
func (s *Sizer) MemoryLimit() int {
	s.measure()
	return s.memoryLimit
}

// CPUIsSpare reports whether a CPU has nothing to do, or is about to.
func CPUIsSpare() bool {
	const passing = 2 // threads of this call, and of the one that has just woken it
	runnable, ok := usage.Runnable()
	return ok && runnable <= runtime.NumCPU()+passing
}
