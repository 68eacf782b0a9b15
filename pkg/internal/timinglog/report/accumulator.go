package report

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/timing"
)

var verbs = []string{cni.Add, cni.Del, cni.Check, cni.GC}

const maxNodes = 100

// An Accumulator sums up records, which may come in any order. It keeps about
// 60 bytes for each. It is not safe for concurrent use.
type Accumulator struct {
	// Top is how many of the slowest ADDs to keep. Set it before the first Add.
	Top int
	// Multus says that the node runs networks outside Sluice, of which there are no records.
	Multus bool

	nodes     []string
	from, to  time.Time
	tallies   map[string]*tally
	failures  failures
	adds      addList
	slowest   []timing.Record
	holds     Holds
	workers   Workers
	workersAt time.Time // when an ADD saw workers.Latest
}

// New returns an empty Accumulator that keeps the ten slowest ADDs.
func New() *Accumulator {
	return &Accumulator{Top: 10, tallies: map[string]*tally{}, failures: failures{}}
}

// Add counts one record. It may keep r.Delegates.
func (a *Accumulator) Add(r timing.Record) {
	if r.Command == timing.Start || r.Outcome == timing.Deferred {
		a.holds.add(&r)
		return
	}
	if len(a.tallies) == 0 || r.Time.Before(a.from) {
		a.from = r.Time
	}
	if end := End(&r); end.After(a.to) {
		a.to = end
	}
	if r.Node != "" && len(a.nodes) < maxNodes && !slices.Contains(a.nodes, r.Node) {
		a.nodes = append(a.nodes, r.Node)
	}
	t := a.tallies[r.Command]
	if t == nil {
		t = new(tally)
		a.tallies[r.Command] = t
	}
	t.add(&r)
	if r.Outcome != timing.OK {
		a.failures.add(&r)
	}
	if r.Command != cni.Add {
		return
	}
	a.adds.add(&r)
	a.addWorkers(&r)
	at, _ := slices.BinarySearchFunc(a.slowest, r, func(x, y timing.Record) int {
		return cmp.Or(cmp.Compare(y.UnpacedMs(), x.UnpacedMs()), x.Time.Compare(y.Time))
	})
	if at < a.Top {
		a.slowest = slices.Insert(a.slowest[:min(len(a.slowest), a.Top-1)], at, r)
	}
}

func (a *Accumulator) addWorkers(r *timing.Record) {
	if r.Workers <= 0 {
		return
	}
	w := &a.workers
	w.Min, w.Max = min(cmp.Or(w.Min, r.Workers), r.Workers), max(w.Max, r.Workers)
	if at := r.Time.Add(time.Duration((r.LockMs + r.QueueMs) * float64(time.Millisecond))); !at.Before(a.workersAt) {
		w.Latest, a.workersAt = r.Workers, at
	}
}

// Report sums up the records so far.
func (a *Accumulator) Report() Report {
	r := Report{
		V: Version, From: a.from.UTC(), To: a.to.UTC(), Commands: []Command{},
		Failures: a.failures.list(), Slowest: append([]timing.Record{}, a.slowest...),
	}
	for _, verb := range verbs {
		if t := a.tallies[verb]; t != nil {
			r.Commands = append(r.Commands, Command{verb, len(t.total.times), t.failed, t.phases()})
			r.Calls += len(t.total.times)
		}
	}
	r.Bursts, r.BurstCount = a.adds.bursts()
	if workers := a.workers; workers.Max > 0 {
		r.Workers = &workers
	}
	if holds := a.holds; holds != (Holds{}) {
		r.Holds = &holds
	}
	if adds := a.tallies[cni.Add]; adds != nil {
		r.Steps, r.CPU = adds.withShares(adds.steps), adds.cpu.Sum()
	}
	r.Nodes = slices.Sorted(slices.Values(a.nodes))
	r.conclude(a.tallies[cni.Add], a.Multus)
	r.Advice += r.Holds.sentences()
	return r
}
