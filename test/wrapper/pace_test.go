package wrapper_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/test/internal/puppet/script"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

// The guest of make test-kernel runs this too, where cgroup v2 is all there is.
func TestCgroupsTellWhichPodsAreStarting(t *testing.T) {
	for _, h := range hierarchies(t, "cpuacct") {
		for name, tc := range map[string]struct {
			spell spelling
			hint  bool
		}{
			"cgroupfs": {cgroupfs, true}, "cgroupfs by UID": {cgroupfs, false},
			"systemd": {systemd, true}, "systemd by UID": {systemd, false}, "kind by UID": {inKind, false},
		} {
			t.Run(fmt.Sprintf("v%d %s", h.version, name), func(t *testing.T) {
				n := newPacedNodeIn(t, h)
				n.spell, n.hint = tc.spell, tc.hint
				for class, want := range map[string]string{"": "guaranteed", "burstable": "burstable", "besteffort": "besteffort"} {
					// On a stalled machine a sandbox's launch takes enough CPU time to count as busy, so it tries again.
					rig.Eventually(t, "a "+want+" pod to pass others whose sandboxes run", func() error {
						p := n.pod("shop", class)
						r := n.add(p)
						if n.runSandbox(p); r.Class != want {
							t.Errorf("a %s pod is %s", want, r.Class)
						}
						if r.PaceMs != 0 {
							return fmt.Errorf("it was held for %v ms", r.PaceMs)
						}
						return nil
					})
				}
				n.holdsTheNext("one whose sandbox never runs", func(pacedPod) func() { return func() {} })
				r := n.holdsTheNext("one that never calms down", n.spin)
				if wantPartsWithinTotal(t, r); r.PaceMs > r.QueueMs {
					t.Errorf("paceMs is not a part of queueMs in %+v", r)
				}
			})
		}
	}
}

func TestALonePodOnABusyNodeIsNotHeld(t *testing.T) {
	t.Parallel()
	n := newPacedNode(t)
	n.spin(n.shopPod()) // it has long been running
	n.keys = object{}
	n.wantNotHeld("a lone pod", n.shopPod())
	n.wantNotHeld("the second pod, with the default maxStarting", n.shopPod())
}

func TestMoreSandboxesStartWhileOtherPodsUseTheCPU(t *testing.T) {
	t.Parallel()
	n := newPacedNode(t)
	n.spin(n.shopPod()) // it has long been running
	n.keys = object{}
	// A pod whose sandbox never runs counts for two seconds. The next is let in before any has stopped counting.
	rig.Eventually(t, "a held pod to start beside as many as maxStarting", func() error {
		var pods []pacedPod
		defer func() { n.delete(pods...) }()
		for began := time.Now(); time.Since(began) < 2*time.Second; {
			pods = append(pods, n.shopPod())
			if n.add(pods[len(pods)-1]).PaceMs > 0 && time.Since(began) < 2*time.Second {
				return nil
			}
		}
		return errors.New("none was")
	})
}

func TestSomeCallsAreNeverHeld(t *testing.T) {
	t.Parallel()
	n := newPacedNode(t)
	running := n.shopPod()
	n.add(running)
	n.runSandbox(running)
	head := n.standStill()
	waiting := n.shopPod()
	held := n.call("ADD", waiting, nil).blocks(pacing)

	n.wantNotHeld("a critical pod", n.pod("kube-system", "besteffort"))
	n.wantNotHeld("a pod with no cgroup", pacedPod{sandbox: crowd("podman", 0), keys: n.keys})
	gone := n.shopPod()
	n.must(errors.Join(os.Remove(n.Path(gone.dir+"/container")), os.Remove(n.Path(gone.dir))))
	n.wantNotHeld("a pod whose cgroup is gone", gone)
	off := n.shopPod()
	off.keys = with(off.keys, object{"pace": "off"})
	n.wantNotHeld("a pod with pacing off", off)
	running.ifName, waiting.ifName = "net1", "eth1"
	n.wantNotHeld("a running pod's second interface", running)
	n.wantNotHeld("a held pod's second interface", waiting)
	waiting.ifName = "eth0"
	n.call("CHECK", waiting, nil).succeeds()

	if s, text := n.status(n.keys); s.Pacing != 2 || s.Waiting != 2 || s.MaxStarting != 1 || !containsAll(text, "pacing holds 2", "\npacing ", waiting.id) {
		t.Errorf("with two pods held, the status is %+v:\n%s", s, text)
	}
	n.must(head.cmd.Process.Signal(unix.SIGCONT))
	allSucceed(head, held)
}

