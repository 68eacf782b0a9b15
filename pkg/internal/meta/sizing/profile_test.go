package sizing

import (
	"math"
	"testing"
	"time"
)

const mb, ms = 1 << 20, time.Millisecond

// Real memory limits and delegates are tested from outside, in test/wrapper.
func TestWhatAProfileAllows(t *testing.T) {
	for name, tc := range map[string]struct {
		profile
		left        int64
		fit, occupy int
	}{
		"unknown":          {profile{}, 512 * mb, 2, 0},
		"heavy":            {profile{50 * mb, 140 * ms, 40 * ms}, 512 * mb, 5, 14},
		"no memory":        {profile{50 * mb, 0, 0}, 0, 1, 0},
		"waiting":          {profile{5 * mb, 200 * ms, 5 * ms}, 1000 * mb, 100, 160},
		"all but sleeping": {profile{5 * mb, time.Hour, 1}, math.MaxInt64, 1 << 20, Ceiling},
	} {
		if fit, occupy := tc.fitIn(tc.left), tc.toOccupy(2); fit != tc.fit || occupy != tc.occupy {
			t.Errorf("%s: %d fit and %d occupy the CPUs, want %d and %d", name, fit, occupy, tc.fit, tc.occupy)
		}
	}
}

func TestAProfileShrinksThePoolAtOnceAndGrowsItByDegrees(t *testing.T) {
	p := profile{}.update(profile{64 * mb, 256 * ms, 5 * ms}, true)
	for _, tc := range []struct{ seen, want profile }{
		{profile{1 * mb, time.Minute, 6 * ms}, profile{60 * mb, 257 * ms, 6 * ms}},
		{profile{100 * mb, 20 * ms, 5 * ms}, profile{100 * mb, 20 * ms, 5 * ms}},
		{profile{100 * mb, 0, 0}, profile{100 * mb, 20 * ms, 5 * ms}},
	} {
		if p = p.update(tc.seen, true); p != tc.want {
			t.Errorf("after %+v it is %+v, want %+v", tc.seen, p, tc.want)
		}
	}
}

func TestAFailedOrSlowFirstCallDoesNotGrowThePool(t *testing.T) {
	for _, known := range []profile{{}, {50 * mb, 100 * ms, 40 * ms}} {
		if got := known.update(profile{1 * mb, time.Minute, 1 * ms}, false); got != known {
			t.Errorf("a failure turned %+v into %+v", known, got)
		}
		if got := known.update(profile{memory: 200 * mb}, false); got.memory != 200*mb {
			t.Errorf("a failure that took more memory turned %+v into %+v", known, got)
		}
	}
	if got := (profile{}).update(profile{10 * mb, 5 * time.Second, 20 * ms}, true).toOccupy(2); got != 100 {
		t.Errorf("after one slow call the pool has %d workers, want 100", got)
	}
}
