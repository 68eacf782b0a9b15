package wrapper_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/sluice-cni/sluice/test/internal/puppet/script"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

func TestExactlyTheWorkersRunAtPeak(t *testing.T) {
	t.Parallel()
	for want, keys := range map[int]object{1: {"workers": 1}, 4: {"workers": 4}, usualWorkers: nil} {
		t.Run(fmt.Sprint(want), func(t *testing.T) {
			n := newNode(t)
			n.setMemory(90_000)
			n.setRunnable(9999) // so that a pool which sizes itself does not grow
			config := wrap(keys, puppet("a", acts{"ADD": {Sleep: 20 * time.Millisecond, Hold: true}}))
			var calls []*call
			for i := range want + 20 {
				calls = append(calls, n.start("ADD", n.sandbox(fmt.Sprint("pod", i)), config))
			}
			// No worker idles: each one that comes free is taken, while the rest are still held.
			for i := range 10 {
				n.release(n.awaitRuns(want + i)[i].Container)
			}
			n.awaitRuns(want + 10)
			n.releaseAll()
			allSucceed(calls...)
			if got := peak(n.history(), isAdd); got != want {
				t.Errorf("%d ADDs ran at peak, want %d", got, want)
			}
		})
	}
}

func TestConfigsShareThePoolOfTheirRunFolder(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	held := puppet("a", acts{"ADD": hold})
	small, large := wrap(object{"workers": 1, "name": "small"}, held), wrap(object{"workers": 3, "name": "large"}, held)
	calls := []*call{n.running("ADD", crowd("a", 0), small), n.start("ADD", crowd("a", 1), small).blocks(aWorker)}
	for i := range 4 {
		calls = append(calls, n.start("ADD", crowd("b", i), large))
	}
	n.awaitRuns(3) // though a call of the small config stood at the head of the queue
	n.start("ADD", crowd("c", 0), wrap(object{"workers": 1, "runDir": "/run/apart"}, puppet("apart", nil))).succeeds()
	n.releaseAll()
	allSucceed(calls...)
	if got := peak(n.history(), func(e script.Event) bool { return e.Puppet == "a" }); got != 3 {
		t.Errorf("%d ADDs ran at peak, want the largest pool's 3", got)
	}
}

func TestDelAndCheckShareASecondPoolButRunAnyway(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	keys := object{"workers": 2}
	busy := append(n.occupy("DEL", 1, keys), n.occupy("CHECK", 1, keys)...)
	config := wrap(keys, puppet("a", nil))
	n.start("ADD", crowd("new", 0), config).succeeds()

	// The second DEL spends its 15 s behind the first, and does not start them afresh.
	late := []*call{n.start("CHECK", crowd("late", 0), config), n.start("DEL", crowd("late", 1), config).blocks(aWorker)}
	late = append(late, n.start("DEL", crowd("late", 1), config))
	allSucceed(late...)
	for _, r := range n.Records() {
		if r.Command != "ADD" && r.TotalMs < 15_000 {
			t.Errorf("the %s of %s ran without a worker before its 15 s were up: %+v", r.Command, r.ContainerID, r)
		}
		if r.Command == "DEL" && r.LockMs > 5000 && r.QueueMs >= 14_990 {
			t.Errorf("a DEL waited 15 s for a worker on top of its wait for the lock: %+v", r)
		}
	}
	n.releaseAll()
	allSucceed(busy...)
}

// sum adds up one number from each of a process's files.
func (c *call) sum(pattern, label string) (total int) {
	c.t.Helper()
	for _, path := range c.proc(pattern) {
		text, _ := os.ReadFile(path)
		_, rest, _ := strings.Cut(string(text), label)
		var number int
		_, _ = fmt.Sscan(rest, &number)
		total += number
	}
	if total == 0 {
		c.t.Fatalf("%s has no %q in %s", c.name, label, pattern)
	}
	return total
}

func TestAThousandQueuedAddsAreCheapAndAllSucceed(t *testing.T) {
	n := newNode(t)
	keys := object{"workers": 4}
	busy := n.occupy("ADD", 4, keys)
	waiters := make([]*call, 1000)
	for i := range waiters {
		waiters[i] = n.start("ADD", crowd(fmt.Sprint("ns", i%7), i), wrap(keys, puppet("a", nil)))
	}
	for _, c := range waiters {
		c.blocks(aWorker)
	}

	// A thread that never wakes uses no CPU. Go's runtime wakes one about once a
	// minute, so each waiter must be seen asleep for two seconds, but not all at once.
	restless := waiters
	rig.Eventually(t, "all but the head of the queue to sleep", func() error {
		wakeUps := map[*call]int{}
		for _, c := range restless {
			wakeUps[c] = c.sum("task/*/status", "\nvoluntary_ctxt_switches:")
		}
		time.Sleep(2 * time.Second)
		restless = nil
		for c, before := range wakeUps {
			if c.sum("task/*/status", "\nvoluntary_ctxt_switches:") != before {
				restless = append(restless, c)
			}
		}
		if len(restless) > 1 {
			return fmt.Errorf("%d waiters keep waking", len(restless))
		}
		return nil
	})
	largest := 0
	for _, c := range waiters {
		largest = max(largest, c.sum("smaps_rollup", "\nPss:")*1024)
	}
	if t.Logf("the largest waiter takes %d bytes (PSS)", largest); largest > 1_500_000 {
		t.Error("that is more than 1.5 MB")
	}

	n.releaseAll()
	allSucceed(append(busy, waiters...)...)
	if got, records := peak(n.history(), isAdd), len(n.Records()); got != 4 || records != 1004 {
		t.Errorf("%d ADDs ran at peak and left %d records, want 4 and 1004", got, records)
	}
}
