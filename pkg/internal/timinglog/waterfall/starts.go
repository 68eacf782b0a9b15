package waterfall

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/report"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/timeline"
)

// A burst is at least minBurst pods, each created within burstGap of the last.
const (
	minBurst = 3
	burstGap = 5 * time.Second
)

// WriteStarts writes the page for pods' whole starts. first are tables to go before the report's own.
func WriteStarts(w io.Writer, r *timeline.Report, top int, first ...report.Table) error {
	v := view{
		Question: timeline.Question, Verdict: r.Verdict, Answer: r.Answer, Advice: r.Advice,
		Warnings: r.Warnings, Tables: append(first, r.Tables(top)...), Notes: r.Notes(),
	}
	if r.Paced {
		v.Verdict = timeline.Healthy // for its colour
	}
	pods := slices.Clone(r.Pods)
	slices.SortFunc(pods, func(a, b timeline.Pod) int {
		return cmp.Or(a.Began().Compare(b.Began()), cmp.Compare(a.TotalMs, b.TotalMs))
	})
	if len(pods) > maxBars {
		pods = pods[len(pods)-maxBars:]
		v.Limit = fmt.Sprintf("The charts show the latest %s of %s; choose others with --since and --until. The tables cover them all.",
			console.Number(maxBars), console.Count(len(r.Pods), "pod"))
	}
	v.Charts = startCharts(pods, style{phases: r.Stages, curveTitle: "Pods that are Ready"})
	return v.write(w)
}

// startCharts gives each of the largest bursts a time axis of its own. The pods are sorted by their creation.
func startCharts(pods []timeline.Pod, s style) (charts []chart) {
	var groups [][]row
	for i, p := range pods {
		if i == 0 || p.Began().Sub(pods[i-1].Began()) > burstGap {
			groups = append(groups, nil)
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], rowOf(&p))
	}
	slices.SortStableFunc(groups, func(a, b []row) int { return cmp.Compare(len(b), len(a)) })
	var others []row
	for _, rows := range groups {
		if len(rows) < minBurst || len(charts) == maxCharts {
			others = append(others, rows...)
			continue
		}
		c := newChart(rows, s, false)
		c.Title = fmt.Sprintf("Burst of %s at %s UTC", console.Count(len(rows), "pod"), report.Stamp(rows[0].start))
		charts = append(charts, c)
	}
	if len(others) > 0 {
		slices.SortStableFunc(others, func(a, b row) int { return a.start.Compare(b.start) })
		c := newChart(others, s, true)
		c.Title = fmt.Sprintf("%s in no burst, since %s UTC", console.Count(len(others), "pod"), report.Stamp(others[0].start))
		charts = append(charts, c)
	}
	return charts
}

func rowOf(p *timeline.Pod) row {
	r := row{pod: p.ID(), start: p.Began(), totalMs: p.TotalMs, done: p.State == timeline.Ready, open: p.State == timeline.Starting}
	if p.Node != "" {
		r.pod += " on " + p.Node
	}
	for _, s := range p.Stages {
		r.parts, r.problem = append(r.parts, report.Part{Kind: s.Kind, Name: s.Name, Ms: s.Ms}), s.Problem
	}
	if r.open && !p.Held() {
		r.mark = "still starting"
	}
	return r
}
