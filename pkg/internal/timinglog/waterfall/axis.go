package waterfall

import (
	"fmt"
	"math"
)

type axis struct {
	end   float64
	Ticks []tick
}

type tick struct {
	At    float64
	Label string
}

// newAxis reaches to at least end in a few steps of 1, 2 or 5 times a power of ten times unit.
func newAxis(end, unit float64, label func(float64) string) axis {
	const mostSteps = 9
	step := unit
	for i := 0; step*mostSteps < end; i++ {
		step *= []float64{2, 2.5, 2}[i%3]
	}
	steps := max(1, int(math.Ceil(end/step)))
	a := axis{end: step * float64(steps)}
	for i := range steps + 1 {
		a.Ticks = append(a.Ticks, tick{a.percent(step * float64(i)), label(step * float64(i))})
	}
	return a
}

func timeAxis(ms float64) axis {
	step, size, name := 1.0, 1.0, "ms"
	switch {
	case ms > 3*3600e3:
		step, size, name = 3600e3, 3600e3, "h"
	case ms > 300e3:
		step, size, name = 60e3, 60e3, "min"
	case ms > 1000:
		size, name = 1000, "s"
	}
	return newAxis(ms, step, func(ms float64) string { return fmt.Sprintf("%g %s", ms/size, name) })
}

func (a axis) percent(value float64) float64 { return math.Round(value/a.end*1e5) / 1000 }
