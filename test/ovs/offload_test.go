package ovs_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/safchain/ethtool"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

// These are about the userspace datapath.

func (s *site) setTSO(on bool) {
	s.t.Helper()
	s.kill(node.VSwitchd)
	s.Must("ovs-vsctl", "--no-wait", "set", "Open_vSwitch", ".", fmt.Sprint("other_config:userspace-tso-enable=", on))
	s.start(node.VSwitchd)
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

	s.Must("ovs-vsctl", "set", "Open_vSwitch", ".", "other_config:userspace-tso-enable=true")
	status.wantStatus(false, "restart ovs-vswitchd")
	s.restart(node.VSwitchd)
	a, b, gone := s.MustAdd("shop", "a"), s.MustAdd("shop", "b"), s.MustAdd("shop", "gone")
	wantOffloads(t, true, a, b, gone)
	if s.del(gone); strings.Contains(s.sh("ip -n gone link"), "slc") {
		t.Error("the DEL left a device in the pod")
	}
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

func TestOffloadsStayOnTheNode(t *testing.T) {
	t.Parallel()
	l := newLAN(t)
	sites := l.cluster(2, v4, keys{})
	for _, s := range sites {
		s.setTSO(true)
	}
	s, a, b := sites[0], sites[0].MustAdd("shop", "a"), sites[1].MustAdd("shop", "b")
	wantOffloads(t, true, a, b)
	resolve(t, sites)
	serve(t, a, b)
	talkBothWays(t, a, b)
	talk(t, s, b.Addr(v4), a.Gateway(v4))
	s.newAgent().wantStatus(true, "as it should be")
}

// The switch would have an offloaded packet cut to the gateway's MTU, and the node would drop it.
func TestOffloadsKeepToThePathsMTU(t *testing.T) {
	t.Parallel()
	l := newLAN(t)
	s := l.join(1, false).wrapped(nil)
	s.setTSO(true)
	p := s.MustAdd("shop", "p")
	wantOffloads(t, true, p)
	serve(t, l)
	tooBig := func() string { return s.sh("nstat -asz IpFragFails Icmp6OutPktTooBigs | tail -n +2") }
	before := tooBig()
	for _, family := range families {
		s.sh("ip route add %s dev uplink mtu lock 1300", lanAddr(outside, family))
		l.Must("ip", "route", "add", lanAddr(1, family).String(), "dev", "lan", "advmss", "1200")
		talk(t, p, lanAddr(outside, family), lanAddr(1, family))
	}
	if after := tooBig(); after != before {
		t.Errorf("the pod's segments were larger than the server asked for:\n%s", after)
	}
}

func TestOffloadsOutOfReachAreNamed(t *testing.T) {
	t.Parallel()
	s := newSite(t, nil)
	s.setTSO(true)
	lost := s.MustAdd("shop", "lost")
	serve(t, lost) // whose sockets keep its namespace alive
	must(t, lost.Remove())
	s.setTSO(false)
	s.MustAdd("shop", "later")
	s.newAgent().wantStatus(false, vethOf(lost), "out of reach", "delete the pod")
}
