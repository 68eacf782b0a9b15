package wrapper_test

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/containerd/nri/pkg/adaptation"
	validator "github.com/containerd/nri/plugins/default-validator"

	"github.com/sluice-cni/sluice/pkg/timing"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

// addIsHeld starts an ADD, and returns once the status shows it held.
func (n *pacedNode) addIsHeld(p pacedPod) *call {
	n.t.Helper()
	c := n.call("ADD", p, nil)
	rig.Eventually(n.t, c.name+" to be held", func() error {
		if c.ended() {
			n.t.Fatalf("%s was not held: %s", c.name, &c.stdout)
		}
		return n.holds(p.id)
	})
	return c
}

// withoutNRI returns a node on which a service has been added, and is starting until calm is called.
func withoutNRI(t *testing.T, keys object) (n *pacedNode, calm func()) {
	n = newPacedNode(t)
	n.keys = with(n.keys, with(object{"confDir": confDir}, keys))
	n.writeConfig(n.keys)
	n.awaitQuietConfig()
	first := n.service("shop")
	n.add(first)
	n.must(os.Mkdir(n.Path(first.dir+"/sandbox"), 0o755))
	return n, n.spin(first)
}

func TestWithoutNRIAServiceWaitsInItsADD(t *testing.T) {
	t.Parallel()
	n, calm := withoutNRI(t, nil)
	next := n.service("shop")
	held := n.addIsHeld(next)
	// It is past what a pod with no probe counts for.
	rig.Eventually(t, "the ADD to have been held for 11 s", func() error {
		if held.ended() || len(n.readStatus().Calls) == 0 {
			t.Fatalf("the ADD has ended: %s", &held.stdout)
		} else if ms := n.readStatus().Calls[0].StateMs; ms < 11_000 {
			return fmt.Errorf("it has been for %d ms", ms)
		}
		return nil
	})
	calm()
	held.succeeds()
}

func TestAnADDThatIsOutOfTimeIsSentBack(t *testing.T) {
	t.Parallel()
	n, _ := withoutNRI(t, object{"queueTimeout": "1s"})
	next := n.service("shop")
	n.call("ADD", next, nil).failsWith(11, "nothing is wrong")
	if r := n.record("ADD", next.id); r.Outcome != timing.Deferred || r.PaceMs < 1000 || len(r.Delegates) > 0 {
		t.Errorf("its record is %+v", r)
	}
}

func TestHeldADDsLetTheRuntimeReloadItsConfig(t *testing.T) {
	t.Parallel()
	n, _ := withoutNRI(t, nil)
	token := n.Path(confDir + "/token")
	for what, write := range map[string]func() error{
		"a new file":     func() error { return os.WriteFile(token, nil, 0o600) },
		"a rewrite":      func() error { n.writeConfig(n.keys); return nil },
		"a short visit":  func() error { return errors.Join(os.WriteFile(token+"2", nil, 0o600), os.Remove(token+"2")) },
		"a changed mode": func() error { return os.Chmod(n.Path(confDir+"/00-pods.conflist"), 0o600) },
	} {
		n.awaitQuietConfig()
		held := []*call{n.addIsHeld(n.service("shop")), n.addIsHeld(n.service("shop"))}
		t.Log("with", what)
		n.must(write())
		for _, c := range held {
			c.failsWith(11, "nothing is wrong", "reload")
		}
	}
}

func TestAHeldSandboxGoesOnWhenTheRuntimeReloadsItsConfig(t *testing.T) {
	t.Parallel()
	n := newPacedNode(t)
	n.keys = with(n.keys, object{"confDir": confDir})
	n.writeConfig(n.keys)
	n.awaitQuietConfig()
	n.standStill()
	p := n.shopPod()
	held := n.addIsHeld(p)
	n.writeConfig(n.keys)
	if held.succeeds(); n.record("ADD", p.id).PaceMs > 50_000 {
		t.Errorf("it went only when pacing gave way: %+v", n.record("ADD", p.id))
	}
}

