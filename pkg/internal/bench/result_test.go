package bench

import (
	"errors"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// waveOf has pods that are due 10 ms apart and take the given times. A negative one fails.
func waveOf(cpuMs int, tookMs ...int) wave {
	w := wave{cost: cost{plugins: time.Duration(cpuMs) * time.Millisecond, ovs: 5 * time.Millisecond, memory: 2e6}}
	for i, took := range tookMs {
		due := time.Duration(i) * 10 * time.Millisecond
		c := &call{due: due, returned: due + time.Duration(took)*time.Millisecond}
		if took < 0 {
			c.err = errors.New("no reply")
		}
		w.calls = append(w.calls, c)
	}
	return w
}

func TestFigures(t *testing.T) {
	got := figures([]wave{waveOf(10, 5, 1, 80, 3), waveOf(30, 2, 190, -1, 4), waveOf(20, 7, 8, 9, 20)})
	want := Figures{
		PodsPerSecond: Spread{40, 15, 80},
		FirstMs:       Spread{2, 1, 7},
		MedianMs:      Spread{4, 3, 8},
		P99Ms:         Spread{80, 20, 190},
		LastMs:        Spread{80, 20, 190},
		CPUMs:         Spread{25, 15, 35},
		OVSCPUMs:      Spread{5, 5, 5},
		PeakMB:        Spread{2, 2, 2},
		Failures:      1,
		FirstError:    "no reply",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if even := figures([]wave{waveOf(0, 10), waveOf(0, 20)}); even.LastMs.Median != 15 {
		t.Errorf("the median of 10 and 20 is %v", even.LastMs.Median)
	}
}
