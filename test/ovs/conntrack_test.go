package ovs_test

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

func (s *site) setPorts(p *rig.Pod, first, last int) {
	s.sh("ip netns exec %s sh -c 'echo %d %d >/proc/sys/net/ipv4/ip_local_port_range'", p.Runtime.ContainerID, first, last)
}

// backends returns a client, and a backend behind a service on its own node and on another.
func backends(t *testing.T) (s *site, client *rig.Pod, servers []*rig.Pod) {
	sites := newLAN(t).cluster(2, v4, keys{"tenants": tenants})
	client, servers = sites[0].MustAdd("shop", "client"), []*rig.Pod{sites[0].MustAdd("shop", "near"), sites[1].MustAdd("shop", "far")}
	resolve(t, sites)
	sites[0].expose(servers...)
	serve(t, servers[0], servers[1])
	return sites[0], client, servers
}

// Linux gives one port to connections with different destinations. After the node's DNAT they look the same.
func TestServiceAndDirectConnectionShareAPort(t *testing.T) {
	t.Parallel()
	s, client, servers := backends(t)
	port := 40000
	for _, server := range servers {
		for _, f := range families {
			for _, order := range [][]netip.Addr{{server.Addr(f), serviceOf(server.Addr(f))}, {serviceOf(server.Addr(f)), server.Addr(f)}} {
				port += 10
				s.setPorts(client, port, port)
				var conns []net.Conn
				for _, to := range order {
					stream := connect(t, client, netip.AddrPortFrom(to, echoPort))
					if stream.seenAs != client.Addr(f) {
						t.Errorf("the backend at %s saw the client as %s", to, stream.seenAs)
					}
					conns = append(conns, stream, dialUDPFrom(t, client, port, to))
					must(t, echo(conns[len(conns)-1], 10))
				}
				for _, conn := range append(conns, conns...) {
					if err := echo(conn, 1000); err != nil {
						t.Fatalf("%v, the %s connection to %s: %v", order, conn.LocalAddr().Network(), conn.RemoteAddr(), err)
					}
				}
			}
		}
	}
}

func dialUDPFrom(t *testing.T, from host, port int, to netip.Addr) (conn net.Conn) {
	t.Helper()
	dialer := net.Dialer{LocalAddr: &net.UDPAddr{Port: port}, Control: func(_, _ string, c syscall.RawConn) error {
		return c.Control(func(fd uintptr) { _ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1) })
	}}
	must(t, from.Do(func() (err error) {
		conn, err = dialer.Dial("udp", netip.AddrPortFrom(to, echoPort).String())
		return err
	}))
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestServiceConnectionsOutliveDirectOnes(t *testing.T) {
	t.Parallel()
	s, client, servers := backends(t)
	short := 5000
	if !userspace { // which is emulated
		short = 300
	}
	s.setPorts(client, 40000, 40000+2*short) // so that many meet
	for _, server := range servers {
		var idle []stream
		for range 100 {
			idle = append(idle, connect(t, client, netip.AddrPortFrom(serviceOf(server.Addr(v4)), echoPort)))
		}
		for range short {
			must(t, connect(t, client, netip.AddrPortFrom(server.Addr(v4), echoPort)).Close())
		}
		for i, conn := range idle {
			if err := echo(conn, 10); err != nil {
				t.Fatalf("idle connection %d to %s: %v", i, server.Runtime.ContainerID, err)
			}
		}
	}
}

// The error is about a packet whose addresses were translated three times on its way.
func TestServiceRefusalReachesTheClient(t *testing.T) {
	t.Parallel()
	_, client, servers := backends(t)
	for _, server := range servers {
		for _, f := range families {
			for _, to := range []netip.Addr{server.Addr(f), serviceOf(server.Addr(f))} {
				conn, err := dial(client, "udp", netip.AddrPortFrom(to, 1))
				must(t, err)
				if err := errors.Join(echo(conn, 10), conn.Close()); !errors.Is(err, syscall.ECONNREFUSED) {
					t.Errorf("UDP to a closed port of %s: %v", to, err)
				}
				if _, err := dial(client, "tcp", netip.AddrPortFrom(to, 1)); !errors.Is(err, syscall.ECONNREFUSED) {
					t.Errorf("TCP to a closed port of %s: %v", to, err)
				}
			}
		}
	}
}

// udpServer returns a socket that has heard from a client, and the client's address as it saw it.
func udpServer(t *testing.T, server, client host, to netip.Addr) (far *net.UDPConn, near net.Conn, seenAs netip.AddrPort) {
	t.Helper()
	must(t, server.Do(func() (err error) {
		far, err = net.ListenUDP("udp", nil)
		return err
	}))
	near, err := dial(client, "udp", netip.AddrPortFrom(to, far.LocalAddr().(*net.UDPAddr).AddrPort().Port()))
	must(t, err)
	t.Cleanup(func() { _, _ = far.Close(), near.Close() })
	_, err = near.Write([]byte("."))
	must(t, errors.Join(err, far.SetReadDeadline(time.Now().Add(rig.Patience))))
	_, seenAs, err = far.ReadFromUDPAddrPort(make([]byte, 1))
	must(t, err)
	return far, near, seenAs
}

func TestLateUDPReplyThroughAService(t *testing.T) {
	t.Parallel()
	t.Run("on a new bridge", func(t *testing.T) { replyLate(t, func(*site) {}) })
	t.Run("after a restart", func(t *testing.T) { replyLate(t, func(s *site) { s.restart(node.VSwitchd) }) })
}

