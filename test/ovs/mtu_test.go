package ovs_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/containernetworking/cni/pkg/types"
	"github.com/vishvananda/netlink"

	"github.com/sluice-cni/sluice/test/internal/rig"
)

func TestTunnelFitsTheRoutesMTU(t *testing.T) {
	t.Parallel()
	l := newLAN(t)
	sites := l.cluster(3, v4, keys{})
	s := sites[0]
	early := s.MustAdd("shop", "early")
	s.sh("ip route add 192.0.2.3 dev %s mtu 1400", uplink()) // to the last of the peers
	s.startAgent().awaitMetric("sluice_ovs_healthy 1")
	late := s.MustAdd("shop", "late")
	if got := mtuOf(t, late); got != 1400-50 {
		t.Errorf("the pod's MTU is %d, want %d", got, 1400-50)
	}
	// The pod from before still gets its largest packets to the node.
	serve(t, s, late)
	talk(t, early, early.Gateway(v4), early.Addr(v4))
	talk(t, early, late.Addr(v6), early.Addr(v6))
	s.check(early, late)

	alone := l.join(4, false).wrapped(nil)
	alone.sh("ip route change default via 192.0.2.100 mtu 1300")
	wantError(t, alone.Add(rig.Context(t), alone.Pod("shop", "six")), types.ErrInvalidNetworkConfig, "mtu", "1250", "IPv6")
	if got := mtuOf(t, alone.wrapped(keys{"subnets": `["10.128.4.0/24"]`}).MustAdd("shop", "four")); got != 1250 {
		t.Errorf("along the default route the pod's MTU is %d, want 1250", got)
	}
}

// A restart of the node's network may do both.
func TestPodGetsTheMTUOfTheRepairThatItsADDSetsOff(t *testing.T) {
	t.Parallel()
	s := newLAN(t).join(1, false).wrapped(nil)
	s.MustAdd("shop", "early")
	s.sh("ip route change default via 192.0.2.100 mtu 1400; nft flush ruleset")
	late := s.MustAdd("shop", "late")
	if got := mtuOf(t, late); got != 1400-50 {
		t.Errorf("the pod's MTU is %d, want %d", got, 1400-50)
	}
	s.check(late)
}

func TestServiceOutlivesALowerMTU(t *testing.T) {
	t.Parallel()
	l := newLAN(t)
	k := keys{"subnets": `["10.128.1.0/29", "fd00:10:128:1::/125"]`}
	s := l.join(1, false).wrapped(k)
	var early []*rig.Pod
	for i := range 4 {
		early = append(early, s.MustAdd("shop", fmt.Sprint("early", i)))
	}
	own := early[0]
	for _, f := range families { // so it does not follow the MTU
		s.sh("ip -n early0 route change default via %s proto bird", own.Gateway(f))
	}
	serve(t, own)
	s.expose(own)
	l.routeServices(1)
	var open []stream
	for _, f := range families {
		open = append(open, connect(t, own, netip.AddrPortFrom(serviceOf(own.Addr(f)), echoPort)))
	}

	k["mtu"] = "1300"
	s = s.wrapped(k)
	s.MustAdd("shop", "late")
	for _, f := range families {
		must(t, echo(open[f], 32<<10))
		talk(t, own, serviceOf(own.Addr(f)), hairpin[f])
		talk(t, early[1], serviceOf(own.Addr(f)), early[1].Addr(f))
	}
	s.check(early...)

	s.del(own)
	if routes := s.sh("ip route show %s; ip -6 route show %s", own.Addr(v4), own.Addr(v6)); routes != "" {
		t.Errorf("the DEL left %s", routes)
	}
	// A repair that raced with the DEL would leave this.
	s.sh("ip route add %s via 169.254.92.2 dev sluice0 onlink proto 92 mtu 1450", own.Addr(v4))
	if heir := s.MustAdd("shop", "heir"); heir.Addr(v4) != own.Addr(v4) || mtuOf(t, heir) != 1300 {
		t.Errorf("the next pod has %s and MTU %d, want %s and 1300", heir.Addr(v4), mtuOf(t, heir), own.Addr(v4))
	}
	if route := s.sh("ip route show %s", own.Addr(v4)); route != "" {
		t.Errorf("the ADD left %s", route)
	}
}

// awaitRouteMTU waits until the pod's route to an address has that MTU.
func awaitRouteMTU(t *testing.T, p *rig.Pod, to netip.Addr, want int) {
	t.Helper()
	rig.Eventually(t, fmt.Sprintf("the route to %s to have MTU %d", to, want), func() error {
		return p.Do(func() error {
			routes, err := netlink.RouteGet(to.AsSlice())
			if err == nil && routes[0].MTU != want {
				err = fmt.Errorf("it has %d", routes[0].MTU)
			}
			return err
		})
	})
}

// talkLargeUDP sends each way what would fill the packets of a pod on the LAN's MTU, whole and in fragments.
func talkLargeUDP(t *testing.T, a, b *rig.Pod) {
	t.Helper()
	for _, f := range families {
		for _, size := range []int{lanMTU - 100, 4000} {
			talkUDP(t, a, b.Addr(f), size)
			talkUDP(t, b, a.Addr(f), size)
		}
	}
}

