package wrapper_test

import (
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice-cni/sluice/test/internal/rig"
)

// released has the last release's plugin make the sandbox's calls.
func released(t *testing.T, s sandbox) sandbox {
	s.program = []string{filepath.Join(rig.ReleasedDir(t), "sluice")}
	return s
}

func TestUpgradeKeepsOneQueueForBothReleases(t *testing.T) {
	t.Parallel()
	for name, keys := range map[string]object{"a set number of workers": {"workers": 2}, "the default": nil} {
		t.Run(name, func(t *testing.T) {
			n := newPacedNode(t)
			n.keys = with(object{"maxStarting": 100}, keys)
			n.setMemory(90_000)
			n.setRunnable(9999)
			workers := usualWorkers
			if keys != nil {
				workers = 2
			}
			var calls []*call
			var want []string
			for i := range workers + 6 {
				p := n.shopPod()
				if i%2 == 0 {
					p.sandbox = released(t, p.sandbox)
				}
				calls, want = append(calls, n.call("ADD", p, acts{"ADD": hold})), append(want, p.id)
				if i < workers {
					n.awaitRuns(i + 1)
				} else {
					calls[i].blocks(aWorker)
				}
			}
			if s, _ := n.status(n.keys); s.Running != workers || s.Waiting != 6 || s.Workers != workers {
				t.Errorf("the status is %+v", s)
			}
			for i := range 6 {
				n.release(want[i])
				n.awaitRuns(workers + i + 1)
			}
			n.releaseAll()
			allSucceed(calls...)
			var got []string
			for _, e := range n.begun() {
				got = append(got, e.Container)
			}
			if diff := cmp.Diff(want, got); diff != "" || peak(n.history(), isAdd) != workers {
				t.Errorf("%d ADDs ran at peak, want %d; their order (-want +got):\n%s", peak(n.history(), isAdd), workers, diff)
			}
		})
	}
}

func TestUpgradeLetsADelOfEitherReleaseWithdrawTheOthersAdd(t *testing.T) {
	t.Parallel()
	n := newPacedNode(t)
	n.keys = with(n.keys, object{"workers": 1})
	n.standStill()
	ours := n.shopPod()
	held := n.call("ADD", ours, nil).blocks(pacing).awaitsWakeUp()
	ours.sandbox = released(t, ours.sandbox)
	n.delete(ours)
	held.failsWith(11, "deleted")

	busy := n.occupy("ADD", 1, n.keys)
	theirs := n.shopPod()
	queued := n.start("ADD", released(t, theirs.sandbox), wrap(theirs.keys, puppet("a", nil))).blocks(aWorker).awaitsWakeUp()
	n.delete(theirs)
	queued.failsWith(11, "deleted")
	n.releaseAll()
	allSucceed(busy...)
}
