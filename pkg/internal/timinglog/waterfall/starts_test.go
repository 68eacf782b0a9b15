package waterfall

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/timinglog/timeline"
)

func started(name string, second int, state string, imageMs float64) timeline.Pod {
	return timeline.Pod{
		Namespace: "shop", Name: name, Node: "a", Created: time.Unix(1767225600+int64(second), 0), State: state, TotalMs: 1000 + imageMs,
		Stages: []timeline.Stage{{Kind: timeline.Sandbox, Name: "sandbox", Ms: 1000}, {Kind: timeline.Image, Name: "image", Ms: imageMs}},
	}
}

func TestEachStartHasOneBar(t *testing.T) {
	for _, tc := range []struct{ pods, perBurst, bars, charts int }{
		{0, 1, 0, 0}, {1, 1, 1, 1}, {1000, 1000, 1000, 1}, {1000, 4, 1000, maxCharts + 1}, {maxBars + 1, maxBars + 1, maxBars, 1},
	} {
		var pods []timeline.Pod
		for i := range tc.pods {
			pods = append(pods, started(fmt.Sprint("pod-", i), i/tc.perBurst*60, timeline.Ready, 500))
		}
		var page strings.Builder
		if err := WriteStarts(&page, timeline.Sum(pods, nil, timeline.DefaultSlow), 10); err != nil {
			t.Fatal(err)
		}
		html := page.String()
		check(t, []int{tc.bars, tc.charts}, []int{strings.Count(html, `class="bar"`), strings.Count(html, `class="chart"`)})
		check(t, tc.bars < tc.pods, strings.Contains(html, "The charts show the latest"))
		check(t, "", regexp.MustCompile(`ZgotmplZ|NaN|Inf"`).FindString(html))
	}
}

func TestAPodThatIsStuckDoesNotSquashTheOthers(t *testing.T) {
	pods := []timeline.Pod{started("a", 0, timeline.Ready, 1000), started("b", 0, timeline.Ready, 1000), started("stuck", 0, timeline.Starting, 3600e3)}
	c := startCharts(pods, style{})[0]
	check(t, "3 s", c.Axis.Ticks[len(c.Axis.Ticks)-1].Label)
	check(t, []segment{{"sandbox", 0, 33.333}, {"image", 33.333, 66.667}, {"failed", 99.2, 0.8}}, c.Bars[2].Segments)
}
