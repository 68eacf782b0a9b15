package ovs_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

// burst adds pods all at once, and has each ping its gateways once.
func (s *site) burst(pods []*rig.Pod) {
	s.t.Helper()
	ctx := rig.Context(s.t)
	atOnce(s.t, pods, func(p *rig.Pod) error {
		err := s.Add(ctx, p)
		for i := 0; err == nil && i < len(p.Result.IPs); i++ {
			err = p.Ping(ctx, p.Gateway(i))
		}
		return err
	})
	owners := map[netip.Addr]string{}
	for _, p := range pods {
		for i := range p.Result.IPs {
			if other, taken := owners[p.Addr(i)]; taken {
				s.t.Fatalf("%s and %s both have %s", other, p.Runtime.ContainerID, p.Addr(i))
			}
			owners[p.Addr(i)] = p.Runtime.ContainerID
		}
	}
}

func (s *site) delAll(pods []*rig.Pod) {
	s.t.Helper()
	ctx := rig.Context(s.t)
	atOnce(s.t, pods, func(p *rig.Pod) error { return s.Del(ctx, p) })
}

func TestHundredFirstADDs(t *testing.T) {
	l := newLAN(t)
	s := l.join(1, false).wrapped(nil)
	if bridges := s.Must("ovs-vsctl", "list-br"); bridges != "" {
		t.Fatalf("the node already has the bridges %q", bridges)
	}
	pods := s.pods("shop", "pod", 100)
	s.burst(pods)

	records := s.Records()
	seen := map[string]bool{}
	for _, r := range records {
		parts := r.LockMs + r.QueueMs
		for _, d := range r.Delegates {
			parts += d.Ms
		}
		const floatError = 1e-6
		if r.Command != "ADD" || r.Outcome != "ok" || len(r.Delegates) != 1 || parts <= 0 || parts > r.TotalMs+floatError {
			t.Errorf("the parts come to %v in the record %+v", parts, r)
		}
		seen[r.PodName] = true
	}
	if len(records) != len(pods) || len(seen) != len(pods) {
		t.Errorf("the log has %d records of %d pods, want %d", len(records), len(seen), len(pods))
	}

	serve(t, l)
	for i, p := range pods {
		f, next := i%2, pods[(i+1)%len(pods)]
		serve(t, next)
		talk(t, p, next.Addr(f), p.Addr(f))
		talk(t, p, lanAddr(outside, f), lanAddr(1, f))
	}
	const each = 4 + 22 // a veth, port, lease and record, and flows
	if got := len(s.traces()); got != each*len(pods) {
		t.Errorf("the node keeps %d things, want %d for each pod", got, each)
	}
	for range 2 {
		s.delAll(pods)
		s.wantTraces(nil)
	}
}

// With no pool, more calls connect at once than the daemons' backlog holds.
func TestHundredFirstADDsUnwrapped(t *testing.T) {
	for name, k := range map[string]keys{"built-in": nil, "host-local": hostLocal} {
		t.Run(name, func(t *testing.T) {
			s := newNode(t, 1).unwrapped(k)
			pods := s.pods("shop", "pod", 100)
			s.burst(pods)
			serve(t, pods[0])
			talk(t, pods[99], pods[0].Addr(v6), pods[99].Addr(v6))
			s.check(pods[0], pods[99])
			s.delAll(pods)
			s.wantTraces(nil)
		})
	}
}

func TestCallsStartNoProcessAndDoNotGrow(t *testing.T) {
	s := newNode(t, 1).unwrapped(nil)
	p := s.Pod("shop", "traced")
	steps := func(s *site, wantChildren bool) (total int) {
		for _, command := range []string{"ADD", "DEL"} {
			call := s.begin(command, p)
			must(t, call.finish())
			if (call.children > 0) != wantChildren {
				t.Errorf("%s started %d processes", command, call.children)
			}
			total += call.steps
		}
		return total
	}
	steps(s.unwrapped(keys{"subnets": "", "ipam": hostLocal["ipam"]}), true)
	steps(s, false)

	// Each count is of the first ADD on a node where no pod has left, which has no cache to wait for.
	counts := map[int]int{}
	for _, others := range []int{1, 60} {
		s = newNode(t, 1).unwrapped(nil)
		s.burst(s.pods("shop", "pod", others))
		p = s.Pod("shop", "traced")
		counts[others] = steps(s, false)
	}
	const slack = 15 // for a look or two at a link that the kernel is still starting
	if counts[60] > counts[1]+slack {
		t.Errorf("an ADD and DEL take %d steps beside 1 pod, and %d beside 60", counts[1], counts[60])
	}
}

