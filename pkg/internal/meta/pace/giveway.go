package pace

import (
	"slices"
	"time"
)

// longestHold leaves a slow delegate time to finish before the runtime gives up on
// the ADD, after about four minutes, however long queueTimeout is.
const longestHold = 90 * time.Second

// MaxHold returns the longest that one pod is held.
func MaxHold(queueTimeout time.Duration) time.Duration { return min(queueTimeout*3/4, longestHold) }

// GiveWay returns when the head of the line must be let in, however busy the node is.
// arrivals are the times at which the held pods came, the head's included.
//
// If each pod simply went at its maxHold, the rest of a large burst would go all at once.
// So once the oldest has waited two thirds of that, they go at even intervals, which
// are just short enough for each to be in time.
func GiveWay(now time.Time, arrivals []time.Time, maxHold time.Duration) time.Time {
	arrivals = slices.SortedFunc(slices.Values(arrivals), time.Time.Compare)
	from := arrivals[0].Add(maxHold * 2 / 3)
	if from.Before(now) {
		from = now
	}
	interval := maxHold
	for ahead, arrival := range arrivals {
		interval = min(interval, arrival.Add(maxHold).Sub(from)/time.Duration(ahead+1))
	}
	return from.Add(interval)
}
