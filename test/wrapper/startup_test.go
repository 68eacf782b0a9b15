package wrapper_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/containerd/nri/pkg/api"

	"github.com/sluice-cni/sluice/pkg/timing"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

// The guest of make test-kernel runs this too, where cgroup v2 is all there is.
func TestCgroupsTellWhenAContainerHasStarted(t *testing.T) {
	for _, h := range hierarchies(t, "cpuacct") {
		for name, spell := range map[string]spelling{"cgroupfs": cgroupfs, "systemd": systemd} {
			t.Run(fmt.Sprintf("v%d %s", h.version, name), func(t *testing.T) {
				n := startRuntime(newPacedNodeIn(t, h), newContainerd, nil)
				n.spell = spell
				for class, want := range map[string]string{"": "guaranteed", "burstable": "burstable", "besteffort": "besteffort"} {
					first, next := n.pod(want, class), n.pod(want, class)
					n.describe(first, probed)
					n.describe(next, probed)
					calm := n.create(first).spins()
					held := n.create(next).isHeld()
					calm()
					held.getsItsTurn()
					if r := held.record(); r.Command != timing.Start || r.Class != want || r.Container != "main" || r.PodUID != next.uid || r.Outcome != timing.OK {
						t.Errorf("the record of a held container is %+v", r)
					}
				}
			})
		}
	}
}

func TestARestartWaitsForItsTurn(t *testing.T) {
	t.Parallel()
	n := newRuntimeNode(t, nil)
	crashed := n.service("shop")
	n.create(crashed).spins()()
	calm := n.create(n.service("shop")).spins()
	again := n.create(crashed).isHeld()
	calm()
	again.getsItsTurn()
}

func TestAServiceNeverWaitsForItsOwnSidecar(t *testing.T) {
	t.Parallel()
	n := newRuntimeNode(t, nil)
	p := n.service("shop")
	calm := n.create(p, named("proxy")).spins()
	other := n.create(n.service("shop"), named("proxy")).isHeld()
	n.create(p).isNotHeld("the container after a sidecar that is still busy")
	other.isHeld()
	calm()
	other.getsItsTurn()
}

func TestWhatEndsABusyContainersStart(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*runtimeNode, pacedPod){
		"its probe passes": func(n *runtimeNode, p pacedPod) { n.describe(p, with(probed, object{"readyFrom": time.Now().Unix()})) },
		"it is deleted":    func(n *runtimeNode, p pacedPod) { n.describe(p, with(probed, object{"deleted": true})) },
		"it has no probe":  func(n *runtimeNode, p pacedPod) { n.describe(p, object{"known": true}) },
	} {
		t.Run(name, func(t *testing.T) {
			n := newRuntimeNode(t, nil)
			first := n.service("shop")
			n.describe(first, with(probed, object{"readyFrom": time.Now().Unix() - 60})) // before its restart
			n.create(first).spins()
			next := n.create(n.service("shop")).isHeld()
			end(n, first)
			next.getsItsTurn()
		})
	}
}

func TestAWorkloadThatNeverCalmsDownCostsStartTimeoutOnce(t *testing.T) {
	t.Parallel()
	const timeoutMs = 6000
	n := newRuntimeNode(t, object{"startTimeout": "6s"})
	n.create(n.service("spin")).spins()
	second := n.create(n.service("spin"))
	if second.spins(); second.record().PaceMs == 0 {
		t.Fatal("the second replica was not held")
	}
	rig.Eventually(t, "a pod to pass replicas that have just begun to spin", func() error {
		defer n.create(n.service("spin")).spins()()
		if ms := n.create(n.service("shop")).runs(); ms > timeoutMs/2 {
			return fmt.Errorf("it was held for %v ms", ms)
		}
		return nil
	})
}

func TestSomeContainersAreNeverHeld(t *testing.T) {
	t.Parallel()
	n := newRuntimeNode(t, object{"maxClass": object{"guest": "burstable"}})
	n.create(n.service("shop")).spins()
	n.create(n.service("shop")).isHeld()
	described := func(namespace string, facts object) pacedPod {
		p := n.service(namespace)
		n.describe(p, with(probed, facts))
		return p
	}
	annotated := func(c *container) { c.sandbox.Annotations = map[string]string{"sluice-cni.github.io/pace": "off"} }
	nodeCritical := func(c *container) { c.spec.Linux.OomScoreAdj = api.Int(-997) }

	n.create(n.service("kube-system")).isNotHeld("a container of kube-system")
	n.create(described("shop", object{"critical": true})).isNotHeld("one of a system priority class")
	n.create(n.service("shop"), nodeCritical).isNotHeld("a node-critical one that the agent has not described")
	n.create(n.service("shop"), annotated).isNotHeld("an annotated one")
	n.create(n.service("shop"), func(c *container) { c.sandbox.Uid, c.sandbox.Linux = "other", nil }).isNotHeld("one with no cgroup")

	late := n.create(n.service("shop")).isHeld()
	n.describe(late.pod, with(probed, object{"paceOff": true}))
	late.getsItsTurn()

	n.create(n.service("guest")).spins() // a new workload gets to show whether it is light
	n.create(n.service("guest"), annotated).isHeld()
	n.create(described("guest", object{"critical": true})).isHeld()
}

