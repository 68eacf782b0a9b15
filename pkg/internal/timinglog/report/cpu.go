package report

import (
	"fmt"
	"math"

	"github.com/sluice-cni/sluice/pkg/timing"
)

// CPU is how busy the CPUs were as ADDs ended, on average.
type CPU struct {
	Load     float64 `json:"load"`               // threads that were running or waiting to, for each CPU
	Pressure float64 `json:"pressure,omitempty"` // the percentage of time in which some thread waited
}

func (c CPU) String() string {
	text := fmt.Sprintf("%.1f threads ready to run for each CPU", c.Load)
	if c.Pressure > 0 {
		text += fmt.Sprintf(" and a CPU pressure of %.0f%%", c.Pressure)
	}
	return text
}

// A CPUTally averages the figures of the records that have them. The zero CPUTally is empty.
type CPUTally struct {
	sum   CPU
	count float64
}

// Add counts one record.
func (t *CPUTally) Add(r *timing.Record) {
	if r.Load > 0 || r.CPUPressure > 0 {
		t.sum.Load, t.sum.Pressure, t.count = t.sum.Load+r.Load, t.sum.Pressure+r.CPUPressure, t.count+1
	}
}

// Sum returns the averages, or nil if no record had the figures.
func (t *CPUTally) Sum() *CPU {
	if t.count == 0 {
		return nil
	}
	return &CPU{math.Round(10*t.sum.Load/t.count) / 10, math.Round(t.sum.Pressure / t.count)}
}

// Short reports whether the node was short of CPU. Pressure alone does not show that,
// since pods that are throttled at their own limits raise it on an idle node.
func (t *CPUTally) Short() bool {
	c := t.Sum()
	return c != nil && (c.Load >= 3 || (c.Load >= 1.5 && c.Pressure >= 80))
}