func TestRunningPodsFollowTheMTU(t *testing.T) {
	t.Parallel()
	l := newLAN(t)
	sites := l.cluster(2, v4, keys{})
	var agents []*agent
	var early []*rig.Pod
	for _, s := range sites {
		early, agents = append(early, s.MustAdd("shop", fmt.Sprint("early", s.number))), append(agents, s.startAgent())
	}
	resolve(t, sites)
	serve(t, early[0], early[1])
	var open []stream
	for _, f := range families {
		open = append(open, connect(t, early[0], netip.AddrPortFrom(early[1].Addr(f), echoPort)))
	}
	setPathMTU := func(mtu int) {
		for i, s := range sites {
			s.sh("ip route replace %s dev %s mtu %d", lanAddr(sites[1-i].number, v4), uplink(), mtu)
		}
		for i, p := range early {
			for _, f := range families {
				awaitRouteMTU(t, p, early[1-i].Addr(f), mtu-50)
			}
			sites[i].check(p)
			agents[i].awaitStatus()
		}
		for _, s := range open {
			must(t, echo(s, 32<<10))
		}
	}

	setPathMTU(lanMTU - 100)
	small := sites[1].MustAdd("shop", "small")
	serve(t, small)
	talkLargeUDP(t, early[0], small)
	talkLargeUDP(t, early[1], small)

	setPathMTU(lanMTU)
	awaitRouteMTU(t, small, early[0].Addr(v6), lanMTU-150)
	late := sites[0].MustAdd("shop", "late")
	serve(t, late)
	talkLargeUDP(t, late, small)
	talkLargeUDP(t, early[1], small)
	sites[1].check(small)
	for _, a := range agents {
		a.wantStatus(true)
	}
}

func TestNoUDPIsLostAfterAnADDChangesTheMTU(t *testing.T) {
	t.Parallel()
	s := newLAN(t).join(1, false)
	var pods []*rig.Pod
	for i, mtu := range []string{"1400", "1300", "1450", "1350"} {
		s = s.wrapped(keys{"mtu": mtu})
		p := s.MustAdd("shop", fmt.Sprint("pod", i))
		serve(t, p)
		for _, older := range pods {
			talkLargeUDP(t, older, p)
		}
		pods = append(pods, p)
		s.check(pods...)
	}
}

func TestPodKeepsWhatItHasSetAsTheMTUChanges(t *testing.T) {
	t.Parallel()
	s := newLAN(t).join(1, false).wrapped(keys{"mtu": "1400"})
	tuned, routed := s.MustAdd("shop", "tuned"), s.MustAdd("shop", "routed")
	narrow, narrower, elsewhere := netip.MustParseAddr("198.51.100.1"), netip.MustParseAddr("198.51.100.2"), netip.MustParseAddr("203.0.113.9")
	s.sh(`ip -n tuned link set eth0 mtu 1320
		ip -n routed route add %s via %s mtu 1320; ip -n routed route add %s via %[2]s mtu 1000
		ip -n routed link add net1 up type veth peer name net2; ip -n routed link set net2 up; ip -n routed route prepend default dev net1`,
		narrow, routed.Gateway(v4), narrower)
	for i, mtu := range []int{1300, 1450, 1350} {
		s = s.wrapped(keys{"mtu": fmt.Sprint(mtu)})
		s.MustAdd("shop", fmt.Sprint("pod", i))
		awaitRouteMTU(t, routed, tuned.Addr(v4), min(mtu, 1400))
		awaitRouteMTU(t, routed, narrow, 1300)
		awaitRouteMTU(t, routed, narrower, 1000)
		awaitRouteMTU(t, tuned, routed.Addr(v4), min(mtu, 1320))
		if got := []int{mtuOf(t, tuned), mtuOf(t, routed)}; got[0] != 1320 || got[1] != max(mtu, 1400) {
			t.Errorf("with mtu %d, the links have %d, want 1320 and %d", mtu, got, max(mtu, 1400))
		}
		if route := s.sh("ip -n routed route get %s", elsewhere); !strings.Contains(route, "dev net1") {
			t.Errorf("with mtu %d, the other interface has lost its default route: %s", mtu, route)
		}
	}
	s.sh("ip -n routed link set eth0 mtu 1290")
	a := s.startAgent()
	awaitRouteMTU(t, routed, tuned.Addr(v4), 1290)
	a.awaitStatus()
}

func TestStatusNamesAPodThatCannotFollowTheMTU(t *testing.T) {
	t.Parallel()
	s := newLAN(t).join(1, false).wrapped(nil)
	hidden := s.MustAdd("shop", "hidden")
	router := s.MustAdd("shop", "router")
	s.sh(`for a in $(seq 40); do seq -f "route add 10.200.$a.%%g dev eth0" 255; done | ip -n router -batch -`)
	s.sh("touch /run/elsewhere; mount --bind /run/netns/hidden /run/elsewhere; ip netns delete hidden")
	s = s.wrapped(keys{"mtu": "1300"})
	s.MustAdd("shop", "late")
	s.newAgent().wantStatus(true, "the pod at "+hidden.Addr(v4).String(), "/run/netns", "the pod at "+router.Addr(v4).String(), "10000 routes", "delete the pod")

	s = s.wrapped(nil)
	s.MustAdd("shop", "last")
	if out, err := s.newAgent().ctl("status"); err != nil || strings.Contains(out, "delete the pod") {
		t.Errorf("with the MTU as it was, status says %s: %v", out, err)
	}
}
