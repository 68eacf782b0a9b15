package bench

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"math"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
)

//go:embed page.html
var pageSource string

// The chart's plotting area, in the picture's units.
const plotLeft, plotTop, plotWidth, plotHeight = 60, 40, 560, 300

// These can be told apart with the common kinds of colour blindness.
var colours = []string{"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555"}

type line struct {
	Name, Last, Points, Colour string
	Dashed                     bool
	LegendY                    int
}

type mark struct {
	At    float64
	Label string
}

// WriteHTML writes one self-contained page, with pods with a network over time for each arm.
func (r *Result) WriteHTML(w io.Writer) error {
	page, err := template.New("").Parse(pageSource)
	if err != nil {
		return err
	}
	longest := 1.0
	for _, a := range r.Arms {
		longest = max(longest, quantile(a.ReadyMs, 1))
	}
	timeStep, podStep := step(longest), max(1, step(float64(r.Settings.Pods)))
	longest = math.Ceil(longest/timeStep) * timeStep
	x := func(ms float64) float64 { return math.Round(10*(plotLeft+plotWidth*ms/longest)) / 10 }
	y := func(pods float64) float64 {
		return math.Round(10*(plotTop+plotHeight*(1-pods/float64(r.Settings.Pods)))) / 10
	}

	var lines []line
	for i, a := range r.Arms {
		var points strings.Builder
		fmt.Fprintf(&points, "%g,%g", x(0), y(0))
		for n, at := range a.ReadyMs {
			fmt.Fprintf(&points, " %g,%g %g,%g", x(at), y(float64(n)), x(at), y(float64(n+1)))
		}
		lines = append(lines, line{
			Name: a.Name, Last: console.Ms(quantile(a.ReadyMs, 1)), Points: points.String(),
			Colour: colours[i%len(colours)], Dashed: i >= len(colours), LegendY: plotTop + 8 + 22*i,
		})
	}
	var times, pods []mark
	for at := 0.0; at <= longest*1.001; at += timeStep {
		times = append(times, mark{x(at), fmt.Sprintf("%.4g s", at/1000)})
	}
	for n := 0.0; n <= float64(r.Settings.Pods); n += podStep {
		pods = append(pods, mark{y(n), console.Number(int(n))})
	}
	return page.Execute(w, struct {
		Title, Method string
		Height        int
		Lines         []line
		Times, Pods   []mark
		Tables        []table
		Notes         []string
	}{r.Title(), r.method(), max(380, 60+22*len(lines)), lines, times, pods, append(r.tables(), r.comparisons()), r.notes()})
}

// step returns a round distance between an axis's marks.
func step(length float64) float64 {
	unit := math.Pow(10, math.Floor(math.Log10(length/6)))
	for _, factor := range []float64{1, 2, 5} {
		if unit*factor*6 >= length {
			return unit * factor
		}
	}
	return unit * 10
}
