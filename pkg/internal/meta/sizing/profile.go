package sizing

import (
	"cmp"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/meta/cell"
)

// profileFile's name carries the version of its layout: a cell for each key, placed by the
// key. Two keys that share a place erase each other's profile, which errs toward a small pool.
const (
	profileFile = "profiles.v1"
	places      = 61
	placeSize   = 48
)

// The memory that a running call is taken to need, in bytes.
const (
	unknownMemory = 128 << 20 // until one has succeeded
	leastMemory   = 4 << 20   // a built-in delegate, which starts no process
)

// A profile is what one verb of one chain of delegates takes. What is not known is zero.
type profile struct {
	memory    int64         // the peak resident size of its largest process
	took, cpu time.Duration // of a quick call on a node with CPU to spare
}

// fitIn gives the delegates half of the memory that is left, as if none of those that are
// running had taken any yet. The other half is for the calls that are still arriving, at about
// 1 MB each, and for the runtime. One call may always run.
func (p profile) fitIn(left int64) int {
	return int(min(max(1, left/2/cmp.Or(p.memory, unknownMemory)), 1<<20))
}

// toOccupy returns twice the calls that it takes, on average, to keep the CPUs busy. With
// fewer, a burst would queue behind delegates that only wait, just while its own arrival
// leaves no CPU idle to show that.
func (p profile) toOccupy(cpus int) int {
	if p.cpu <= 0 {
		return 0
	}
	return int(min(2*float64(cpus)*float64(p.took)/float64(p.cpu), Ceiling))
}

// longestFirst bounds the first time that is believed. The first call after a boot often waits for a daemon.
const longestFirst = 500 * time.Millisecond

// update follows at once whatever makes the pool smaller, and the rest by degrees: a call
// that waits for other calls takes long. One that failed may have ended before it took its memory.
func (p profile) update(seen profile, succeeded bool) profile {
	if !succeeded {
		if seen.memory > cmp.Or(p.memory, unknownMemory) {
			p.memory = seen.memory
		}
		return p
	}
	p.memory = max(leastMemory, seen.memory, p.memory-p.memory/16)
	if seen.took > 0 {
		p.took, p.cpu = min(seen.took, cmp.Or(p.took+p.took/256, longestFirst)), seen.cpu
	}
	return p
}

// Learn adds this process's call to the profile. took is its delegates' time.
func (s *Sizer) Learn(took time.Duration, succeeded bool) {
	var self, children unix.Rusage
	if s.file.File == nil || unix.Getrusage(unix.RUSAGE_SELF, &self) != nil || unix.Getrusage(unix.RUSAGE_CHILDREN, &children) != nil {
		return
	}
	seen := profile{memory: children.Maxrss << 10}
	if CPUIsSpare() { // or the time may be that of waiting for a CPU
		seen.took, seen.cpu = took, time.Duration(self.Utime.Nano()+self.Stime.Nano()+children.Utime.Nano()+children.Stime.Nano())
	}
	p := s.load().update(seen, succeeded)
	_, _ = s.file.WriteAt(cell.Encode("", int64(s.key), p.memory, int64(p.took), int64(p.cpu)), s.offset()) // on a full disk it stays unknown
}

func (s *Sizer) offset() int64 { return int64(s.key%places) * placeSize }

func (s *Sizer) load() profile {
	if s.file.File == nil {
		return profile{}
	}
	var data [placeSize]byte
	var key, memory, took, cpu int64
	n, _ := s.file.ReadAt(data[:], s.offset())
	if _, ok := cell.Decode(data[:n], &key, &memory, &took, &cpu); !ok || uint64(key) != s.key {
		return profile{}
	}
	return profile{memory, time.Duration(took), time.Duration(cpu)}
}
