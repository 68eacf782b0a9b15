package ovs_test

import (
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/sluice-cni/sluice/test/internal/rig"
)

func TestConnectivity(t *testing.T) {
	t.Parallel()
	l := newLAN(t)
	s := l.join(1, false).wrapped(nil)
	ctx := rig.Context(t)

	// Each ping is sent once, as soon as ADD has returned.
	a := s.MustAdd("shop", "a")
	for _, f := range []int{v6, v4} {
		must(t, a.Ping(ctx, a.Gateway(f)))
	}
	b := s.MustAdd("bank", "b")
	for _, f := range []int{v6, v4} {
		must(t, a.Ping(ctx, b.Addr(f)))
	}

	serve(t, a, b, s, l)
	for _, f := range families {
		talk(t, a, b.Addr(f), a.Addr(f))
		talk(t, b, a.Addr(f), b.Addr(f))
		talk(t, a, a.Gateway(f), a.Addr(f))
		talk(t, a, lanAddr(1, f), a.Addr(f))
		talk(t, s, a.Addr(f), a.Gateway(f))
		talk(t, a, lanAddr(outside, f), lanAddr(1, f))
		talkUDP(t, a, b.Addr(f), 4000)
	}
	talkUDP(t, a, lanAddr(outside, v4), 4000)
	if got, want := mtuOf(t, a), lanMTU-50; got != want {
		t.Errorf("the pod's MTU is %d, want %d", got, want)
	}

	// A pod that has lost its neighbours finds the gateway by asking.
	s.sh("ip -n a neigh flush nud permanent dev eth0; test -z \"$(ip -n a neigh show nud permanent)\"")
	for _, f := range families {
		talk(t, a, b.Addr(f), a.Addr(f))
	}

	s.check(a, b)
	s.del(a)
	for _, f := range families {
		talk(t, s, b.Addr(f), b.Gateway(f))
	}
}

func mtuOf(t *testing.T, p *rig.Pod) (mtu int) {
	t.Helper()
	must(t, p.Do(func() error {
		link, err := netlink.LinkByName("eth0")
		if err == nil {
			mtu = link.Attrs().MTU
		}
		return err
	}))
	return mtu
}

func TestMasqueradeKeys(t *testing.T) {
	t.Parallel()
	l := newLAN(t)
	node := l.join(1, false)
	l.Must("ip", "route", "add", "10.128.1.0/24", "via", "192.0.2.1")
	l.Must("ip", "route", "add", "fd00:128:1::/64", "via", "2001:db8::1")
	serve(t, l)
	for _, c := range []struct {
		name        string
		keys        keys
		masqueraded bool
	}{
		{"off", keys{"masquerade": "false"}, false},
		{"on", nil, true},
		{"in-cluster", keys{"clusterCIDRs": `["10.128.0.0/16", "192.0.2.96/28", "2001:db8::100/120"]`}, false},
	} {
		p := node.wrapped(c.keys).MustAdd("shop", c.name)
		for _, f := range families {
			talk(t, p, lanAddr(outside, f), map[bool]netip.Addr{true: lanAddr(1, f), false: p.Addr(f)}[c.masqueraded])
		}
	}
}

func TestIPv6Only(t *testing.T) {
	t.Parallel()
	l := newLAN(t)
	s := l.join(1, false).wrapped(keys{"subnets": `["fd00:128:1::/120"]`, "mtu": "1300", "bridge": `"six"`})
	a, b := s.MustAdd("shop", "a"), s.Pod("shop", "b")
	s.sh("ip netns exec b sh -c 'echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6'") // as some runtimes leave it
	must(t, s.add(b).Ping(rig.Context(t), a.Addr(0)))
	serve(t, b, l)
	talk(t, a, b.Addr(0), a.Addr(0))
	talk(t, b, lanAddr(outside, v6), lanAddr(1, v6))
	if got := mtuOf(t, b); got != 1300 {
		t.Errorf("the pod's MTU is %d, want 1300", got)
	}
	s.check(a, b)
}