// Pods come and go while the agent repairs after one restart after another.
func TestChurnThroughRestarts(t *testing.T) {
	s := newSite(t, keys{"subnets": `["10.128.1.0/28", "fd00:128:1::/64"]`})
	s.startAgent()
	others := s.bystanders()
	pods, stop, ctx := s.pods("shop", "pod", 8), make(chan struct{}), rig.Context(t)
	results := make(chan error, len(pods))
	for _, p := range pods {
		go func() { results <- s.churn(ctx.Done(), stop, p) }()
	}
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 8 {
		time.Sleep(time.Duration(random.IntN(400)) * time.Millisecond)
		if i%4 == 3 {
			s.wipeDatabase(node.OVSDBServer, node.VSwitchd)
		} else {
			s.restart(node.VSwitchd)
		}
	}
	close(stop)
	var errs []error
	for range pods {
		errs = append(errs, <-results)
	}
	must(t, errors.Join(errs...))
	others.areReachedBy(s.add(pods[0]))
	s.del(pods[0])
	others.areAlone()
}

// churn adds and deletes a pod until told to stop. Like a runtime, it repeats a DEL that fails.
func (s *site) churn(giveUp, stop <-chan struct{}, p *rig.Pod) error {
	for {
		_ = s.Add(s.t.Context(), p) // it may meet a switch that is down
		for err := s.Del(s.t.Context(), p); err != nil; err = s.Del(s.t.Context(), p) {
			select {
			case <-giveUp:
				return fmt.Errorf("DEL keeps failing: %w", err)
			case <-time.After(20 * time.Millisecond):
			}
		}
		select {
		case <-stop:
			return nil
		default:
		}
	}
}

func TestRecordsHaveTheStepsOfSluiceOVS(t *testing.T) {
	s := newNode(t, 1).wrapped(nil)
	pods := s.pods("shop", "pod", 2)
	s.burst(pods[:1])
	s.burst(pods[1:])
	s.delAll(pods[1:])
	for i, want := range []string{"prepare address repair switch veth", "prepare address switch veth", "prepare address switch revalidation veth"} {
		r := s.Records()[i]
		var names []string
		var sum float64
		for _, step := range r.Steps {
			names, sum = append(names, step.Name), sum+step.Ms
		}
		if got := strings.Join(names, " "); got != want || sum <= 0 || sum > r.Delegates[0].Ms+0.001 {
			t.Errorf("want the steps %s within the delegate's time, and the record is %+v", want, r)
		}
	}
}

// feignBurst holds slots as other ADDs under way do, so that every ADD waits for a batch.
func (s *site) feignBurst() {
	s.t.Helper()
	locks, err := os.OpenFile(s.Path("/run/openvswitch/sluice0.sluice-locks.v1"), os.O_RDWR, 0)
	must(s.t, err)
	s.t.Cleanup(func() { _ = locks.Close() })
	for slot := range int64(3) {
		must(s.t, unix.FcntlFlock(locks.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Start: 2 * (1<<16 + 100 + slot), Len: 1}))
	}
}

// A batch's leader looks at the sysctls and the firewall for all. Each pod's one ping needs both.
func TestNoADDOfABatchSucceedsOnABrokenNode(t *testing.T) {
	s := newLAN(t).join(1, false).wrapped(nil)
	s.MustAdd("shop", "first")
	s.feignBurst()
	for i, harm := range []string{"nft flush ruleset", "echo 0 >/proc/sys/net/ipv4/ip_forward"} {
		s.sh("%s", harm)
		atOnce(t, s.pods("shop", fmt.Sprint("pod", i, "-"), 20), func(p *rig.Pod) error {
			if err := s.Add(rig.Context(t), p); err != nil {
				return err
			}
			return p.Ping(rig.Context(t), lanAddr(outside, v4))
		})
	}
}

// An ADD of a burst takes its address before it connects to the switch.
func TestAnADDOfABurstLeavesNothingWhenTheSwitchIsDown(t *testing.T) {
	s := newNode(t, 1).unwrapped(nil)
	first, p := s.Pod("shop", "first"), s.Pod("shop", "late")
	s.burst([]*rig.Pod{first})
	s.feignBurst()
	s.kill(node.VSwitchd)
	if err := s.Add(rig.Context(t), p); rig.Code(err) != 11 || strings.Contains(err.Error(), "a DEL must") {
		t.Errorf("the ADD gave %v", err)
	}
	must(t, s.Del(rig.Context(t), p))
}
