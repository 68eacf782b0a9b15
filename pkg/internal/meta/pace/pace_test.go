package pace

import (
	"slices"
	"testing"
	"time"
)

// Real cgroups and processes are tested from outside, in test/wrapper.
func TestWhenAPodIsStarting(t *testing.T) {
	const ms = time.Millisecond
	type look struct {
		after, used time.Duration // since the ADD; used is negative if the cgroup is gone
		want        bool
	}
	for name, tc := range map[string]struct {
		runnable int
		looks    []look
	}{
		"a light pod":          {2, []look{{20 * ms, 0, true}, {300 * ms, 0, true}, {320 * ms, 5 * ms, false}, {420 * ms, 60 * ms, false}}},
		"no sandbox":           {2, []look{{sandboxLimit - ms, 0, true}, {sandboxLimit, 0, false}}},
		"no cgroup":            {2, []look{{20 * ms, -1, false}}},
		"a pod that warms up":  {2, []look{{100 * ms, 20 * ms, false}, {500 * ms, 20 * ms, false}, {600 * ms, 120 * ms, true}, {650 * ms, 120 * ms, true}, {700 * ms, 125 * ms, false}}},
		"it never calms down":  {2, []look{{time.Second, time.Second, true}, {3 * time.Second, BriefCPU, false}}},
		"a little CPU":         {2, []look{{time.Second, 500 * ms, true}, {2 * time.Second, 600 * ms, false}}},
		"all that it can get":  {20, []look{{time.Second, 500 * ms, true}, {2 * time.Second, 600 * ms, true}}},
		"starved for too long": {20, []look{{BriefTime - ms, time.Second, true}, {BriefTime, time.Second, false}}},
		"from an earlier boot": {2, []look{{-time.Hour, 0, false}}},
	} {
		s := start{since: Instant(24 * time.Hour), added: true, cpuBefore: time.Minute}
		last := sample{at: s.since - 1, cpu: time.Hour, busy: true} // of the entry's previous pod
		for _, l := range tc.looks {
			var got bool
			got, last = s.observe(last, s.since+Instant(l.after), BusyShare(2, tc.runnable), func(string) (time.Duration, bool) {
				return s.cpuBefore + l.used, l.used >= 0
			})
			if got != l.want {
				t.Errorf("%s: after %v, having used %v, starting is %v", name, l.after, l.used, got)
			}
		}
	}
}

func TestASlowAddStopsCounting(t *testing.T) {
	for after, want := range map[time.Duration]bool{0: true, sandboxLimit: false} {
		if got, _ := (start{since: 1}).observe(sample{}, 1+Instant(after), 0, nil); got != want {
			t.Errorf("after %v in its ADD, starting is %v", after, got)
		}
	}
}

func TestPacingGivesWayEvenlyAndInTime(t *testing.T) {
	begin, maxHold := time.Unix(1000, 0), MaxHold(time.Minute)
	var arrivals []time.Time
	for i := range 250 {
		arrivals = append(arrivals, begin.Add(time.Duration(i)*20*time.Millisecond))
	}
	var gaps []time.Duration
	for now := begin; len(arrivals) > 0; arrivals = arrivals[1:] {
		next := GiveWay(now, arrivals, maxHold)
		if next.Before(begin.Add(30*time.Second)) || next.After(arrivals[0].Add(maxHold)) {
			t.Fatalf("with %d left, a pod that came at %v goes at %v", len(arrivals), arrivals[0].Sub(begin), next.Sub(begin))
		}
		gaps, now = append(gaps, next.Sub(now)), next
	}
	// They have from 30 s to 50 s.
	if shortest, longest := slices.Min(gaps[1:]), slices.Max(gaps[1:]); shortest < 79*time.Millisecond || longest > 81*time.Millisecond {
		t.Errorf("the pods go from %v to %v apart, want 80 ms", shortest, longest)
	}
	if got := MaxHold(24 * time.Hour); got != longestHold {
		t.Errorf("with a long queueTimeout a pod is held for %v, and the runtime would give up on it", got)
	}
}
