//go:build e2e

package e2e

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// A comparison is one load's bursts: those of the baseline and ours, round by round.
type comparison struct {
	load
	arms   [2]arm
	bursts [2][]burst
}

// figures returns when the first, median and last pod served, in seconds. That is infinite for one that never did.
func (c comparison) figures(b burst) (seconds [3]float64) {
	for i := range seconds {
		if seconds[i] = math.Inf(1); i*(c.replicas-1)/2 < len(b.serving) {
			seconds[i] = b.serving[i*(c.replicas-1)/2].Seconds()
		}
	}
	return seconds
}

func inSeconds(seconds float64) string {
	if math.IsInf(seconds, 1) {
		return "never"
	}
	return fmt.Sprintf("%.1f s", seconds)
}

// spread returns the median and the longest of some milliseconds.
func spread(ms []float64) string {
	if len(ms) == 0 {
		return "-"
	}
	return fmt.Sprintf("%.2f / %.2f s", median(ms)/1000, slices.Max(ms)/1000)
}

func median(values []float64) float64 {
	sorted, last := slices.Sorted(slices.Values(values)), len(values)-1
	return (sorted[last/2] + sorted[(last+1)/2]) / 2
}

func (c comparison) table() string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(w, "ROUND\tARM\tSERVED\tRESTARTS\tFIRST\tMEDIAN\tLAST\tCPU\tIDLE\tHELD (MEDIAN / MAX)\tSENT BACK\tREST OF ADD")
	for round := range c.bursts[1] {
		for i, a := range c.arms {
			if len(c.bursts[i]) == 0 {
				continue
			}
			b := c.bursts[i][round]
			var rest []float64
			for _, r := range b.adds {
				rest = append(rest, r.UnpacedMs())
			}
			f := c.figures(b)
			_, _ = fmt.Fprintf(w, "%d\t%s\t%d\t%d\t%s\t%s\t%s\t%.1f s\t%.1f s\t%s\t%d\t%s\n", round+1, a.name, len(b.serving), b.restarts,
				inSeconds(f[0]), inSeconds(f[1]), inSeconds(f[2]), b.cpu.Seconds(), b.idle.Seconds(), spread(slices.Collect(maps.Values(b.held))), b.refusals, spread(rest))
		}
	}
	_ = w.Flush()
	for i, name := range []string{"first", "median", "last"} {
		if c.crashLoops || c.pacedOnly && c.targets[i] == 0 {
			continue
		}
		var ratios []float64
		for round := range c.bursts[1] {
			ratios = append(ratios, c.ratio(round, i))
		}
		fmt.Fprintf(&text, "%-6s pod: %.2f of the baseline's time (rounds %.2f)", name, median(ratios), ratios)
		if c.targets[i] > 0 {
			fmt.Fprintf(&text, "; target %.2f %s", c.targets[i], map[bool]string{true: "met", false: "MISSED"}[median(ratios) <= c.targets[i]])
		}
		text.WriteString("\n")
	}
	return c.title + "\n" + text.String()
}

// ratio compares one of a round's figures with the baseline's, or with the time that two CPUs need for the work.
func (c comparison) ratio(round, figure int) float64 {
	ours := c.figures(c.bursts[1][round])[figure]
	if c.pacedOnly {
		return ours / (c.needs.Seconds() / 2)
	}
	return ours / c.figures(c.bursts[0][round])[figure]
}

// medianRound returns the one in which our median pod's time is the middle one.
func (c comparison) medianRound() int {
	rounds := make([]int, len(c.bursts[1]))
	for i := range rounds {
		rounds[i] = i
	}
	slices.SortFunc(rounds, func(a, b int) int { return cmp.Compare(c.figures(c.bursts[1][a])[1], c.figures(c.bursts[1][b])[1]) })
	return rounds[len(rounds)/2]
}

// summary is a burst's line in the chart's legend.
func (c comparison) summary(b burst) string {
	f := c.figures(b)
	text := fmt.Sprintf("first %.0f s, half %.0f s, all %.0f s", f[0], f[1], f[2])
	if len(b.serving) < c.replicas {
		text = fmt.Sprintf("%d of %d serve in %.0f s", len(b.serving), c.replicas, crashLoopLimit.Seconds())
	}
	if c.crashLoops {
		text += fmt.Sprintf("; %d restarts", b.restarts)
	}
	return text
}

// densityChart draws pods serving over time, with a panel for each comparison.
func densityChart(comparisons []comparison) []byte {
	const panel, left, top, width, height = 430, 46, 44, 360, 220
	var svg bytes.Buffer
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d 350" font-family="sans-serif" font-size="13" role="img">
<title>Pods serving over time, paced and not</title>
<rect width="100%%" height="100%%" fill="#fff"/>
`, panel*len(comparisons))
	for i, c := range comparisons {
		round := c.medianRound()
		watched := [2]float64{c.figures(c.bursts[0][round])[2], c.figures(c.bursts[1][round])[2]}
		if c.crashLoops {
			watched[0] = min(watched[0], crashLoopLimit.Seconds())
		}
		end := 10 * math.Ceil(max(watched[0], watched[1])/10)
		x := func(seconds float64) float64 { return left + width*seconds/end }
		y := func(pods int) float64 { return top + height*(1-float64(pods)/float64(c.replicas)) }
		fmt.Fprintf(&svg, `<g transform="translate(%d)" fill="#555"><text x="%d" y="24" font-weight="bold" fill="#222">%s</text>`+"\n", i*panel, left, c.title)
		for pods := 0; pods <= c.replicas; pods += c.replicas / 2 {
			fmt.Fprintf(&svg, `<path d="M%d %.1fh%d" stroke="#e3e3e3"/><text x="%d" y="%.1[2]f" dy="4" text-anchor="end">%[5]d</text>`+"\n", left, y(pods), width, left-8, pods)
		}
		for at := 0.0; at <= end; at += 10 * math.Ceil(end/90) {
			fmt.Fprintf(&svg, `<path d="M%.1f %dv%d" stroke="#e3e3e3"/><text x="%.1[1]f" y="%[4]d" text-anchor="middle">%g s</text>`+"\n", x(at), top, height, top+height+18, at)
		}
		for j, colour := range []string{"#d55e00", "#0072b2"} {
			b, legend := c.bursts[j][round], top+height+44+20*(1-j)
			fmt.Fprintf(&svg, `<path fill="none" stroke-width="2" stroke="%s" d="M%d %dh22M%[2]d %[4]d`, colour, left, legend, top+height)
			for pods, at := range b.serving {
				fmt.Fprintf(&svg, "H%.1fV%.1f", x(float64(at)/float64(time.Second)), y(pods+1))
			}
			fmt.Fprintf(&svg, `H%.1f"/><text x="%d" y="%d" dy="4" fill="#222">%s: %s</text>`+"\n", x(watched[j]), left+30, legend, c.arms[j].name, c.summary(b))
		}
		svg.WriteString("</g>\n")
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}
