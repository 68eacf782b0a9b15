package ovs_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/containernetworking/cni/pkg/types"
	"golang.org/x/sync/errgroup"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

// pair returns both ends of a TCP connection.
func pair(t *testing.T, client, server host, to netip.Addr) (near, far net.Conn) {
	t.Helper()
	return pairOn(t, client, server, netip.AddrPortFrom(to, 0))
}

func pairOn(t *testing.T, client, server host, to netip.AddrPort) (near, far net.Conn) {
	t.Helper()
	var l *net.TCPListener
	must(t, server.Do(func() (err error) {
		l, err = net.ListenTCP("tcp", &net.TCPAddr{Port: int(to.Port())})
		return err
	}))
	defer func() { _ = l.Close() }()
	near, err := dial(client, "tcp", netip.AddrPortFrom(to.Addr(), l.Addr().(*net.TCPAddr).AddrPort().Port()))
	must(t, err)
	far, err = l.Accept()
	must(t, err)
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return near, far
}

// say sends a byte from one end of a connection, and waits for it at the other.
func say(from, to net.Conn) error {
	_, err := from.Write([]byte("."))
	if err = errors.Join(err, to.SetReadDeadline(time.Now().Add(rig.Patience/4))); err == nil {
		_, err = to.Read(make([]byte, 1))
	}
	return err
}

// keepEchoing waits for the echo of one datagram before it sends the next, so a loss stops it.
func keepEchoing(ctx context.Context, conn net.Conn) error {
	defer func() { _ = conn.Close() }()
	for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
		if sent, err := time.Now(), echo(conn, 100); err != nil {
			return fmt.Errorf("the stream to %s, at %s: %w", conn.RemoteAddr(), sent.Format(time.StampMilli), err)
		}
	}
	return nil
}

func TestUpgradeLosesNoPacket(t *testing.T) {
	t.Parallel()
	byAgent := func(s *site) {
		agent := s.startAgent()
		agent.awaitMetric("sluice_ovs_healthy 1")
		agent.stop()
	}
	t.Run("by the agent", func(t *testing.T) { upgradeUnderTraffic(t, rig.ReleasedDir(t), true, byAgent) })
	t.Run("from the last release", func(t *testing.T) { upgradeUnderTraffic(t, rig.LastReleaseDir(t), true, byAgent) })
	// The userspace datapath may lose a tunnel's packets whenever a link of the node comes or goes.
	t.Run("by an ADD", func(t *testing.T) {
		upgradeUnderTraffic(t, rig.ReleasedDir(t), !userspace, func(s *site) { s.MustAdd("shop", "upgrader") })
	})
}

