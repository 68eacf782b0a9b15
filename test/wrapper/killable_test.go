package wrapper_test

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/sluice-cni/sluice/test/internal/puppet/script"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

// A turn is one call of the storm, and the harm that comes to it.
type turn struct {
	command   string
	sandbox   sandbox
	act       script.Act
	killAfter time.Duration // from the wrapper's start
}

func randomTurn(r *rand.Rand, sandboxes []sandbox) turn {
	upTo := func(d time.Duration) time.Duration { return 1 + time.Duration(r.Int64N(int64(d))) }
	t := turn{
		command: []string{"ADD", "ADD", "ADD", "DEL", "CHECK"}[r.IntN(5)], sandbox: sandboxes[r.IntN(len(sandboxes))],
		act: script.Act{Child: true, Sleep: upTo(15 * time.Millisecond)},
	}
	if t.command == "DEL" && r.IntN(2) == 0 {
		t.sandbox.netns = ""
	}
	switch r.IntN(6) {
	case 0:
		t.killAfter = upTo(15 * time.Millisecond) // while it starts, locks or forks
	case 1:
		t.killAfter = upTo(200 * time.Millisecond) // while it queues, runs or logs
	case 2:
		t.act.KillParent = upTo(15 * time.Millisecond)
	case 3:
		t.act.KillSelf = upTo(15 * time.Millisecond)
	}
	return t
}

func TestAStormOfKillsBreaksNoPromise(t *testing.T) {
	const seed, calls, workers, runtimes = 1, 1100, 3, 10
	n := newNode(t)
	keys := object{"workers": workers}
	sandboxes := make([]sandbox, 12)
	for i := range sandboxes {
		sandboxes[i] = n.sandbox(fmt.Sprint("pod", i))
		sandboxes[i].namespace = []string{"shop", "blog", "kube-system"}[i%3]
	}

	var wg sync.WaitGroup
	var mu sync.Mutex
	ends := map[string]int{}
	for i := range runtimes {
		wg.Go(func() {
			r := rand.New(rand.NewPCG(seed, uint64(i)))
			for range calls / runtimes {
				turn := randomTurn(r, sandboxes)
				end := n.play(turn, keys)
				mu.Lock()
				ends[end]++
				mu.Unlock()
				if t.Failed() {
					return
				}
			}
		})
	}
	wg.Wait()
	t.Logf("seed %d: %v", seed, ends)
	if min(ends["ok"], ends["wrapper killed"], ends["delegate killed"]) < 100 {
		t.Error("the storm was too mild to prove anything")
	}

	for _, s := range sandboxes {
		n.start("DEL", s, wrap(keys, puppet("a", nil))).succeeds()
	}
	if left := n.processes("puppet"); left > 0 {
		t.Errorf("%d delegates or children outlive their sandbox's last call", left)
	}
	history := n.history()
	if got := peak(history, isAdd); got > workers {
		t.Errorf("%d ADDs were at work at once", got)
	}
	for _, s := range sandboxes {
		if got := peak(history, func(e script.Event) bool { return e.Container == s.id }); got != 1 {
			t.Errorf("%d calls were at work in %s at once", got, s.id)
		}
	}

	// Both pools are whole, and no larger.
	n.forget()
	n.write(logFile, nil)
	whole := append(n.occupy("ADD", workers, keys), n.occupy("DEL", workers, keys)...)
	whole = append(whole, n.start("ADD", sandboxes[0], wrap(keys, puppet("a", nil))).blocks(aWorker))
	n.releaseAll()
	allSucceed(whole...)
	for _, r := range n.Records() {
		if r.QueueMs >= 15000 && r.Command != "ADD" {
			t.Errorf("%s of %s had to run without a worker", r.Command, r.ContainerID)
		}
	}
}

func (n *testNode) play(turn turn, keys object) (end string) {
	c := n.start(turn.command, turn.sandbox, wrap(keys, puppet("a", acts{turn.command: turn.act})))
	if turn.killAfter > 0 {
		defer time.AfterFunc(turn.killAfter, func() { _ = c.cmd.Process.Kill() }).Stop()
	}
	select {
	case <-c.done:
	case <-time.After(rig.Patience):
		n.t.Errorf("%s is stuck, waiting for %q", c.name, c.waitsFor())
		return "stuck"
	}
	switch said := c.stdout.String(); {
	case c.cmd.ProcessState.Success():
		return "ok"
	case !c.cmd.ProcessState.Exited() && turn.killAfter+turn.act.KillParent > 0:
		return "wrapper killed"
	case turn.act.KillSelf > 0 && containsAll(said, "signal 9"):
		return "delegate killed"
	case turn.command == "ADD" && containsAll(said, `"code":11`, "deleted"):
		return "withdrawn"
	default:
		n.t.Errorf("%s came to harm that was not meant for it: %v: %s %s", c.name, c.cmd.ProcessState, said, &c.stderr)
		return "harmed"
	}
}

func TestTheNextCallEndsWhatAKilledOneLeft(t *testing.T) {
	t.Parallel()
	const family = `env -i sleep 1000 & timeout 1000 sleep 1000 & wait`
	for name, next := range map[string]func(*testNode, sandbox) (string, sandbox){
		"same container": func(_ *testNode, s sandbox) (string, sandbox) { return "DEL", sandbox{id: s.id} },
		"same namespace": func(_ *testNode, s sandbox) (string, sandbox) { return "CHECK", sandbox{id: "twin", netns: s.netns} },
		"same worker":    func(n *testNode, _ sandbox) (string, sandbox) { return "ADD", n.sandbox("other") },
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			s, keys := n.sandbox("pod"), object{"workers": 1}
			victim := n.start("ADD", s, wrap(keys, shell("ADD", family)))
			n.awaitProcesses("sleep", 2)
			victim.kill()
			n.awaitProcesses("sh", 0) // the delegate itself goes with the wrapper

			command, s := next(n, s)
			n.running(command, s, wrap(keys, puppet("a", acts{command: hold})))
			if left := n.processes("sleep"); left > 0 {
				t.Errorf("%d children are still at work", left)
			}
		})
	}
}

func TestWhatADelegateLeavesOnPurposeIsSpared(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	s, keys := n.sandbox("pod"), object{"workers": 1}
	// This child keeps the pipes, which would hold up libcni for good.
	n.start("ADD", s, wrap(keys, shell("ADD", `sleep 1000 & echo {}`))).succeeds()
	n.start("CHECK", s, wrap(keys, shell("CHECK", `sleep 1000 &`))).succeeds()
	victim := n.start("ADD", s, wrap(keys, shell("ADD", `setsid sleep 1000 & wait`)))
	n.awaitProcesses("sleep", 3)
	victim.kill()
	n.start("DEL", s, wrap(keys, puppet("a", nil))).succeeds()
	if left := n.processes("sleep"); left != 3 {
		t.Errorf("%d of 3 daemons are left", left)
	}
}

func TestKilledWaitersLeaveTheQueueMoving(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	keys := object{"workers": 1}
	busy := n.occupy("ADD", 1, keys)
	var waiters []*call
	for i := range 5 {
		waiters = append(waiters, n.start("ADD", crowd("pod", i), wrap(keys, puppet("a", nil))).blocks(aWorker))
	}
	for _, victim := range []*call{waiters[2], waiters[0], waiters[4], busy[0]} {
		victim.kill()
	}
	allSucceed(waiters[1], waiters[3])
	if got := len(n.begun()); got != 3 {
		t.Errorf("the delegate ran %d times, want 3", got)
	}
}
