package ovs_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"time"

	"github.com/sluice-cni/sluice/test/internal/rig"
)

// step makes a pod's next call. Only a call that is killed, or runs beside an upset, may fail.
func (k *soak) step(p *soakPod, next plan, u upset) error {
	s := next.config
	ctx, cancel := context.WithTimeout(k.t.Context(), cmp.Or(next.killAfter, rig.Patience))
	defer cancel()
	var err error
	switch {
	case p.running && next.check:
		k.count("CHECKs")
		err = s.Check(ctx, p.Pod)
	case p.running:
		k.disown(p)
		k.count("DELs")
		err = s.Del(ctx, p.Pod)
	default:
		if !next.sameID {
			p.lives++
		}
		p.Runtime.ContainerID = fmt.Sprintf("%s-%d", filepath.Base(p.NetNS()), p.lives)
		k.checkHeard(p)
		k.count("ADDs")
		if err = s.Add(ctx, p.Pod); err == nil {
			p.running = true
			return errors.Join(k.own(p.Pod), k.checkFirstPackets(p, u))
		}
	}
	switch {
	case err == nil:
		return nil
	case next.killAfter > 0 && ctx.Err() != nil:
		k.count("calls that were killed")
	case u.do != nil:
		k.count("calls that failed beside an upset")
	default:
		return err
	}
	if p.running {
		return nil
	}
	return k.remove(s, p, u.do == nil)
}

// remove sends DEL, and again like a runtime if that may fail.
func (k *soak) remove(s *site, p *soakPod, atOnce bool) error {
	k.disown(p)
	ctx, cancel := context.WithTimeout(k.t.Context(), rig.Patience)
	defer cancel()
	for {
		k.count("DELs")
		if err := s.Del(ctx, p.Pod); err == nil || atOnce || ctx.Err() != nil {
			return err
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func (k *soak) own(p *rig.Pod) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, f := range families {
		if other, taken := k.owners[p.Addr(f)]; taken {
			return fmt.Errorf("it has %s, and so has %s", p.Addr(f), other)
		}
		k.owners[p.Addr(f)] = p.Runtime.ContainerID
	}
	return nil
}

func (k *soak) disown(p *soakPod) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if p.running {
		delete(k.owners, p.Addr(v4))
		delete(k.owners, p.Addr(v6))
	}
	p.running = false
}

// checkFirstPackets sends one ping each way, in different families.
func (k *soak) checkFirstPackets(p *soakPod, u upset) error {
	if u.cutsOff {
		return nil
	}
	ctx, cancel := context.WithTimeout(k.t.Context(), rig.Patience/4)
	defer cancel()
	f, own, other := p.lives%2, k.anchors[p.tenantIndex], k.anchors[1-p.tenantIndex]
	k.count("pods whose first packets were checked")
	err := errors.Join(own.Ping(ctx, p.Addr(f)), p.Ping(ctx, own.Addr(1-f)))
	conn, dialErr := dial(p, "udp", netip.AddrPortFrom(other.Addr(f), probePort))
	if dialErr == nil {
		_, _ = conn.Write(labelled("of " + p.tenant))
		dialErr = conn.Close()
	}
	return errors.Join(err, dialErr)
}

// checkAll waits for the agent, and then looks at every pod and at all that the node keeps.
func (k *soak) checkAll() {
	t, s := k.t, k.configs[k.current]
	rig.Eventually(t, "a healthy node", func() error {
		if out, err := k.agent.ctl("status"); !strings.Contains(out, "as it should be") {
			return fmt.Errorf("%w: %s", err, out)
		}
		return nil
	})
	running := 0
	for _, p := range k.pods {
		if p.running {
			running++
			awaitPing(t, p, k.anchors[p.tenantIndex].Addr(running%2))
		}
		k.checkHeard(p)
	}
	for i, anchor := range k.anchors {
		s.check(anchor.Pod)
		if n := anchor.ear.count("of " + soakTenants[1-i]); n > 0 {
			t.Errorf("the %s pod has had %d packets from the other tenant", anchor.tenant, n)
		}
	}
	if traces := k.traces(); len(traces) != k.base/2*(2+running) {
		t.Errorf("for %d pods the node keeps:\n%s", 2+running, strings.Join(traces, "\n"))
	}
	k.count("checks of the whole node")
}

func (k *soak) checkHeard(p *soakPod) {
	if p.ear.count(p.othersLabel()) > 0 {
		k.t.Errorf("%s has had a frame from the other tenant, perhaps before its ADD returned", p.Runtime.ContainerID)
	}
}