func upgradeUnderTraffic(t *testing.T, released string, throughTunnel bool, upgrade func(*site)) {
	t.Parallel()
	l := newLAN(t)
	sites := l.cluster(2, v4, keys{"tenants": tenants, "clusterCIDRs": clusterCIDRs}, bandwidth)
	old := []*site{sites[0].using(released), sites[1].using(released)}
	members := []member{old[0].member("shop", "shop"), old[0].member("shop-a", "shop"), old[1].member("shop", "shop"), old[0].member("bank", "bank"), old[1].member("default", global)}
	client, near, far, slow := members[0], members[1], members[2], old[0].add(limited(old[0].Pod("shop", "slow")))
	resolve(t, sites)
	sites[0].expose(near.Pod, far.Pod)
	serve(t, near, far, l)

	var streams errgroup.Group
	var idle [][2]net.Conn
	ctx, stop := context.WithCancel(t.Context())
	for _, f := range families {
		targets := []netip.Addr{near.Addr(f), serviceOf(near.Addr(f)), lanAddr(outside, f)}
		if throughTunnel {
			targets = append(targets, far.Addr(f), serviceOf(far.Addr(f)))
		}
		for _, to := range targets {
			conn, err := dial(client, "udp", netip.AddrPortFrom(to, echoPort))
			must(t, errors.Join(err, echo(conn, 100)))
			streams.Go(func() error { return keepEchoing(ctx, conn) })
		}
		for _, backend := range []member{near, far} {
			a, b := pair(t, client, backend, serviceOf(backend.Addr(f)))
			c, d := pair(t, client, backend, serviceOf(backend.Addr(f)))
			e, f := pair(t, client, backend, backend.Addr(f))
			idle = append(idle, [2]net.Conn{a, b}, [2]net.Conn{d, c}, [2]net.Conn{f, e}) // of which the first end speaks first
		}
	}

	wantError(t, sites[0].Check(rig.Context(t), client.Pod), types.ErrTryAgainLater, "the upgrade has not reached")
	for _, s := range sites {
		s.newAgent().wantStatus(false, "another release of Sluice")
		upgrade(s)
		s.newAgent().wantStatus(true, "as it should be")
	}
	stop()
	must(t, streams.Wait())

	// A call of the old release that comes late fails, and harms nobody.
	repairs := sites[1].repairs()
	wantError(t, old[1].Add(rig.Context(t), old[1].Pod("shop-b", "straggler")), 0, "pods of the network")
	sites[1].check(far.Pod)
	checkPolicy(t, members, direct)
	if sites[1].repairs() != repairs {
		t.Error("a call of the old release set the bridge up anew")
	}

	// Only the oldest release leaves connections that cost a lookup.
	if flows := sites[0].sh("ovs-ofctl dump-flows sluice0"); strings.Contains(flows, "zone=23552") != (released == rig.ReleasedDir(t)) {
		t.Errorf("the flows are\n%s", flows)
	}
	for _, ends := range idle {
		must(t, errors.Join(say(ends[0], ends[1]), say(ends[1], ends[0])))
	}
	must(t, sites[0].shaping(slow))

	sites[0].sh("ovs-appctl dpctl/flush-conntrack zone=23552; nft delete table inet sluice-sluice0")
	sites[0].MustAdd("shop", "repairer")
	sites[0].sh("! ovs-ofctl dump-flows sluice0 | grep zone=23552")
	sites[0].del(near.Pod)
	sites[0].newAgent().wantStatus(true, "as it should be")
}

func TestUpgradeWaitsForAnOlderADD(t *testing.T) {
	t.Parallel()
	s := newNode(t, 1).unwrapped(nil)
	old := s.using(rig.LastReleaseDir(t))
	first, held, next := old.MustAdd("shop", "first"), s.Pod("shop", "held"), s.Pod("shop", "next")
	s.signal(node.VSwitchd, "STOP")
	var adds errgroup.Group
	adds.Go(func() error { return old.Add(rig.Context(t), held) })
	rig.Eventually(t, "the older ADD's veth", func() error { return s.Do(func() error { return hasVeths(2) }) })
	adds.Go(func() error { return s.Add(rig.Context(t), next) })
	s.signal(node.VSwitchd, "CONT")
	must(t, adds.Wait())
	s.check(first, held, next)
	s.newAgent().wantStatus(true, "as it should be")
}

func hasVeths(want int) error {
	all, err := net.Interfaces()
	if got := len(slices.DeleteFunc(all, func(i net.Interface) bool { return !strings.HasPrefix(i.Name, "slcv") })); got != want {
		return fmt.Errorf("there are %d: %w", got, err)
	}
	return nil
}

func TestBridgeOfALaterReleaseIsLeftAloneUntilItIsDrained(t *testing.T) {
	t.Parallel()
	s := newSite(t, nil)
	a, b := s.MustAdd("shop", "a"), s.MustAdd("shop", "b")
	const flows = "ovs-ofctl dump-flows --no-stats sluice0"
	s.sh("ovs-vsctl set bridge sluice0 external_ids:sluice-v1-network=pods@999; ovs-ofctl del-flows sluice0 table=250")
	s.sh("rm %s/slots.v1", stateDir)
	before := s.sh(flows)
	wantError(t, s.Add(rig.Context(t), s.Pod("shop", "refused")), types.ErrTryAgainLater, "a later release")
	wantError(t, s.Check(rig.Context(t), a), types.ErrTryAgainLater, "a later release")
	if must(t, a.Ping(rig.Context(t), b.Addr(v4))); s.sh(flows) != before {
		t.Error("the flows have changed")
	}
	s.del(a)
	s.del(b)
	s.check(s.MustAdd("shop", "fresh"))
}
