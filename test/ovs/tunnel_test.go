package ovs_test

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sluice-cni/sluice/test/internal/rig"
)

const clusterCIDRs = `["10.128.0.0/16", "fd00:128::/32"]`

func TestTunnelThreeNodes(t *testing.T) {
	t.Parallel()
	l := newLAN(t)
	sites := l.cluster(3, v4, keys{"tenants": tenants, "clusterCIDRs": clusterCIDRs})
	members := []member{
		sites[0].member("shop", "shop"), sites[0].member("bank", "bank"),
		sites[1].member("shop", "shop"), sites[1].member("default", global),
		sites[2].member("bank", "bank"), sites[2].member("stray", "unlisted"),
	}
	resolve(t, sites)
	var pods []*rig.Pod
	for _, m := range members {
		pods = append(pods, m.Pod)
		serve(t, m)
	}
	for _, s := range sites {
		s.expose(pods...)
	}
	checkPolicy(t, members, direct, serviceOf)

	shop1, bank1, shop2, bank3 := pods[0], pods[1], pods[2], pods[4]
	for _, f := range families {
		talk(t, shop1, shop2.Addr(f), shop1.Addr(f))
		talk(t, bank3, bank1.Addr(f), bank3.Addr(f))
		talk(t, shop1, serviceOf(shop2.Addr(f)), shop1.Addr(f))
		talk(t, sites[1], bank3.Addr(f), shop2.Gateway(f))
		talkUDP(t, shop1, shop2.Addr(f), 4000)
	}

	// A pod's largest packet fills the wire's exactly, and names its tenant.
	wire := packetSocket(t, l)
	defer func() { _ = wire.Close() }()
	must(t, wire.SetDeadline(time.Now().Add(rig.Patience)))
	talkUDP(t, bank1, bank3.Addr(v4), mtuOf(t, bank1)-20-8)
	const ethernet, toVXLAN = 14, 14 + 20 + 8
	for frame := make([]byte, 1<<16); ; {
		n, err := wire.Read(frame)
		must(t, err)
		if n == ethernet+lanMTU && bytes.HasPrefix(frame[toVXLAN:], vxlan(16000000, nil)) {
			break
		}
	}
}

// The backend's node would send these clients' replies past the node that translated them.
func TestTunnelCarriesRepliesToTranslatedClients(t *testing.T) {
	t.Parallel()
	l := newLAN(t)
	sites := l.cluster(2, v4, keys{"masquerade": "false", "clusterCIDRs": clusterCIDRs}, portmap)
	client := sites[0].MustAdd("shop", "client")
	backend := sites[1].add(withCapability(sites[1].Pod("shop", "backend"), "portMappings", echoOn8080))
	resolve(t, sites)
	serve(t, backend)
	sites[0].expose(backend)
	l.routeServices(1)
	sites[1].sh("for f in /proc/sys/net/ipv4/conf/*/rp_filter; do echo 2 >$f; done") // pods' addresses arrive by the uplink
	for _, f := range families {
		talk(t, sites[0], serviceOf(backend.Addr(f)), client.Gateway(f))
		talk(t, l, serviceOf(backend.Addr(f)), client.Gateway(f))
		talk(t, bound{sites[0], lanAddr(1, f)}, backend.Addr(f), client.Gateway(f))
		talkOn(t, client, netip.AddrPortFrom(lanAddr(2, f), 8080), backend.Gateway(f))
		talkOn(t, client, netip.AddrPortFrom(backend.Gateway(f), 8080), backend.Gateway(f))
	}
}

func TestTunnelOverIPv6(t *testing.T) {
	t.Parallel()
	sites := newLAN(t).cluster(2, v6, keys{"vxlanPort": "8472"})
	a, b := sites[0].MustAdd("shop", "a"), sites[1].MustAdd("bank", "b")
	resolve(t, sites)
	serve(t, b)
	for _, f := range families {
		talk(t, a, b.Addr(f), a.Addr(f))
		talk(t, sites[0], b.Addr(f), a.Gateway(f))
	}
	if got, want := mtuOf(t, a), lanMTU-70; got != want {
		t.Errorf("the pod's MTU is %d, want %d", got, want)
	}
}

