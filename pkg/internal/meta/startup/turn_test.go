package startup

import (
	"testing"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/meta/pace"
	"github.com/sluice-cni/sluice/pkg/internal/meta/podfacts"
)

func TestReplicasShareAWorkload(t *testing.T) {
	for _, tc := range []struct {
		a, b string
		same bool
	}{
		{"web-5d8f7c6b9-x2k4q", "web-5d8f7c6b9-bn7zt", true},
		{"db-0", "db-12", true},
		{"web-5d8f7c6b9-x2k4q", "web-77c4f9d8b-x2k4q", false}, // a new release may start otherwise
		{"front", "store", false},
	} {
		if same := workloadOf("shop", tc.a, "main") == workloadOf("shop", tc.b, "main"); same != tc.same {
			t.Errorf("that %s and %s are of one workload is %v", tc.a, tc.b, same)
		}
	}
	if workloadOf("shop", "db-0", "main") == workloadOf("bank", "db-0", "main") {
		t.Error("one namespace can spoil what is known of another's workload")
	}
}

// A program says what share of a CPU it gets at each age, and whether it wants one.
type program func(age time.Duration) (share float64, wants bool)

func busy(from, to time.Duration, share float64) program {
	return func(age time.Duration) (float64, bool) {
		if age <= from || age > to {
			return 0, false
		}
		return share, true
	}
}

func TestHowLongAPodIsStarting(t *testing.T) {
	const step, timeout = 50 * time.Millisecond, 2 * time.Minute
	probed := podfacts.Facts{Known: true, Probed: true, SaysReady: true}
	for name, tc := range map[string]struct {
		program        program
		facts          podfacts.Facts
		readyAt, until time.Duration
		light, endless bool
	}{
		"a service":                      {program: busy(0, 6*time.Second, 1), facts: probed, readyAt: 7 * time.Second, until: 6 * time.Second},
		"one that is busy once it is up": {program: busy(0, time.Hour, 1), facts: probed, readyAt: 7 * time.Second, until: 7*time.Second - step},
		"one that its limit slows":       {program: busy(0, 30*time.Second, 0.05), facts: probed, readyAt: 31 * time.Second, until: 30 * time.Second},
		"one that first waits for a database": {
			program: busy(20*time.Second, 26*time.Second, 1), facts: probed, readyAt: 27 * time.Second, until: 26 * time.Second},
		"a light one":                  {program: busy(0, step, 1), facts: probed, readyAt: time.Second, until: programLaunch - step, light: true},
		"one that never calms down":    {program: busy(0, time.Hour, 1), facts: probed, until: timeout - step, endless: true},
		"one with no probe":            {program: busy(0, time.Hour, 1), facts: podfacts.Facts{Known: true}, until: pace.BriefCPU - step},
		"one that nothing is known of": {program: busy(0, 20*time.Second, 1), until: 20 * time.Second},
	} {
		pod, h := turn{Container: "main", BeganUnix: 100, LaunchEnd: pace.Instant(programLaunch)}, history{}
		var cpu, until time.Duration
		for age := step; ; age += step {
			share, wants := tc.program(age)
			if cpu += time.Duration(share * float64(step)); age == tc.readyAt {
				tc.facts.ReadyFrom = pod.BeganUnix
			}
			r := reading{now: pace.Instant(age), cpu: cpu, busyShare: 0.25, wantsCPU: func() bool { return wants }, facts: tc.facts}
			if pod.observe(r, &h, timeout) {
				break
			}
			if pod.starting(r.now) {
				until = age
			}
		}
		if until != tc.until || !h.known || h.light() != tc.light || h.endless != tc.endless {
			t.Errorf("%s was starting until %v, want %v; its history is %+v", name, until, tc.until, h)
		}
	}
}

func TestAWorkloadThatNeverGetsReadyStopsHoldingUpOthers(t *testing.T) {
	const timeout = time.Minute
	var h history
	for attempt := 1; attempt <= 3; attempt++ {
		pod := turn{Workload: 1, Container: "main", BeganUnix: 100}
		pod.observe(reading{now: pace.Instant(time.Second), cpu: time.Second, busyShare: 0.25, facts: podfacts.Facts{Known: true, Probed: true, SaysReady: true}}, &h, timeout)
		if others, own := pod.holds(2, pod.Seen), pod.holds(1, pod.Seen); others != (attempt < 3) || !own {
			t.Errorf("that attempt %d holds up others is %v, and its own replicas %v", attempt, others, own)
		}
		pod.Used = timeout / 2
		h.neverReady(&pod)
	}
}

// On a slow node a JVM needs 20 of the 30 s that its probe allows. A whole burst comes before the first has
// shown that, and the first is the quickest.
func TestTheLineFitsTheLongestHold(t *testing.T) {
	const places, takes = 2, 20 * time.Second
	probed := podfacts.Facts{Known: true, Probed: true, KillAfter: 30 * time.Second}
	for _, tc := range []struct {
		facts podfacts.Facts
		first history
	}{{}, {facts: probed}, {probed, history{known: true, cpu: 13 * time.Second, took: 13 * time.Second}}} {
		var line []waiter
		Table{RunDir: t.TempDir()}.update(func(v *view) {
			writeHistory(v.histories, 1, tc.first)
			for next := (waiter{Workload: 1, Guess: tc.first.cost(tc.facts)}); !v.lineIsFull(line, next, places, longestHold); {
				line = append(line, next)
			}
		})
		if last := takes * time.Duration(len(line)/places+1); len(line) < 2*places || last > longestHold {
			t.Errorf("with %+v the line takes %d, of which the last waits for %v", tc, len(line), last)
		}
	}
}

// A stall of the node, such as one of its disk, lets no more pods in beside those that a probe may kill.
func TestAPodAtRiskKeepsItsPlaceThroughAPause(t *testing.T) {
	const step, needs = 50 * time.Millisecond, 10 * time.Second
	killable := podfacts.Facts{Known: true, Probed: true, SaysReady: true, KillAfter: 30 * time.Second}
	for name, tc := range map[string]struct {
		facts       podfacts.Facts
		used, keeps time.Duration
	}{
		"early in its start":     {killable, needs / 4, longestPause - step},
		"near its end":           {killable, needs, 0},
		"with no liveness probe": {podfacts.Facts{Known: true, Probed: true, SaysReady: true}, needs / 4, 0},
	} {
		h, pod, kept := history{known: true, cpu: needs, took: needs}, turn{Container: "main", BeganUnix: 1}, time.Duration(0)
		for age := step; age < tc.used+needs; age += step {
			now := pace.Instant(age)
			pod.observe(reading{now: now, cpu: min(age, tc.used), busyShare: 0.25, place: 1, facts: tc.facts, wantsCPU: func() bool { return false }}, &h, time.Minute)
			if pod.starting(now) && age > tc.used {
				kept += step
			}
		}
		if kept != tc.keeps {
			t.Errorf("%s, it keeps its place for %v of a pause; want %v", name, kept, tc.keeps)
		}
	}
}