func replyLate(t *testing.T, betweenADDs func(*site)) {
	t.Parallel()
	s := newSite(t, nil)
	client := s.MustAdd("shop", "client")
	betweenADDs(s)
	server := s.MustAdd("shop", "server")
	s.expose(server)
	s.sh("echo 120 >/proc/sys/net/netfilter/nf_conntrack_udp_timeout") // the node's own, which is 120 s only for a longer exchange
	far, near, seenAs := udpServer(t, server, client, serviceOf(server.Addr(v4)))
	e := newEar(t, near)
	for _, idle := range []time.Duration{0, 40 * time.Second} {
		time.Sleep(idle) // the time itself is what is tested
		label := fmt.Sprint("after ", idle)
		_, err := far.WriteToUDPAddrPort(labelled(label), seenAs)
		must(t, err)
		e.await(label)
	}
}

func TestReuseBringsNoStreamOfTheLastOwner(t *testing.T) {
	t.Parallel()
	for name, leave := range map[string]func(*site, *rig.Pod){
		"deleted":               (*site).del,
		"vanished":              func(s *site, p *rig.Pod) { s.Must("ip", "link", "delete", vethOf(p)) },
		"deleted and forgotten": func(s *site, p *rig.Pod) { s.del(p); s.sh("rm -r /run/sluice-ovs") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := newLAN(t)
			s := l.join(1, false).wrapped(keys{"tenants": tenants, "subnets": `["10.128.1.0/30", "fd00:128:1::/64"]`})
			last, next := s.MustAdd("shop", "last"), s.Pod("bank", "next")
			lastEar, nextEar := overhear(t, last), overhear(t, next)
			var send []func(label string)
			for _, f := range families {
				far, _, seenAs := udpServer(t, l, last, lanAddr(outside, f))
				send = append(send, func(label string) { _, _ = far.WriteToUDPAddrPort(labelled(label), seenAs) })
				send[f](fmt.Sprint("stream", f))
				lastEar.await(fmt.Sprint("stream", f))
			}
			leave(s, last)
			s.add(next)
			serve(t, l)
			for _, f := range families {
				send[f](forbidden)
				talk(t, next, lanAddr(outside, f), lanAddr(1, f)) // whose replies come the same way, and later
			}
			nextEar.heardNothingForbidden()
		})
	}
}

// The last owner's entry would lead these packets to the node, as replies through a service.
func TestReuseBringsNoConnectionOfTheBridge(t *testing.T) {
	t.Parallel()
	s := newSite(t, keys{"subnets": `["10.128.1.0/29", "fd00:128:1::/64"]`})
	pods := s.pods("shop", "pod", 6)
	s.burst(pods[:5])
	last, server, next := pods[0], pods[1], pods[5]
	s.expose(server)
	for _, f := range families {
		udpServer(t, server, last, serviceOf(server.Addr(f)))
		udpServer(t, server, last, server.Addr(f))
		udpServer(t, last, server, last.Addr(f))
	}
	must(t, last.Ping(rig.Context(t), server.Addr(v6))) // an entry that ovs-vswitchd 3.1.0 cannot delete without a crash
	tracked := func() (n int) {
		all := s.sh("ovs-appctl dpctl/dump-conntrack %s@ovs-%[1]s | grep ^udp || true", datapath)
		return strings.Count(all, "="+last.Addr(v4).String()+",") + strings.Count(all, "="+last.Addr(v6).String()+",")
	}
	if tracked() == 0 {
		t.Fatal("no connection shows")
	}
	s.del(last)
	if s.add(next); next.Addr(v4) != last.Addr(v4) || tracked() > 0 {
		t.Errorf("the pod at %s begins with connections:\n%s", next.Addr(v4), s.Must("ovs-appctl", "dpctl/dump-conntrack", datapath+"@ovs-"+datapath))
	}
}

// As the API server is.
func TestServiceOnAnotherNodesOwnAddress(t *testing.T) {
	t.Parallel()
	for name, k := range map[string]keys{
		"with no masquerade":            {"masquerade": "false"},
		"with the nodes in the cluster": {"clusterCIDRs": `["10.128.0.0/16", "192.0.2.0/24"]`, "tenants": tenants},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := newLAN(t)
			sites := l.cluster(2, v4, k)
			client := sites[0].MustAdd("shop", "client")
			sites[1].MustAdd("shop", "other")
			resolve(t, sites)
			serve(t, sites[1], l)
			for _, s := range sites {
				s.sh("echo 1 >/proc/sys/net/ipv4/conf/all/rp_filter")
			}
			l.Must("ip", "route", "add", "10.128.1.0/24", "via", "192.0.2.1")
			at := netip.MustParseAddr
			sites[0].dnat(map[netip.Addr]netip.Addr{at("10.96.0.1"): lanAddr(2, v4), at("fd60::1"): lanAddr(2, v6), at("10.96.0.2"): lanAddr(outside, v4)})
			talk(t, client, at("10.96.0.1"), lanAddr(1, v4))
			talk(t, client, at("10.96.0.2"), client.Addr(v4)) // a host that is no node still sees the pod
			must(t, echo(connect(t, client, netip.AddrPortFrom(at("fd60::1"), echoPort)), 10_000))
		})
	}
}
