package waterfall

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice-cni/sluice/pkg/internal/timinglog/report"
	"github.com/sluice-cni/sluice/pkg/timing"
)

func added(pod string, startMs int, queue, delegate float64) timing.Record {
	return timing.Record{
		V: 1, Time: time.UnixMilli(1767225600_000 + int64(startMs)), Command: "ADD", PodName: pod, Outcome: timing.OK,
		QueueMs: queue, Delegates: []timing.Delegate{{Type: "bridge", Ms: delegate}}, TotalMs: queue + delegate,
	}
}

func draw(t *testing.T, records ...timing.Record) (html string, charts []chart) {
	t.Helper()
	var page Page
	sums := report.New()
	for _, r := range records {
		sums.Add(r)
		page.Add(r)
	}
	r := sums.Report()
	var text strings.Builder
	if err := page.Write(&text, &r, 10); err != nil {
		t.Fatal(err)
	}
	// The template leaves ZgotmplZ in place of a value that it will not trust.
	if bad := regexp.MustCompile(`ZgotmplZ|NaN|Inf"`).FindString(text.String()); bad != "" {
		t.Errorf("the page holds %s", bad)
	}
	return text.String(), page.charts(&r)
}

func check[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestPacingHasItsOwnColour(t *testing.T) {
	held := added("held", 0, 80, 20)
	held.PaceMs, held.Workers = 70, 16
	html, charts := draw(t, held)
	check(t, []segment{{"pace", 0, 70}, {"queue", 70, 10}, {"d0", 80, 20}}, charts[0].Bars[0].Segments)
	for _, want := range []string{".pace {", `<i class="pace"></i>pace`, "16 workers"} {
		if !strings.Contains(html, want) {
			t.Errorf("the page lacks %s", want)
		}
	}
}

func TestGeometry(t *testing.T) {
	broken := added("broken", 30, 10, 10)
	broken.Outcome = timing.Error
	_, charts := draw(t, added("b", 20, 30, 50), added("a", 0, 0, 40), broken, added("later", 60_000, 1, 3))
	burst, scattered := charts[0], charts[1]
	var segments [][]segment
	for _, b := range append(burst.Bars, scattered.Bars...) {
		segments = append(segments, b.Segments)
	}
	check(t, [][]segment{
		{{"d0", 0, 40}},
		{{"queue", 20, 30}, {"d0", 50, 50}},
		{{"queue", 30, 10}, {"d0", 40, 10}, {"failed", 50, 0.8}},
		{{"queue", 0, 25}, {"d0", 25, 75}},
	}, segments)
	check(t, "M0 100H40V66.667H100V33.333H100", burst.Curve)
	check(t, tick{100, "100 ms"}, burst.Axis.Ticks[len(burst.Axis.Ticks)-1])
}

func TestEachPodHasOneBar(t *testing.T) {
	for _, tc := range []struct{ pods, perBurst, bars, charts int }{
		{0, 1, 0, 0}, {1, 1, 1, 1}, {1000, 1000, 1000, 1}, {1000, 4, 1000, maxCharts + 1}, {3 * maxBars, 4000, maxBars, 2},
	} {
		var records []timing.Record
		for i := range tc.pods {
			records = append(records, added(fmt.Sprint("pod-", i), i/tc.perBurst*60_000+i%tc.perBurst, 0, 0))
		}
		html, charts := draw(t, records...)
		check(t, []int{tc.bars, tc.charts}, []int{strings.Count(html, `class="bar"`), len(charts)})
		check(t, tc.bars < tc.pods, strings.Contains(html, "The charts show the latest"))
		check(t, tc.pods > 0, strings.Contains(html, fmt.Sprintf("<bdi>pod-%d</bdi>", tc.pods-1)))
	}
}

func TestNamesStayTextAndNothingIsLoaded(t *testing.T) {
	const name = `"></title></svg><script>alert(1)</script>`
	r := added(name, 0, 1, 2)
	r.PodNamespace, r.Delegates[0].Type, r.Outcome, r.Error = name, name, timing.Error, name
	html, _ := draw(t, r, r, r, added(name, 0, 1, 2))
	if found := regexp.MustCompile(`<script|"></title>|<link|<img|src=|href=|url\(|@import`).FindString(html); found != "" {
		t.Errorf("the page holds %s", found)
	}
	if !strings.Contains(html, "&lt;script&gt;alert(1)&lt;/script&gt;") {
		t.Error("the name is missing")
	}
}
