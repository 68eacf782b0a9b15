package waterfall

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/report"
)

// namedRows is how many bars fit on a screen with their names.
const namedRows = 32

// A chart is a waterfall and its curve of pods that are done. Lengths are percentages of an axis.
type chart struct {
	Title   string
	Aligned bool // each bar starts at zero
	Named   bool
	Legend  []swatch
	Bars    []bar
	Axis    axis

	CurveTitle string
	Curve      string // an SVG path
	CurveAxis  axis
	CountAxis  axis
	Summary    string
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

// A row is what one bar shows: an ADD, or a pod's whole start.
type row struct {
	pod     string
	start   time.Time
	totalMs float64
	parts   []report.Part
	done    bool   // it counts in the curve
	open    bool   // it is still going on, and does not stretch the axis
	mark    string // what the red mark at its end stands for, if it has one
	problem string
}

// A style is what the charts of one page share.
type style struct {
	phases     []report.Phase // in the order of the legend
	curveTitle string
}

// class gives a phase its CSS class.
func (s style) class(part report.Part) string {
	const colours = 6 // d0 to d5 in page.css
	if part.Kind != report.Delegate {
		return string(part.Kind)
	}
	first := slices.IndexFunc(s.phases, func(p report.Phase) bool { return p.Kind == report.Delegate })
	return fmt.Sprint("d", max(0, s.place(part)-first)%colours)
}

func (s style) place(part report.Part) int {
	return slices.IndexFunc(s.phases, func(p report.Phase) bool { return p.Kind == part.Kind && p.Name == part.Name })
}

// newChart draws rows that are sorted by their start.
func newChart(rows []row, s style, aligned bool) chart {
	c := chart{Aligned: aligned, Named: len(rows) <= namedRows, CurveTitle: s.curveTitle}
	since := func(r row) float64 { return float64(r.start.UnixMicro()-rows[0].start.UnixMicro()) / 1000 }
	var done []float64
	var span, longest, longestEnded float64
	for _, r := range rows {
		if longest = max(longest, r.totalMs); !r.open {
			longestEnded = max(longestEnded, r.totalMs)
		}
	}
	if longestEnded > 0 {
		longest = min(longest, 1.5*longestEnded)
	}
	for _, r := range rows {
		if span = max(span, since(r)+min(r.totalMs, longest)); r.done {
			done = append(done, since(r)+r.totalMs)
		}
	}
	c.CurveAxis = timeAxis(span)
	if c.Axis = c.CurveAxis; aligned {
		c.Axis = timeAxis(longest)
	}
	for _, r := range rows {
		start := since(r)
		if aligned {
			start = 0
		}
		c.addBar(r, start, s)
	}
	c.addLegend(rows, s)
	c.drawCurve(done, len(rows))
	return c
}

func (c *chart) addLegend(rows []row, s style) {
	var parts []report.Part
	var mark string
	for _, r := range rows {
		mark = cmp.Or(mark, r.mark)
		for _, part := range r.parts {
			if part.Ms = 0; !slices.Contains(parts, part) {
				parts = append(parts, part)
			}
		}
	}
	slices.SortStableFunc(parts, func(a, b report.Part) int { return cmp.Compare(s.place(a), s.place(b)) })
	for _, part := range parts {
		c.Legend = append(c.Legend, swatch{s.class(part), console.Text(part.Name)})
	}
	if mark != "" {
		c.Legend = append(c.Legend, swatch{"failed", mark})
	}
}

func (c *chart) addBar(r row, at float64, s style) {
	b := bar{Pod: console.Text(r.pod), Total: console.Ms(r.totalMs), Failed: r.mark != ""}
	tip := []string{b.Pod + ": " + b.Total}
	for _, part := range r.parts {
		if width := c.Axis.percent(min(part.Ms, c.Axis.end-at)); width > 0 {
			b.Segments = append(b.Segments, segment{s.class(part), c.Axis.percent(at), width})
		}
		tip = append(tip, console.Text(part.Name)+" "+console.Ms(part.Ms))
		at += part.Ms
	}
	if b.Failed {
		const mark = 0.8
		b.Segments = append(b.Segments, segment{"failed", min(c.Axis.percent(at), 100-mark), mark})
		tip = append(tip, strings.TrimSuffix(r.mark+": "+console.Text(r.problem), ": "))
	}
	b.Tip = strings.Join(tip, "\n")
	c.Bars = append(c.Bars, b)
}

func (c *chart) drawCurve(done []float64, all int) {
	slices.Sort(done)
	c.CountAxis = newAxis(float64(all), 1, func(n float64) string { return console.Number(int(n)) })
	var path strings.Builder
	path.WriteString("M0 100")
	for i, ms := range done {
		fmt.Fprintf(&path, "H%gV%g", c.CurveAxis.percent(ms), c.CountAxis.percent(c.CountAxis.end-float64(i+1)))
	}
	c.Curve = path.String() + "H100"
	c.Summary = "none"
	if n := len(done); n > 0 {
		c.Summary = fmt.Sprintf("first after %s, half after %s, last after %s", console.Ms(done[0]), console.Ms(done[(n-1)/2]), console.Ms(done[n-1]))
		if n < all {
			c.Summary = fmt.Sprintf("%s of %s; of those, %s", console.Number(n), console.Number(all), c.Summary)
		}
	}
}
