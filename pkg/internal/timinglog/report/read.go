package report

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/segmentio/encoding/json" // BenchmarkReport takes 3.0 s with it, and 7.2 s with the standard one
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/timing"
)

// maxLine is far more than the longest record that the meta-plugin writes.
const maxLine = 256 << 10

// Input says what was read.
type Input struct {
	Files        []string `json:"files"`
	Records      int      `json:"records"` // whether or not a filter let them through
	Damaged      int      `json:"damaged"` // lines that are not records
	FirstDamaged string   `json:"firstDamaged,omitempty"`
	Newer        int      `json:"newer"` // records of a later format version
}

// Read passes each record of a log to yield, and counts the other lines.
func (in *Input) Read(name string, log io.Reader, yield func(timing.Record)) error {
	in.Files = append(in.Files, name)
	lines := bufio.NewReaderSize(transform.NewReader(log, unicode.BOMOverride(transform.Nop)), maxLine)
	for number := 1; ; number++ {
		line, err := lines.ReadSlice('\n')
		for errors.Is(err, bufio.ErrBufferFull) {
			line = []byte("too long")
			_, err = lines.ReadSlice('\n')
		}
		if line = bytes.TrimSpace(line); len(line) > 0 {
			var r timing.Record
			switch broken := json.Unmarshal(line, &r); {
			case r.V > timing.Version:
				in.Newer++
			case broken == nil && sound(&r):
				in.Records++
				yield(r)
			default:
				if in.Damaged++; in.Damaged == 1 {
					in.FirstDamaged = fmt.Sprintf("%s:%d", name, number)
				}
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("reading %s: %w", name, err)
		}
	}
}

// sound reports whether a record is one that a call could have left.
func sound(r *timing.Record) bool {
	const yearMs = 365 * 24 * 3600 * 1000
	absurd := func(ms float64) bool { return ms < 0 || ms > yearMs }
	year := r.Time.Year()
	return r.V == timing.Version && year >= 1970 && year < 9000 && (slices.Contains(verbs, r.Command) || r.Command == timing.Start) &&
		(r.Outcome == timing.OK || r.Outcome == timing.Error || r.Outcome == timing.Timeout || r.Outcome == timing.Deferred) &&
		!absurd(r.LockMs) && !absurd(r.QueueMs) && r.PaceMs >= 0 && r.PaceMs <= r.QueueMs && !absurd(r.RollbackMs) && !absurd(r.TotalMs) &&
		!slices.ContainsFunc(r.Delegates, func(d timing.Delegate) bool { return absurd(d.Ms) }) &&
		!slices.ContainsFunc(r.Steps, func(s timing.Step) bool { return absurd(s.Ms) }) && !absurd(r.Load) && !absurd(r.CPUPressure)
}

// A Filter selects records. The zero Filter selects all.
type Filter struct {
	Since, Until time.Time // bounds on a call's start; Until itself is left out
	Namespaces   cni.Globs
	Pods         cni.Globs // patterns for a name, or for namespace/name
}

// Match reports whether the filter selects a record.
func (f Filter) Match(r *timing.Record) bool {
	return !r.Time.Before(f.Since) && (f.Until.IsZero() || r.Time.Before(f.Until)) &&
		(len(f.Namespaces) == 0 || f.Namespaces.Match(r.PodNamespace)) &&
		(len(f.Pods) == 0 || f.Pods.Match(r.PodName) || f.Pods.Match(Pod(r)))
}