func TestHeldContainersKeepTheFairOrder(t *testing.T) {
	t.Parallel()
	n := newRuntimeNode(t, nil)
	unkillable := with(probed, object{"killAfter": 0})     // so that the line has room for all
	for _, namespace := range []string{"other", "flood"} { // neither is light
		n.create(n.service(namespace)).spins()()
	}
	calm := n.create(n.service("flood")).spins()
	var line []*container
	for _, namespace := range []string{"flood", "flood", "flood", "flood", "flood", "flood", "other"} {
		p := n.service(namespace)
		n.describe(p, unkillable)
		line = append(line, n.create(p).isHeld())
	}
	var order []int
	for len(order) < len(line) {
		calm()
		rig.Eventually(t, "the next container's turn", func() error {
			for i, c := range line {
				if c.hook.ended() && !slices.Contains(order, i) {
					order, calm = append(order, i), c.spins()
					return nil
				}
			}
			return errors.New("all are held")
		})
	}
	if slices.Index(order, len(line)-1) > 3 {
		t.Errorf("the other namespace's container, which came last, did not pass the flood: %v", order)
	}
}

func TestALightContainerPassesTheLine(t *testing.T) {
	t.Parallel()
	n := newRuntimeNode(t, nil)
	n.create(n.service("spin")).spins()
	waiting := n.create(n.service("spin")).isHeld()

	// Nothing is known of the first, which gets its turn once the line has stood still.
	first := n.create(n.service("light"))
	first.runs()
	n.describe(first.pod, with(probed, object{"readyFrom": time.Now().Unix()}))
	rig.Eventually(t, "its replica to get no hook", func() error {
		next := n.create(n.service("light"))
		if next.runs(); next.hook != nil {
			n.describe(next.pod, with(probed, object{"readyFrom": time.Now().Unix()}))
			return errors.New("it has one")
		}
		return nil
	})
	waiting.isHeld()
}

func TestALineTooLongForTheRuntimeFailsNoContainer(t *testing.T) {
	t.Parallel()
	// A hook may wait for 40 s, and each of these is guessed to take 20.
	n := newRuntimeNode(t, object{"queueTimeout": "20s"})
	n.create(n.service("shop")).spins()
	line := []*container{n.create(n.service("shop")).isHeld(), n.create(n.service("shop"))}
	refused := n.create(n.service("shop"))
	refused.isRefused()
	if line = append(line, n.create(n.service("bank"))); line[2].refusal != nil {
		t.Errorf("a flood kept another namespace out of the line: %v", line[2].refusal)
	}
	for _, c := range line { // though the first never calms down
		if ms := c.runs(); ms == 0 {
			t.Errorf("%s was not held", c.pod.id)
		}
	}
	if ms := line[0].record().PaceMs; ms >= 39_900 {
		t.Errorf("the first went at its limit, after %v ms, and so together with the next", ms)
	}
	if r := refused.record(); r.Outcome != timing.Deferred {
		t.Errorf("the record of a refusal is %+v", r)
	}
	n.create(refused.pod).isHeld()
}

func TestContainersThatCannotStartHoldUpNobody(t *testing.T) {
	t.Parallel()
	n := newRuntimeNode(t, object{"queueTimeout": "10s"})
	for _, namespace := range []string{"one", "two", "three"} { // which fill the line
		p := n.service(namespace)
		n.create(p, broken)
		n.create(p, broken)
	}
	var next *container
	for began := time.Now(); next == nil || next.refusal != nil; time.Sleep(time.Second) {
		if next = n.create(n.service("shop")); time.Since(began) > 100*time.Second {
			t.Fatalf("on an idle node: %v", next.refusal)
		}
	}
	if next.isNotHeld("a container on an idle node"); next.hook == nil {
		t.Error("the runtime is taken to forbid hooks")
	}
}

func TestAHeldContainerOfADeletedPodIsNotStarted(t *testing.T) {
	t.Parallel()
	n := newRuntimeNode(t, nil)
	n.create(n.service("shop")).spins()
	head, behind := n.create(n.service("shop")).isHeld(), n.create(n.service("shop")).isHeld()
	for _, c := range []*container{behind, head} {
		n.describe(c.pod, with(probed, object{"deleted": true}))
		if c.hook.wait(); c.hook.cmd.ProcessState.Success() || !containsAll(c.hook.stderr.String(), "deleted") || c.record().Outcome != timing.Deferred {
			t.Errorf("the hook ended with %v and %q, and its record is %+v", c.hook.cmd.ProcessState, &c.hook.stderr, c.record())
		}
	}
}

func TestAKillOrARemovalFailsNoContainerAndHoldsUpNobody(t *testing.T) {
	t.Parallel()
	n := newRuntimeNode(t, nil)
	calm := n.create(n.service("shop")).spins()
	head, next := n.create(n.service("shop")).isHeld(), n.create(n.service("shop")).isHeld()
	head.killHook()
	head.runs()

	n.must(n.agent.Process.Kill())
	n.awaitPacing("not connected")
	n.create(n.service("shop")).isNotHeld("a container with no plugin to ask")
	next.isHeld()
	calm()
	next.getsItsTurn()

	n.startAgent()
	n.create(n.service("shop")).spins()
	held := n.create(n.service("shop")).isHeld()
	n.must(os.Remove(n.Path(pluginDir + "/sluice")))
	n.launchAgain(held.hook).succeeds()
	n.awaitPacing("is not in " + pluginDir)
}

func TestJunkHoldsUpNoContainer(t *testing.T) {
	t.Parallel()
	for name, put := range junk() {
		t.Run(name, func(t *testing.T) {
			paced := newPacedNode(t)
			paced.putJunk(put)
			n := startRuntime(paced, newContainerd, nil)
			first := n.service("shop")
			n.must(os.Remove(n.Path(factsDir + "/" + first.uid)))
			if name != "a pipe" && name != "a terabyte" { // which only root could put there
				n.must(put(n.Path(factsDir + "/" + first.uid)))
			}
			calm := n.create(first).spins()
			next := n.create(n.service("shop")).isHeld()
			calm()
			next.getsItsTurn()
		})
	}
}