func TestTunnelTakesOnlyPeersPackets(t *testing.T) {
	t.Parallel()
	l := newLAN(t)
	sites := l.cluster(2, v4, keys{"tenants": tenants})
	rogue, near, far := sites[0].MustAdd("shop", "rogue"), sites[0].MustAdd("bank", "near"), sites[1].MustAdd("bank", "far")
	resolve(t, sites)
	service := netip.MustParseAddr("10.96.0.1")
	sites[0].dnat(map[netip.Addr]netip.Addr{service: lanAddr(2, v4)})
	sites[0].Must("nft", "add rule inet services arriving udp dport 53 dnat ip to 192.0.2.2:4789")

	tunnel := func(from host, to netip.AddrPort, victim *rig.Pod, label string, padding int) {
		frame := udpFrame(gatewayMAC, macOf(victim), victim.Gateway(v4), victim.Addr(v4), fmt.Sprintf("%s by way of %s", label, to))
		conn, err := dial(from, "udp", to)
		must(t, err)
		_, err = conn.Write(append(vxlan(0, frame), make([]byte, padding)...))
		must(t, errors.Join(err, conn.Close()))
	}
	port := func(a netip.Addr) netip.AddrPort { return netip.AddrPortFrom(a, 4789) }
	ears := map[*rig.Pod]*ear{near: overhear(t, near), far: overhear(t, far)}
	for victim := range ears {
		for _, to := range []netip.AddrPort{
			port(lanAddr(1, v4)), port(lanAddr(2, v4)), port(near.Gateway(v4)), port(far.Gateway(v4)), port(service), netip.AddrPortFrom(service, 53),
		} {
			tunnel(rogue, to, victim, forbidden+" from a pod", 0)
			// Just too large for the pod's link, so that the bridge sees no port number.
			tunnel(rogue, to, victim, forbidden+" from a pod, in fragments,", mtuOf(t, rogue)-150)
		}
	}
	tunnel(l, port(lanAddr(1, v4)), near, forbidden+" from a stranger", 0)
	tunnel(l, port(lanAddr(2, v4)), far, forbidden+" from a stranger", 0)
	for _, to := range []netip.Addr{lanAddr(2, v4), far.Gateway(v4)} {
		must(t, rogue.Ping(rig.Context(t), to))
	}

	// From a peer's own address the very same packet is taken.
	tunnel(sites[1], port(lanAddr(1, v4)), near, "from a peer", 0)
	tunnel(sites[0], port(lanAddr(2, v4)), far, "from a peer", 0)
	for _, e := range ears {
		e.await("from a peer")
		e.heardNothingForbidden()
	}
}

func TestTunnelTraceFollowsAPacketAcrossNodes(t *testing.T) {
	t.Parallel()
	for _, underlay := range families {
		sites := newLAN(t).cluster(2, underlay, keys{"tenants": tenants})
		client, friend, stranger := sites[0].MustAdd("shop", "client"), sites[1].MustAdd("shop", "friend"), sites[1].MustAdd("bank", "stranger")
		trace := func(s *site, args ...string) string {
			return s.Must(filepath.Join(rig.BinDir(), "sluicectl"), append([]string{"trace", "--conf-dir", s.newAgent().confDir}, args...)...)
		}
		for to, want := range map[string]string{
			netip.AddrPortFrom(friend.Addr(underlay), 80).String():                   "gives the packet to the pod",
			friend.Addr(underlay).String():                                           "gives the packet to the pod",
			netip.AddrPortFrom(stranger.Addr(underlay), 53).String() + "/udp":        "the tenants differ",
			netip.AddrPortFrom(stranger.Addr(underlay).Next(), 9).String() + "/sctp": "no pod has that address",
			stranger.Gateway(underlay).String():                                      "gives the packet to its node",
		} {
			first := trace(sites[0], client.Addr(underlay).String(), to)
			_, next, found := strings.Cut(first, "run: sluicectl trace ")
			if !found {
				t.Fatalf("to %s: %s", to, first)
			}
			if second := trace(sites[1], strings.Fields(strings.ReplaceAll(next, "'", ""))...); !strings.Contains(second, want) {
				t.Errorf("to %s: got %q, want %q", to, second, want)
			}
		}
	}
}
