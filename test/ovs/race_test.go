package ovs_test

import (
	"net"
	"testing"
	"time"

	"github.com/sluice-cni/sluice/test/internal/rig"
)

// Steps at which the held call has the node's lock are passed over, since a
// repair would only wait.
func TestRepairAtEveryStepOfADD(t *testing.T) {
	t.Parallel()
	s := newNode(t, 1).unwrapped(nil)
	others, p, repairer := s.bystanders(), s.Pod("shop", "held"), s.Pod("shop", "repairer")
	s.atEveryStep(func(step int) bool {
		call := s.begin("ADD", p)
		reached := call.advance(step)
		if !s.tableLocked() {
			s.Must("ovs-ofctl", "del-flows", "sluice0")
			s.add(repairer)
			s.del(repairer)
		}
		must(t, call.finish())
		others.areReachedBy(p)
		s.del(p)
		return reached
	})
	others.areAlone()
}

func TestRepairRevivesNoPodThatIsBeingDeleted(t *testing.T) {
	t.Parallel()
	s := newNode(t, 1).unwrapped(nil)
	others, p, repairer := s.bystanders(), s.Pod("shop", "held"), s.Pod("shop", "repairer")
	s.atEveryStep(func(step int) bool {
		call := s.begin("DEL", s.add(p))
		reached := call.advance(step)
		if !s.tableLocked() {
			s.Must("ovs-ofctl", "del-flows", "sluice0")
			s.add(repairer)
			s.del(repairer)
		}
		must(t, call.finish())
		others.areAlone()
		return reached
	})
}

func TestADDFinishesAtEveryStepOfARepair(t *testing.T) {
	t.Parallel()
	s := newNode(t, 1).unwrapped(nil)
	others, p, repairer := s.bystanders(), s.Pod("shop", "early"), s.Pod("shop", "repairer")
	s.atEveryStep(func(step int) bool {
		early := s.begin("ADD", p)
		for !hasInterface(p) {
			if !early.advance(1) {
				t.Fatal("the ADD ended with no veth: ", early.finish())
			}
		}
		s.Must("nft", "flush ruleset")
		repair := s.begin("ADD", repairer)
		for repairs := s.repairs(); repair.steps <= step && s.repairs() == repairs && repair.advance(1); {
		}
		reached := repair.steps > step
		must(t, early.finish())
		must(t, repair.finish())
		others.areReachedBy(p, repairer)
		atOnce(t, []*rig.Pod{p, repairer}, func(p *rig.Pod) error { return s.Del(rig.Context(t), p) })
		return reached
	})
	others.areAlone()
}

func hasInterface(p *rig.Pod) bool {
	return p.Do(func() error {
		_, err := net.InterfaceByName("eth0")
		return err
	}) == nil
}

// The node's lock is held for a few system calls, and never while the switch is awaited.
func TestHeldCallHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	s := newNode(t, 1).unwrapped(nil)
	others, p, passer := s.bystanders(), s.Pod("shop", "held"), s.Pod("shop", "passer")
	for _, command := range []string{"ADD", "DEL"} {
		call, hasLocked := s.begin(command, p), false
		for call.advance(1) {
			if command == "DEL" && !hasLocked {
				time.Sleep(1200 * time.Millisecond) // a slow machine must not make it take a free lock for one that a repair holds
			}
			if s.tableLocked() {
				hasLocked = true
				if call.onSocket {
					t.Fatalf("%s talks to the kernel or the switch at step %d, while it holds the node's lock", command, call.steps)
				}
				continue
			}
			others.areReachedBy(s.add(passer))
			s.del(passer)
		}
		must(t, call.finish())
	}
	others.areAlone()
}
