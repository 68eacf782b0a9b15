package droplog

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
)

// A Filter selects records. A pattern may match either end.
type Filter struct {
	Since, Until     time.Time
	Namespaces, Pods cni.Globs
}

// Match is always true of what was left out in that time, since it might have matched.
func (f Filter) Match(r Record) bool {
	picks := func(e End) bool {
		return (len(f.Namespaces) == 0 || (e.Namespace != "" && f.Namespaces.Match(e.Namespace))) &&
			(len(f.Pods) == 0 || (e.Pod != "" && (f.Pods.Match(e.Pod) || f.Pods.Match(e.Namespace+"/"+e.Pod))))
	}
	return !r.Last.Before(f.Since) && (f.Until.IsZero() || r.Time.Before(f.Until)) && (r.Reason == LeftOut || picks(r.From) || picks(r.To))
}

// A Summary joins the records of one denial. The zero Summary is empty.
type Summary struct {
	records []Record
	index   map[string]int
}

// Add takes a record in.
func (s *Summary) Add(r Record) {
	kind := r
	kind.Time, kind.Last, kind.Packets = time.Time{}, time.Time{}, 0
	key := string(kind.Line())
	i, seen := s.index[key]
	if !seen {
		if s.index == nil {
			s.index = map[string]int{}
		}
		s.index[key], s.records = len(s.records), append(s.records, r)
		return
	}
	sum := &s.records[i]
	if sum.Packets += r.Packets; r.Time.Before(sum.Time) {
		sum.Time = r.Time
	}
	if r.Last.After(sum.Last) {
		sum.Last = r.Last
	}
}

// Records returns them, the latest last.
func (s *Summary) Records() []Record {
	return slices.SortedStableFunc(slices.Values(s.records), func(a, b Record) int { return cmp.Or(a.Last.Compare(b.Last), a.Time.Compare(b.Time)) })
}
