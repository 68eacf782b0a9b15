package report

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice-cni/sluice/pkg/timing"
)

// A burst is at least minBurst ADDs, with never more than burstGap in which none ran.
const (
	minBurst  = 3
	burstGap  = 2 * time.Second
	maxBursts = 1000
)

// A Burst is ADDs that came close together.
type Burst struct {
	Start  time.Time `json:"start"`
	End    time.Time `json:"end"`
	Adds   int       `json:"adds"`
	Failed int       `json:"failed"`
	First  *Ready    `json:"first"` // nil if every ADD failed
	Last   *Ready    `json:"last"`
}

// Ready says when a pod had its network.
type Ready struct {
	Pod     string  `json:"pod"`
	AfterMs float64 `json:"afterMs"` // since the burst's start
}

// An addList holds what bursts need of every ADD. It has almost no pointers, so
// a million cost the garbage collector little.
type addList struct {
	adds  []add
	names names
}

type add struct {
	start, end int64 // in Unix microseconds
	pod        nameRef
	failed     bool
}

func (l *addList) add(r *timing.Record) {
	l.adds = append(l.adds, add{r.Time.UnixMicro(), End(r).UnixMicro(), l.names.put(Pod(r)), r.Outcome != timing.OK})
}

// bursts returns the largest bursts, and how many there are in all.
func (l *addList) bursts() (bursts []Burst, count int) {
	slices.SortFunc(l.adds, func(a, b add) int { return cmp.Compare(a.start, b.start) })
	bursts = []Burst{}
	for rest := l.adds; len(rest) > 0; {
		n, end := 1, rest[0].end
		for ; n < len(rest) && rest[n].start <= end+burstGap.Microseconds(); n++ {
			end = max(end, rest[n].end)
		}
		if n >= minBurst {
			count++
			if bursts = append(bursts, l.burst(rest[:n], end)); len(bursts) >= 4*maxBursts {
				bursts = Largest(bursts, maxBursts)
			}
		}
		rest = rest[n:]
	}
	return Largest(bursts, maxBursts), count
}

func (l *addList) burst(adds []add, end int64) Burst {
	start := adds[0].start
	b := Burst{Start: time.UnixMicro(start).UTC(), End: time.UnixMicro(end).UTC(), Adds: len(adds)}
	var first, last *add
	for i, a := range adds {
		if a.failed {
			b.Failed++
			continue
		}
		if first == nil || a.end < first.end {
			first = &adds[i]
		}
		if last == nil || a.end >= last.end {
			last = &adds[i]
		}
	}
	ready := func(a *add) *Ready {
		return &Ready{l.names.get(a.pod), float64(a.end-start) / 1000}
	}
	if first != nil {
		b.First, b.Last = ready(first), ready(last)
	}
	return b
}

// Largest returns the n largest bursts in order of time. Of equal ones it keeps the later.
func Largest(bursts []Burst, n int) []Burst {
	bursts = slices.Clone(bursts)
	slices.SortFunc(bursts, func(a, b Burst) int { return cmp.Or(cmp.Compare(b.Adds, a.Adds), b.Start.Compare(a.Start)) })
	bursts = bursts[:min(n, len(bursts))]
	slices.SortFunc(bursts, func(a, b Burst) int { return a.Start.Compare(b.Start) })
	return bursts
}