func TestACriticalPodCountsAsStarting(t *testing.T) {
	t.Parallel()
	n := newPacedNode(t)
	n.holdsTheNext("a critical one", func(first pacedPod) func() {
		n.delete(first)
		critical := n.pod("kube-system", "")
		n.add(critical)
		return func() { n.delete(critical) }
	})
}

func TestAnIdleCPULetsMorePodsStart(t *testing.T) {
	t.Parallel()
	n := newPacedNode(t)
	idle := 0
	rig.Eventually(t, "a held pod to be let in while the one ahead still counts", func() error {
		first, next := n.shopPod(), n.shopPod()
		counted := n.add(first).Time.Add(2 * time.Second)
		c := n.call("ADD", next, nil)
		for ; !c.ended(); idle += 2 {
			n.setIdle(idle)
			time.Sleep(10 * time.Millisecond) // two CPUs with nothing to do
		}
		c.succeeds()
		r := n.record("ADD", next.id)
		if n.delete(first, next); r.PaceMs == 0 || !r.Time.Add(time.Duration(r.TotalMs*1e6)).Before(counted) {
			return fmt.Errorf("it was held for %v ms", r.PaceMs)
		}
		return nil
	})
}

func TestHeldPodsKeepTheFairOrder(t *testing.T) {
	t.Parallel()
	n := newPacedNode(t)
	head := n.standStill()
	ahead := len(n.begun()) + 1
	pods, calls := map[string]pacedPod{}, []*call{head}
	for i := range 14 {
		p := n.pod("flood", "besteffort")
		switch i {
		case 12:
			p = n.pod("other", "besteffort")
		case 13:
			p = n.pod("paid", "")
		}
		pods[p.id], calls = p, append(calls, n.call("ADD", p, nil).blocks(pacing))
	}
	n.must(head.cmd.Process.Signal(unix.SIGCONT))
	var ids []string
	for i := range len(pods) {
		id := n.awaitRuns(ahead + i + 1)[ahead+i].Container
		calls[slices.IndexFunc(calls, func(c *call) bool { return strings.Contains(c.name, `"`+id+`"`) })].succeeds()
		n.runSandbox(pods[id])
		ids = append(ids, id)
	}
	if place(ids, "paid") > 3 || place(ids, "other") > 5 {
		t.Errorf("the latecomers did not pass the flood: %v", ids)
	}
	flood := slices.DeleteFunc(ids, func(id string) bool { return !strings.HasPrefix(id, "flood") })
	for i, id := range flood {
		if came := slices.IndexFunc(calls[1:], func(c *call) bool { return strings.Contains(c.name, `"`+id+`"`) }); came < i-3 || came > i+3 {
			t.Errorf("the flood lost its order: %v", flood)
		}
	}
}

func TestNoneOf250PacedPodsFailsOnASlowNode(t *testing.T) {
	n := newPacedNode(t)
	// No sandbox ever runs, so at this pace the burst would take over eight minutes.
	n.keys = with(n.keys, object{"queueTimeout": "20s"})
	var calls []*call
	for range 250 {
		calls = append(calls, n.call("ADD", n.shopPod(), nil))
	}
	allSucceed(calls...)
	long, early := 0, 0
	for _, r := range n.Records() {
		if r.PaceMs > 5000 {
			long++
		}
		if r.PaceMs > 5000 && r.PaceMs < 15000 {
			early++
		}
	}
	if long < 125 || early < 25 {
		t.Errorf("%d pods were held for long, and %d of them went before their own limit; want pacing to hold most, and give way by degrees", long, early)
	}
}

