package bench

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/report"
	"github.com/sluice-cni/sluice/pkg/timing"
)

// Version is the version of a Result's JSON. Keys may be added within one.
const Version = 1

// A Result is a whole run.
type Result struct {
	V        int       `json:"v"`
	Settings Settings  `json:"settings"`
	Machine  Machine   `json:"machine"`
	Arms     []Summary `json:"arms"`
	LeftOut  []LeftOut `json:"leftOut"`
	Warnings []string  `json:"warnings"`
}

// LeftOut names an arm that could not run.
type LeftOut struct {
	Arm string `json:"arm"`
	Why string `json:"why"`
}

// A Summary is one arm's rounds.
type Summary struct {
	Name    string         `json:"name"`
	About   string         `json:"about"`
	Traffic bool           `json:"traffic"` // false for a stand-in, which connects nothing
	Add     Figures        `json:"add"`
	Del     Figures        `json:"del"`
	ReadyMs []float64      `json:"readyMs"`          // when each pod of the median round was ready
	Phases  []report.Phase `json:"phases,omitempty"` // of the ADDs, from the timing log
	Log     string         `json:"log,omitempty"`    // where that was kept
}

// Figures describe one verb. A pod's time counts from when its call was due,
// and only pods that succeeded count.
type Figures struct {
	PodsPerSecond Spread `json:"podsPerSecond"`
	FirstMs       Spread `json:"firstMs"`
	MedianMs      Spread `json:"medianMs"`
	P99Ms         Spread `json:"p99Ms"`
	LastMs        Spread `json:"lastMs"`
	CPUMs         Spread `json:"cpuMs"` // the plugins' and Open vSwitch's
	OVSCPUMs      Spread `json:"ovsCpuMs"`
	PeakMB        Spread `json:"peakMB"`
	Failures      int    `json:"failures"` // in all rounds together
	FirstError    string `json:"firstError,omitempty"`
}

// A Spread is one figure over the rounds.
type Spread struct {
	Median float64 `json:"median"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
}

func spreadOf(values []float64) Spread {
	slices.Sort(values)
	last := len(values) - 1
	return Spread{Median: (values[last/2] + values[(last+1)/2]) / 2, Min: values[0], Max: values[last]}
}

// Failures counts the calls that failed in any arm.
func (r *Result) Failures() (n int) {
	for _, a := range r.Arms {
		n += a.Add.Failures + a.Del.Failures
	}
	return n
}

func summarise(s Settings, a Arm, rounds []*round) (Summary, error) {
	var adds, dels []wave
	var log []byte
	for _, r := range rounds {
		adds, dels, log = append(adds, r.add), append(dels, r.del), append(log, r.log...)
	}
	sum := Summary{Name: a.Name, About: a.About, Traffic: a.connects(), Add: figures(adds), Del: figures(dels)}
	slices.SortFunc(adds, func(x, y wave) int { return cmp.Compare(quantile(x.ready(), 1), quantile(y.ready(), 1)) })
	sum.ReadyMs = adds[(len(adds)-1)/2].ready()
	if len(log) == 0 {
		return sum, nil
	}

	timed := map[string]bool{}
	for _, c := range adds[0].calls {
		timed[c.pod.runtime.ContainerID] = true
	}
	phases := report.New()
	err := new(report.Input).Read(a.Name, bytes.NewReader(log), func(r timing.Record) {
		if r.Command == cni.Add && timed[r.ContainerID] {
			phases.Add(r)
		}
	})
	for _, command := range phases.Report().Commands {
		sum.Phases = command.Phases
	}
	if err == nil && s.LogDir != "" {
		sum.Log = filepath.Join(s.LogDir, a.Name+".jsonl")
		if err = os.WriteFile(sum.Log, log, 0o644); err != nil {
			err = fmt.Errorf("keeping the timing log: %w", err)
		}
	}
	return sum, err
}

func figures(waves []wave) Figures {
	over := func(figure func(wave) float64) Spread {
		values := make([]float64, len(waves))
		for i, w := range waves {
			values[i] = figure(w)
		}
		return spreadOf(values)
	}
	took := func(q float64) Spread {
		return over(func(w wave) float64 {
			return quantile(w.times(func(c *call) time.Duration { return c.returned - c.due }), q)
		})
	}
	f := Figures{
		FirstMs: took(0), MedianMs: took(0.5), P99Ms: took(0.99), LastMs: took(1),
		PodsPerSecond: over(func(w wave) float64 { return 1000 * float64(len(w.ready())) / max(quantile(w.ready(), 1), 1e-3) }),
		CPUMs:         over(func(w wave) float64 { return ms(w.cost.plugins + w.cost.ovs) }),
		OVSCPUMs:      over(func(w wave) float64 { return ms(w.cost.ovs) }),
		PeakMB:        over(func(w wave) float64 { return float64(w.cost.memory) / 1e6 }),
	}
	for _, w := range waves {
		for _, c := range w.calls {
			if c.err != nil {
				f.Failures++
				f.FirstError = cmp.Or(f.FirstError, c.err.Error())
			}
		}
	}
	return f
}

func (w wave) ready() []float64 { return w.times(func(c *call) time.Duration { return c.returned }) }

// times returns a time for each call that succeeded, in order.
func (w wave) times(of func(*call) time.Duration) []float64 {
	times := []float64{}
	for _, c := range w.calls {
		if c.err == nil {
			times = append(times, ms(of(c)))
		}
	}
	slices.Sort(times)
	return times
}

// quantile returns the least of the sorted values that the share q of them keep to.
func quantile(sorted []float64, q float64) float64 {
	if len(sorted) == 0 {
		return 0
	}
	return sorted[max(0, int(math.Ceil(q*float64(len(sorted))))-1)]
}

func ms(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
