package ovs_test

import (
	"fmt"
	"testing"

	"github.com/safchain/ethtool"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

// These are about the userspace datapath.

func (s *site) setTSO(on bool) {
	s.t.Helper()
	s.Must("ovs-vsctl", "--no-wait", "set", "Open_vSwitch", ".", fmt.Sprint("other_config:userspace-tso-enable=", on))
	s.restart(node.VSwitchd)
}

func wantOffloads(t *testing.T, want bool, pods ...*rig.Pod) {
	t.Helper()
	for _, p := range pods {
		must(t, p.Do(func() error {
			tool, err := ethtool.NewEthtool()
			if err != nil {
				return err
			}
			defer tool.Close()
			on, err := tool.Features("eth0")
			if on["tx-tcp-segmentation"] != want || on["tx-checksum-ip-generic"] != want || on["tx-udp-segmentation"] {
				t.Errorf("%s: want TCP's offloads = %t, and no other; it has %v", p.Runtime.ContainerID, want, on)
			}
			return err
		}))
	}
}

func talkBothWays(t *testing.T, a, b *rig.Pod) {
	t.Helper()
	for _, family := range families {
		talk(t, a, b.Addr(family), a.Addr(family))
		talk(t, b, a.Addr(family), b.Addr(family))
		talkUDP(t, a, b.Addr(family), 1000)
	}
}

func TestOffloadsFollowTheSwitch(t *testing.T) {
	t.Parallel()
	l := newLAN(t)
	s := l.join(1, false).wrapped(nil)
	must(t, s.Do(func() error { return noChecksumOffload("uplink") })) // so that the outside host checks them
	status := s.newAgent()
	early := s.MustAdd("shop", "early")
	status.wantStatus(true, "userspace-tso-enable=true")

	s.setTSO(true)
	a, b := s.MustAdd("shop", "a"), s.MustAdd("shop", "b")
	wantOffloads(t, true, a, b)
	wantOffloads(t, false, early)
	serve(t, early, a, b, l)
	s.expose(b)
	allWorks := func() {
		t.Helper()
		talkBothWays(t, a, b)
		talkBothWays(t, a, early)
		for _, family := range families {
			talk(t, a, serviceOf(b.Addr(family)), a.Addr(family))
			talk(t, s, a.Addr(family), a.Gateway(family))
			talk(t, a, lanAddr(outside, family), lanAddr(1, family))
		}
		s.check(a, b)
		status.wantStatus(true, "as it should be")
	}
	allWorks()

	s.setTSO(false)
	status.wantStatus(false, "has offloads on")
	late := s.MustAdd("shop", "late")
	wantOffloads(t, false, a, b, late)
	allWorks()

	must(t, a.Do(func() error { return setChecksumOffload("eth0", true) }))
	wantError(t, s.Check(rig.Context(t), a), 0, vethOf(a), "has offloads on")
}

func TestOffloadsEndWithTheFirstTunnel(t *testing.T) {
	t.Parallel()
	sites := newLAN(t).cluster(2, v4, keys{})
	for _, s := range sites {
		s.setTSO(true)
	}
	alone := sites[0].wrapped(nil)
	a, lost := alone.MustAdd("shop", "a"), alone.MustAdd("shop", "lost")
	wantOffloads(t, true, a, lost)
	serve(t, lost) // whose sockets keep its namespace alive
	must(t, lost.Remove())

	later, b := sites[0].MustAdd("shop", "later"), sites[1].MustAdd("shop", "b")
	wantOffloads(t, false, a, later, b)
	sites[0].newAgent().wantStatus(false, vethOf(lost), "out of reach", "delete the pod")
	resolve(t, sites)
	serve(t, a, b)
	talkBothWays(t, a, b)
	talk(t, sites[0], b.Addr(v4), a.Gateway(v4))
}