func TestTimeHeldIsNotChargedToQueueTimeout(t *testing.T) {
	t.Parallel()
	n := newPacedNode(t)
	n.keys = with(n.keys, object{"workers": 1})
	n.standStill()
	p := n.shopPod()
	p.keys = with(p.keys, object{"queueTimeout": "4s"})
	if r := n.add(p); r.PaceMs < 3000 {
		t.Errorf("behind a head that is stopped, a pod was held for %v ms, want three quarters of queueTimeout", r.PaceMs)
	}
	busy := n.occupy("ADD", 1, n.keys)
	n.call("ADD", p, nil).failsWith(11, "workers")
	if r := n.record("ADD", p.id); r.PaceMs < 3000 || r.UnpacedMs() < 3999 {
		t.Errorf("the pod failed before it had waited queueTimeout for a worker: %+v", r)
	}
	n.releaseAll()
	allSucceed(busy...)
}

func TestAKilledOrDeletedPodHoldsUpNobody(t *testing.T) {
	t.Parallel()
	n := newPacedNode(t)
	head := n.standStill()
	killed, deleted, last := n.shopPod(), n.shopPod(), n.shopPod()
	calls := []*call{n.call("ADD", killed, nil).blocks(pacing), n.call("ADD", deleted, nil).blocks(pacing), n.call("ADD", last, nil).blocks(pacing)}
	n.forget()
	calls[0].kill()
	n.delete(deleted)
	calls[1].failsWith(11, "deleted")
	head.kill()
	calls[2].succeeds()
	n.wantRuns("DEL "+deleted.id+" a", "ADD "+last.id+" a")
	if r := n.record("ADD", last.id); r.PaceMs >= 60_000 {
		t.Errorf("the last pod went only when pacing gave way: %+v", r)
	}

	n.delete(last)
	for what, end := range map[string]func(pacedPod){
		"was deleted": func(p pacedPod) { n.add(p); n.delete(p) },
		"failed":      func(p pacedPod) { n.call("ADD", p, acts{"ADD": fails(42, "no luck")}).failsWith(42) },
		"was killed": func(p pacedPod) {
			c := n.call("ADD", p, acts{"ADD": hold})
			n.await(script.Begin, "ADD", p.id)
			c.kill()
		},
		"lost its cgroup": func(p pacedPod) {
			n.add(p)
			n.must(errors.Join(os.Remove(n.Path(p.dir+"/container")), os.Remove(n.Path(p.dir))))
		},
	} {
		end(n.shopPod())
		next := n.shopPod()
		n.wantNotHeld("the pod after one that "+what, next)
		n.delete(next)
	}
}

func TestJunkAndOldStateHoldUpNobody(t *testing.T) {
	t.Parallel()
	const table = runDir + "/starting.v1"
	for name, put := range junk() {
		t.Run(name, func(t *testing.T) {
			n := newPacedNode(t)
			n.putJunk(put)
			first := n.shopPod()
			n.wantNotHeld("the first pod", first)
			n.delete(first)
			n.holdsTheNext("another", func(pacedPod) func() { return func() {} })
		})
	}
	t.Run("a table from the past", func(t *testing.T) {
		n := newPacedNode(t)
		first := n.shopPod()
		c := n.call("ADD", first, acts{"ADD": hold})
		n.await(script.Begin, "ADD", first.id)
		old, err := os.ReadFile(n.Path(table))
		n.must(err)
		n.releaseAll()
		c.succeeds()
		n.write(table, old)
		n.wantNotHeld("a pod behind an ADD that is no more", n.shopPod())
	})
	t.Run("a full disk", func(t *testing.T) {
		n := newPacedNode(t)
		n.fill(runDir, "nr_inodes=100")
		for range 3 {
			n.wantNotHeld("a pod that cannot be counted", n.shopPod())
		}
	})
}
