package ovs_test

import (
	"fmt"
	"testing"

	"github.com/sluice-cni/sluice/test/internal/rig"
)

// The subnet has two free addresses, so the second ADD would take the held one's if it could.
func TestStateLostAtEveryStepOfADD(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"the folder":            "rm -rf /run/sluice-ovs",
		"the table and records": "rm -rf " + stateDir + "/slots.v1 " + stateDir + "/pods.v1",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newNode(t, 1).unwrapped(keys{"tenants": tenants, "subnets": `["10.128.1.0/29", "fd00:128:1::/64"]`})
			members := []member{s.member("shop", "shop"), s.member("bank", "bank"), s.member("default", global)}
			before := s.traces()
			held, later := s.Pod("shop", "held"), s.Pod("bank", "later")
			all := append(members, member{held, "shop", overhear(t, held)}, member{later, "bank", overhear(t, later)})
			s.atEveryStep(func(step int) bool {
				call := s.begin("ADD", held)
				reached := call.advance(step)
				for name != "the folder" && s.tableLocked() && call.advance(1) { // or the second ADD would only wait
				}
				s.sh("%s", script)
				s.add(later)
				if err := call.finish(); err != nil {
					t.Fatalf("at step %d: %v", step, err)
				}
				if held.Addr(v4) == later.Addr(v4) {
					t.Fatalf("at step %d both pods got %s", step, held.Addr(v4))
				}
				checkPolicy(t, all, direct)
				s.check(held, later)
				if err := s.Add(rig.Context(t), s.Pod("bank", fmt.Sprint("extra", step))); err == nil {
					t.Fatalf("at step %d a sixth pod got one of five addresses", step)
				}
				s.del(held) // first, so that its slot is the next to be given
				s.del(later)
				s.wantTraces(before)
				return reached
			})
		})
	}
}

func TestStateLostAtEveryStepOfDEL(t *testing.T) {
	t.Parallel()
	s := newNode(t, 1).unwrapped(nil)
	others, p, later := s.bystanders(), s.Pod("shop", "held"), s.Pod("shop", "later")
	s.atEveryStep(func(step int) bool {
		call := s.begin("DEL", s.add(p))
		reached := call.advance(step)
		s.sh("rm -rf /run/sluice-ovs")
		s.add(later)
		if call.finish() != nil { // a runtime tries again
			s.del(p)
		}
		others.areReachedBy(later)
		s.del(later)
		others.areAlone()
		return reached
	})
}
