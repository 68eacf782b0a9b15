package admission

import (
	"cmp"
	"context"

	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/sys/lockfile"
)

// turnsPerClass is over 500 years of microseconds.
const turnsPerClass = 1 << 54

// awaitTurn lines up in strict order of arrival, in the keys from first on.
//
// A plain lock will not do for many contenders, even with a turnstile: two lanes whose
// next calls are already awake can pass a sleeping third every time. Here a call
// holds the key of the time at which it came, and sleeps on the one before it.
func awaitTurn(ctx context.Context, f lockfile.File, first lockfile.Key) error {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
	mine := first + 1 + lockfile.Key(now.Nano()/1000)
	for ; ; mine++ {
		ok, err := f.TryLock(mine)
		if ok {
			break
		}
		if err != nil || ctx.Err() != nil {
			return cmp.Or(err, context.Cause(ctx))
		}
	}
	for {
		ahead, ok := lastHeld(f, first, mine-1)
		if !ok {
			return nil
		}
		if err := f.Lock(ctx, ahead); err != nil {
			return err
		}
		f.Unlock(ahead) // its holder may have been killed with others still ahead
	}
}

// lastHeld bisects for the highest lock that another File holds from low to high.
func lastHeld(f lockfile.File, low, high lockfile.Key) (lockfile.Key, bool) {
	last, ok := f.Held(low, high)
	for last = max(last, low); ok && last < high; {
		middle := last + (high-last+1)/2
		if later, found := f.Held(middle, high); found {
			last = max(later, middle)
		} else {
			high = middle - 1
		}
	}
	return last, ok
}
