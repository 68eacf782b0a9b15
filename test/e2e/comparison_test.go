//go:build e2e

package e2e

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/sluice-cni/sluice/pkg/timing"
)

// A comparison is one load's bursts: those of the baseline and ours, round by round.
type comparison struct {
	load
	arms   [2]arm
	bursts [2][]burst
}

// figures returns when the first, median and last pod served, in seconds.
func (b burst) figures() (seconds [3]float64) {
	for i := range seconds {
		seconds[i] = b.serving[i*(len(b.serving)-1)/2].Seconds()
	}
	return seconds
}

// addTimes returns the median and the longest of one part of the ADDs.
func (b burst) addTimes(part func(timing.Record) float64) string {
	if len(b.adds) == 0 {
		return "-"
	}
	var ms []float64
	for _, r := range b.adds {
		ms = append(ms, part(r))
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
	_, _ = fmt.Fprintln(w, "ROUND\tARM\tFIRST\tMEDIAN\tLAST\tCPU\tIDLE\tHELD (MEDIAN / MAX)\tREST OF ADD")
	var ratios [3][]float64
	for round := range c.bursts[0] {
		for i, a := range c.arms {
			b := c.bursts[i][round]
			f := b.figures()
			_, _ = fmt.Fprintf(w, "%d\t%s\t%.1f s\t%.1f s\t%.1f s\t%.1f s\t%.1f s\t%s\t%s\n", round+1, a.name, f[0], f[1], f[2], b.cpu.Seconds(), b.idle.Seconds(),
				b.addTimes(func(r timing.Record) float64 { return r.PaceMs }), b.addTimes(timing.Record.UnpacedMs))
		}
		for i := range ratios {
			ratios[i] = append(ratios[i], c.bursts[1][round].figures()[i]/c.bursts[0][round].figures()[i])
		}
	}
	_ = w.Flush()
	for i, name := range []string{"first", "median", "last"} {
		verdict := map[bool]string{true: "met", false: "MISSED"}[median(ratios[i]) <= c.targets[i]]
		fmt.Fprintf(&text, "%-6s pod: %.2f of the baseline's time (rounds %.2f); target %.2f %s\n", name, median(ratios[i]), ratios[i], c.targets[i], verdict)
	}
	return c.title + "\n" + text.String()
}

// medianRound returns the round whose ratio for the median pod is the middle one.
func (c comparison) medianRound() int {
	ratio := func(round int) float64 { return c.bursts[1][round].figures()[1] / c.bursts[0][round].figures()[1] }
	rounds := make([]int, len(c.bursts[0]))
	for i := range rounds {
		rounds[i] = i
	}
	slices.SortFunc(rounds, func(a, b int) int { return cmp.Compare(ratio(a), ratio(b)) })
	return rounds[len(rounds)/2]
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
		end := 5 * math.Ceil(max(c.bursts[0][round].figures()[2], c.bursts[1][round].figures()[2])/5)
		x := func(seconds float64) float64 { return left + width*seconds/end }
		y := func(pods int) float64 { return top + height*(1-float64(pods)/float64(c.replicas)) }
		fmt.Fprintf(&svg, `<g transform="translate(%d)" fill="#555"><text x="%d" y="24" font-weight="bold" fill="#222">%s</text>`+"\n", i*panel, left, c.title)
		for pods := 0; pods <= c.replicas; pods += c.replicas / 4 {
			fmt.Fprintf(&svg, `<path d="M%d %.1fh%d" stroke="#e3e3e3"/><text x="%d" y="%.1[2]f" dy="4" text-anchor="end">%[5]d</text>`+"\n", left, y(pods), width, left-8, pods)
		}
		for at := 0.0; at <= end; at += 5 {
			fmt.Fprintf(&svg, `<path d="M%.1f %dv%d" stroke="#e3e3e3"/><text x="%.1[1]f" y="%[4]d" text-anchor="middle">%g s</text>`+"\n", x(at), top, height, top+height+18, at)
		}
		for j, colour := range []string{"#d55e00", "#0072b2"} {
			b, legend := c.bursts[j][round], top+height+44+20*(1-j)
			fmt.Fprintf(&svg, `<path fill="none" stroke-width="2" stroke="%s" d="M%d %dh22M%[2]d %[4]d`, colour, left, legend, top+height)
			for pods, at := range b.serving {
				fmt.Fprintf(&svg, "H%.1fV%.1f", x(float64(at)/float64(time.Second)), y(pods+1))
			}
			f := b.figures()
			fmt.Fprintf(&svg, `"/><text x="%d" y="%d" dy="4" fill="#222">%s: first %.1f s, half %.0f s, all %.0f s</text>`+"\n", left+30, legend, c.arms[j].name, f[0], f[1], f[2])
		}
		svg.WriteString("</g>\n")
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}
