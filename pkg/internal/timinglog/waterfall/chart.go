package waterfall

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/report"
	"github.com/sluice-cni/sluice/pkg/timing"
)

// namedRows is how many bars fit on a screen with their names.
const namedRows = 32

// A chart is a waterfall and its curve of pods ready. Lengths are percentages of an axis.
type chart struct {
	Title   string
	Aligned bool // each bar starts at zero
	Named   bool
	Legend  []swatch
	Bars    []bar
	Axis    axis

	Curve     string // an SVG path
	CurveAxis axis
	CountAxis axis
	Summary   string
}

type bar struct {
	Pod, Tip, Total string
	Failed          bool
	Segments        []segment
}

type segment struct {
	Class    string
	X, Width float64
}

type swatch struct{ Class, Name string }

// A palette gives each phase its CSS class.
type palette []report.Phase

func newPalette(phases []report.Phase) palette {
	return slices.DeleteFunc(slices.Clone(phases), func(p report.Phase) bool { return p.Kind != report.Delegate })
}

func (p palette) class(part report.Part) string {
	const colours = 6 // d0 to d5 in page.css
	if part.Kind != report.Delegate {
		return string(part.Kind)
	}
	return fmt.Sprint("d", max(0, slices.IndexFunc(p, func(d report.Phase) bool { return d.Name == part.Name }))%colours)
}

// newChart draws ADDs that are sorted by their start.
func newChart(adds []timing.Record, colours palette, aligned bool) chart {
	c := chart{Aligned: aligned, Named: len(adds) <= namedRows}
	since := func(t time.Time) float64 { return float64(t.UnixMicro()-adds[0].Time.UnixMicro()) / 1000 }
	var ready []float64
	var span, longest float64
	for _, r := range adds {
		end := since(report.End(&r))
		span, longest = max(span, end), max(longest, r.TotalMs)
		if r.Outcome == timing.OK {
			ready = append(ready, end)
		}
	}
	c.CurveAxis = timeAxis(span)
	if c.Axis = c.CurveAxis; aligned {
		c.Axis = timeAxis(longest)
	}
	for _, r := range adds {
		start := since(r.Time)
		if aligned {
			start = 0
		}
		c.addBar(&r, start, colours)
	}
	if len(ready) < len(adds) {
		c.Legend = append(c.Legend, swatch{"failed", "failed"})
	}
	c.drawCurve(ready, len(adds))
	return c
}

func (c *chart) addBar(r *timing.Record, at float64, colours palette) {
	b := bar{Pod: console.Text(report.Pod(r)), Total: console.Ms(r.TotalMs), Failed: r.Outcome != timing.OK}
	tip := []string{b.Pod + ": " + b.Total}
	for _, part := range report.AppendParts(nil, r) {
		s := swatch{colours.class(part), console.Text(part.Name)}
		if !slices.Contains(c.Legend, s) {
			c.Legend = append(c.Legend, s)
		}
		if width := c.Axis.percent(part.Ms); width > 0 {
			b.Segments = append(b.Segments, segment{s.Class, c.Axis.percent(at), width})
		}
		tip = append(tip, s.Name+" "+console.Ms(part.Ms))
		at += part.Ms
	}
	if b.Failed {
		const mark = 0.8
		b.Segments = append(b.Segments, segment{"failed", min(c.Axis.percent(at), 100-mark), mark})
		tip = append(tip, "failed: "+console.Text(r.Error))
	}
	b.Tip = strings.Join(tip, "\n")
	c.Bars = append(c.Bars, b)
}

func (c *chart) drawCurve(ready []float64, adds int) {
	slices.Sort(ready)
	c.CountAxis = newAxis(float64(adds), 1, func(n float64) string { return console.Number(int(n)) })
	var path strings.Builder
	path.WriteString("M0 100")
	for i, ms := range ready {
		fmt.Fprintf(&path, "H%gV%g", c.CurveAxis.percent(ms), c.CountAxis.percent(c.CountAxis.end-float64(i+1)))
	}
	c.Curve = path.String() + "H100"
	c.Summary = "none became ready"
	if n := len(ready); n > 0 {
		c.Summary = fmt.Sprintf("first after %s, half after %s, last after %s", console.Ms(ready[0]), console.Ms(ready[(n-1)/2]), console.Ms(ready[n-1]))
	}
}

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
