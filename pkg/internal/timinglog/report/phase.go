package report

import (
	"cmp"
	"math"
	"slices"
	"strconv"

	"github.com/sluice-cni/sluice/pkg/timing"
)

// maxSeries keeps a log with ever new delegates from making an endless table.
const maxSeries = 64

// A series is every time that one phase took. Single precision is a millionth
// of the value, and halves the memory.
type series struct {
	kind    Kind
	name    string
	times   []float32
	sum     float64
	slowSum float64 // over the calls that were slow
}

// A tally sums up the calls of one verb.
type tally struct {
	series       []*series
	steps        []*series
	cpu, slowCPU CPUTally // of all calls, and of the slow ones
	total        series
	unpaced      series // the total apart from pacing, by which a call is slow or not
	failed, slow int
	parts        []Part // scratch space
}

func (t *tally) add(r *timing.Record) {
	slow := r.UnpacedMs() >= slowMs
	if slow {
		t.slow++
		t.slowCPU.Add(r)
	}
	t.cpu.Add(r)
	t.addSteps(r, slow)
	if r.Outcome != timing.OK {
		t.failed++
	}
	t.total.add(r.TotalMs, slow)
	t.unpaced.add(microseconds(r.UnpacedMs()), slow)
	t.parts = AppendParts(t.parts[:0], r)
	for _, part := range t.parts {
		t.find(part).add(part.Ms, slow)
	}
}

func (t *tally) addSteps(r *timing.Record, slow bool) {
	for _, step := range r.Steps {
		if i := slices.IndexFunc(t.steps, func(s *series) bool { return s.name == step.Name }); i >= 0 {
			t.steps[i].add(step.Ms, slow)
		} else if len(t.steps) < maxSeries {
			t.steps = append(t.steps, &series{kind: Step, name: step.Name})
			t.steps[len(t.steps)-1].add(step.Ms, slow)
		}
	}
}

func (t *tally) find(part Part) *series {
	const overflow = "(other delegates)"
	for _, s := range t.series {
		if s.kind == part.Kind && s.name == part.Name {
			return s
		}
	}
	if len(t.series) >= maxSeries && part.Kind == Delegate && part.Name != overflow {
		return t.find(Part{Kind: Delegate, Name: overflow})
	}
	t.series = append(t.series, &series{kind: part.Kind, name: part.Name})
	return t.series[len(t.series)-1]
}

func (t *tally) phases() []Phase {
	order := []Kind{Lock, Pace, Queue, Delegate, Rollback, Other}
	slices.SortStableFunc(t.series, func(a, b *series) int {
		return cmp.Compare(slices.Index(order, a.kind), slices.Index(order, b.kind))
	})
	t.total.kind, t.total.name = Total, string(Total)
	return t.withShares(append(slices.Clone(t.series), &t.total))
}

func (t *tally) withShares(all []*series) (phases []Phase) {
	for _, s := range all {
		p := s.phase()
		if t.total.sum > 0 {
			p.Share = math.Round(s.sum/t.total.sum*1e4) / 1e4
		}
		phases = append(phases, p)
	}
	return phases
}

// Spread returns the phase that took these times, of which there must be one, out of totalMs.
func Spread(kind Kind, name string, ms []float64, totalMs float64) Phase {
	s, t := &series{kind: kind, name: name}, tally{total: series{sum: totalMs}}
	for _, one := range ms {
		s.add(one, false)
	}
	return t.withShares([]*series{s})[0]
}

// phase leaves out the share.
func (s *series) phase() Phase {
	slices.Sort(s.times)
	return Phase{
		Kind: s.kind, Name: s.name, Count: len(s.times),
		P50Ms: s.percentile(50), P90Ms: s.percentile(90), P99Ms: s.percentile(99), MaxMs: s.percentile(100),
	}
}

func (s *series) add(ms float64, slow bool) {
	s.times = append(s.times, float32(ms))
	s.sum += ms
	if slow {
		s.slowSum += ms
	}
}

// percentile takes the nearest rank in times, which must be sorted.
func (s *series) percentile(percent int) float64 {
	ms := s.times[(len(s.times)*percent+99)/100-1]
	// By way of decimal, so that 12.4 does not come back as 12.399999618.
	exact, _ := strconv.ParseFloat(strconv.FormatFloat(float64(ms), 'g', -1, 32), 64)
	return exact
}
