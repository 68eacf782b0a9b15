package ovs_test

import (
	"bytes"
	"errors"
	"net/netip"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/test/internal/rig"
)

// as returns another attachment of the same pod.
func as(p *rig.Pod, ifName string) *rig.Pod {
	other := *p
	other.Runtime.IfName = ifName
	return &other
}

func TestConnectivityOfAPodAttachedTwice(t *testing.T) {
	t.Parallel()
	l := newLAN(t)
	s := l.join(1, false).wrapped(nil)
	first, other := s.MustAdd("shop", "pod"), s.MustAdd("shop", "other")
	s.sh("ip netns exec pod sh -c 'echo 1 >/proc/sys/net/ipv4/conf/all/rp_filter'")
	alone := s.sh("ip -n pod rule; ip -n pod -6 rule; ip -n pod route; ip -n pod -6 route")
	second := s.add(as(first, "net1"))
	serve(t, first, other, l)
	answers := func(pods ...*rig.Pod) {
		for _, p := range pods {
			s.check(p)
			for _, f := range families {
				for range 8 { // IPv6 would spread these over two equal routes
					talk(t, other, p.Addr(f), other.Addr(f))
				}
				talk(t, s, p.Addr(f), p.Gateway(f))
				talk(t, bound{p, p.Addr(f)}, other.Addr(f), p.Addr(f))
				talk(t, bound{p, p.Addr(f)}, lanAddr(outside, f), lanAddr(1, f))
				must(t, echo(connect(t, p, netip.AddrPortFrom(other.Addr(f), echoPort)), 10))
			}
		}
	}
	answers(first, second)

	s.del(second)
	answers(first)
	if now := s.sh("ip -n pod rule; ip -n pod -6 rule; ip -n pod route; ip -n pod -6 route"); strings.Contains(now, second.Addr(v4).String()) || strings.Contains(now, second.Addr(v6).String()) {
		t.Errorf("the pod had\n%s\nand now has\n%s", alone, now)
	}
	s.add(second)
	s.del(first)
	answers(second)
}

func TestTunnelAsASecondaryNetwork(t *testing.T) {
	t.Parallel()
	l := newLAN(t)
	sites := l.cluster(2, v4, keys{"clusterCIDRs": `["10.0.0.0/8", "fd00:128::/32"]`})
	s := sites[0]
	primary := s.Node.Network(`{"cniVersion": "1.0.0", "name": "primary", "plugins": [{"type": "bridge", "isGateway": true, "ipam": {"type": "host-local",
		"ranges": [[{"subnet": "10.22.0.0/24"}], [{"subnet": "fd22::/64"}]]}}]}`)
	p, neighbour := primary.MustAdd("shop", "pod"), primary.MustAdd("shop", "neighbour")
	s.sh("ip -n pod route add default via 10.22.0.1 metric 100; ip -n pod route add default via fd22::1 metric 2000; ip netns exec pod sh -c 'echo 1 >/proc/sys/net/ipv4/conf/all/rp_filter'")
	net1, near, far := s.add(as(p, "net1")), s.MustAdd("shop", "near"), sites[1].MustAdd("shop", "far")
	resolve(t, sites)
	serve(t, p, neighbour, near, far, s)
	for _, f := range families {
		awaitPing(t, p, neighbour.Addr(f)) // the bridge plugin's addresses may not be ready yet
		talk(t, p, neighbour.Addr(f), p.Addr(f))
		talk(t, p, lanAddr(1, f), p.Addr(f)) // the default route is still the other network's
		for _, other := range []*rig.Pod{near, far} {
			talk(t, p, other.Addr(f), net1.Addr(f))
			talk(t, other, net1.Addr(f), other.Addr(f))
		}
		talk(t, bound{s, lanAddr(1, f)}, net1.Addr(f), lanAddr(1, f))
	}
	s.sh("ip -n pod route get 10.96.0.1 | grep -q eth0") // which a route to all of clusterCIDRs would have taken
	s.check(net1)
}

// As KubeVirt does it: the pod's interface becomes a port of a bridge, and the guest gets its MAC, addresses and gateway.
func TestConnectivityOfAGuestInAPod(t *testing.T) {
	t.Parallel()
	s := newSite(t, keys{"tenants": tenants})
	p, other, guest := s.MustAdd("shop", "pod"), s.MustAdd("shop", "other"), s.Pod("shop", "guest")
	s.sh(`ip -n pod addr flush dev eth0; ip -n pod link set eth0 address 02:00:00:00:00:01
		ip -n pod link add br0 type bridge mcast_snooping 0; ip -n pod link add tap mtu %[6]d type veth peer name eth0 netns guest mtu %[6]d address %[1]s
		ip -n pod link set eth0 master br0; ip -n pod link set tap master br0 up; ip -n pod link set br0 up
		ip -n guest link set eth0 up; ip -n guest addr add %[2]s/24 dev eth0; ip -n guest addr add %[3]s/64 dev eth0
		ip -n guest route add default via %[4]s; ip -n guest route add default via %[5]s`, macOf(p), p.Addr(v4), p.Addr(v6), p.Gateway(v4), p.Gateway(v6), mtuOf(t, p))
	must(t, guest.Do(func() error { return noChecksumOffload("eth0") }))
	rig.Eventually(t, "the guest's duplicate detection", func() error {
		if shown := s.sh("ip -n guest addr show dev eth0"); strings.Contains(shown, "tentative") {
			return errors.New(shown)
		}
		return nil
	})
	serve(t, other, guest)
	for _, f := range families {
		talk(t, guest, other.Addr(f), p.Addr(f))
		talk(t, other, p.Addr(f), other.Addr(f))
	}

	// When it checks on a neighbour, it does so from its link-local address.
	for _, f := range families {
		s.sh("ip -n guest neigh change %s dev eth0 lladdr %s nud probe", other.Addr(f), gatewayMAC)
		rig.Eventually(t, "the guest's probe", func() error {
			if shown := s.sh("ip -n guest neigh show %s", other.Addr(f)); !strings.Contains(shown, "REACHABLE") {
				return errors.New(shown)
			}
			return nil
		})
	}

	// An answer to the announcement of its own address would look like a conflict.
	const request = 1
	wire := packetSocket(t, guest)
	defer func() { _ = wire.Close() }()
	inject(t, guest, arpFrame(macOf(p), broadcast, request, p.Addr(v4), p.Addr(v4), "own"), arpFrame(macOf(p), broadcast, request, p.Addr(v4), p.Addr(v4).Next().Next(), "other"))
	must(t, wire.SetDeadline(time.Now().Add(rig.Patience)))
	for frame := make([]byte, 1<<16); ; {
		_, err := wire.Read(frame)
		must(t, err)
		const senderAt = 28
		if sender := netip.AddrFrom4([4]byte(frame[senderAt:])); bytes.Equal(frame[12:14], u16(unix.ETH_P_ARP)) && sender == p.Addr(v4) {
			t.Fatal("the announcement was answered")
		} else if sender == p.Addr(v4).Next().Next() {
			break
		}
	}
}