func TestAnOldContainerdIsGivenNoHook(t *testing.T) {
	t.Parallel()
	n := startRuntime(newPacedNode(t), oldContainerd, nil)
	n.awaitPacing("before containerd 2.3.2")
	n.awaitQuietConfig()
	first := n.create(n.service("shop"))
	calm := first.spins()
	n.create(n.service("shop")).isRefused()
	fresh := n.service("shop")
	held := n.addIsHeld(fresh)
	calm()
	held.succeeds()
	// The turn that its ADD got is its container's too.
	if c := n.create(fresh); c.refusal != nil || c.hook != nil || first.hook != nil {
		t.Errorf("the refusal is %v, and the hooks are %v and %v", c.refusal, first.hook, c.hook)
	}
}

// The kubelet doubles its back-off each time.
func TestARestartIsSentBackOnlyIfItMightBeKilled(t *testing.T) {
	t.Parallel()
	n := startRuntime(newPacedNode(t), oldContainerd, nil)
	patient := func() pacedPod {
		p := n.service("shop")
		n.describe(p, with(probed, object{"killAfter": 90 * time.Second}))
		return p
	}
	n.create(patient(), restarted).spins()
	n.create(patient()).isRefused()
	n.create(patient(), restarted).spins()
	n.create(patient(), restarted).isRefused()
	unkillable := n.service("shop")
	n.describe(unkillable, with(probed, object{"killAfter": 0}))
	n.create(unkillable, restarted).isNotHeld("a restart that no probe kills")
}

func TestAServiceIsNotTakenForLightBeforeItHasRun(t *testing.T) {
	t.Parallel()
	for name, meanwhile := range map[string]func(*runtimeNode, pacedPod){
		"a slow pull":                   func(*runtimeNode, pacedPod) {},
		"an init container that sleeps": func(n *runtimeNode, p pacedPod) { n.create(p, named("init")).runs() },
	} {
		t.Run(name, func(t *testing.T) {
			n := startRuntime(newPacedNode(t), oldContainerd, nil)
			n.awaitQuietConfig()
			first, next := n.service("shop"), n.service("shop")
			n.describe(first, with(probed, object{"inits": []string{"init"}}))
			n.add(first)
			meanwhile(n, first)
			time.Sleep(7 * time.Second) // for which it is quiet, and after which it is judged
			// No time passes between these on a real node. Here the first may calm down, so a later one must be refused.
			n.create(first)
			for i := 0; n.create(next).refusal == nil; i++ {
				if next = n.service("shop"); i == 10 {
					t.Fatal("the whole burst was let in")
				}
			}
		})
	}
}

func TestSomeContainersAreSentBackAndNeverWait(t *testing.T) {
	t.Parallel()
	n := newRuntimeNode(t, nil)
	n.create(n.service("shop")).spins()
	job := n.service("shop")
	n.describe(job, with(probed, object{"runsOnce": true}))
	n.create(job).isRefused()
	n.create(n.service("shop"), func(c *container) { c.sandbox.RuntimeHandler = "kata" }).isRefused()
}

func TestARuntimeThatForbidsHooksStillStartsContainers(t *testing.T) {
	t.Parallel()
	n := startRuntime(newPacedNode(t), newContainerd, nil, adaptation.WithDefaultValidator(&validator.DefaultValidatorConfig{Enable: true, RejectOCIHookAdjustment: true}))
	for range 2 {
		p := n.service("shop")
		if c := n.create(p); c.refusal == nil {
			t.Fatal("the runtime took a hook")
		}
		rig.Eventually(t, "the kubelet's next try", func() error { return n.create(p).refusal })
		n.describe(p, object{"known": true, "deleted": true})
	}
	n.awaitPacing("validator")
	rig.Eventually(t, "a container to be created at once", func() error { return n.create(n.service("bank")).refusal })
}
