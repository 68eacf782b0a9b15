package ovs_test

import (
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/sluice-cni/sluice/test/internal/rig"
)

// hairpin is the client that a pod sees when a service leads it to itself.
var hairpin = []netip.Addr{netip.MustParseAddr("169.254.92.1"), netip.MustParseAddr("fd73:6c75:6963:6500::1")}

// A backend on another node is in TestTunnelThreeNodes.
func TestServiceOnOneNode(t *testing.T) {
	t.Parallel()
	l := newLAN(t)
	s := l.join(1, false).wrapped(keys{"tenants": tenants})
	client, backend := s.MustAdd("shop", "client"), s.MustAdd("shop", "backend")
	serve(t, backend)
	s.expose(backend)
	l.routeServices(1)
	for _, f := range families {
		service := serviceOf(backend.Addr(f))
		talk(t, client, service, client.Addr(f))
		talk(t, backend, service, hairpin[f])
		talk(t, s, service, lanAddr(1, f))
		talk(t, l, service, lanAddr(outside, f))
		talkUDP(t, backend, service, 100)

		// One port of the client's goes to the backend by either address in turn.
		for _, to := range []netip.Addr{service, backend.Addr(f), service} {
			var conn net.Conn
			must(t, client.Do(func() (err error) {
				conn, err = net.DialUDP("udp", &net.UDPAddr{Port: 5000}, &net.UDPAddr{IP: to.AsSlice(), Port: echoPort})
				return err
			}))
			must(t, echo(conn, 100))
			must(t, conn.Close())
		}
	}
}

// The userspace datapath cannot do this with tenants, nor from a pod to itself.
func TestServiceCarriesFragments(t *testing.T) {
	t.Parallel()
	sites := newLAN(t).cluster(2, v4, keys{})
	client, near, far := sites[0].MustAdd("shop", "client"), sites[0].MustAdd("shop", "near"), sites[1].MustAdd("shop", "far")
	resolve(t, sites)
	backends := []*rig.Pod{near, far}
	if !userspace {
		backends = append(backends, client)
	}
	sites[0].expose(backends...)
	for _, backend := range backends {
		serve(t, backend)
		for _, f := range families {
			talkUDP(t, client, serviceOf(backend.Addr(f)), 4000)
		}
	}
}

const echoOn8080 = `[{"HostPort": 8080, "ContainerPort": 7, "Protocol": "tcp"}]`

func withCapability(p *rig.Pod, name, value string) *rig.Pod {
	p.Runtime.CapabilityArgs = map[string]any{name: json.RawMessage(value)}
	return p
}

func TestServiceHostPortIsPublic(t *testing.T) {
	t.Parallel()
	l := newLAN(t)
	s := l.join(1, false).wrapped(keys{"tenants": tenants}, portmap)
	backend := s.add(withCapability(s.Pod("shop", "backend"), "portMappings", echoOn8080))
	stranger := s.MustAdd("bank", "stranger")
	serve(t, backend)
	for _, f := range families {
		hostPort := netip.AddrPortFrom(lanAddr(1, f), 8080)
		talkOn(t, l, hostPort, lanAddr(outside, f))
		talkOn(t, stranger, hostPort, backend.Gateway(f))
		talkOn(t, backend, hostPort, backend.Gateway(f))
	}
	talkOn(t, s, netip.MustParseAddrPort("127.0.0.1:8080"), backend.Gateway(v4))

	// For that, portmap has let the node's loopback addresses in by the gateway.
	inNode := listen(t, s, probePort)
	inject(t, stranger,
		udpFrame(macOf(stranger), gatewayMAC, stranger.Addr(v4), netip.MustParseAddr("127.0.0.1"), forbidden+" to loopback"),
		udpFrame(macOf(stranger), gatewayMAC, stranger.Addr(v4), stranger.Gateway(v4), "to the gateway"))
	inNode.await("to the gateway")
	inNode.heardNothingForbidden()
	s.del(backend)
}

// The limit, in bytes.
const rate, burst = 100_000, 20_000

// limitedKeys let sluice-ovs see a pod's limits too.
var limitedKeys = keys{"capabilities": `{"bandwidth": true}`}

func limited(p *rig.Pod) *rig.Pod {
	return withCapability(p, "bandwidth",
		fmt.Sprintf(`{"IngressRate": %d, "IngressBurst": %d, "EgressRate": %[1]d, "EgressBurst": %[2]d}`, 8*rate, 8*burst))
}

// checkLimit floods a pod, and compares what arrives with what the limit lets
// through in the time that took. A slow machine cannot make that fail.
func checkLimit(t *testing.T, from, to *rig.Pod, wantLimit bool) {
	t.Helper()
	const size, packets = 1000, 100
	var sink, conn *net.UDPConn
	must(t, to.Do(func() (err error) {
		sink, err = net.ListenUDP("udp4", nil)
		return err
	}))
	e, address := newEar(t, sink), netip.AddrPortFrom(to.Addr(v4), sink.LocalAddr().(*net.UDPAddr).AddrPort().Port())
	must(t, from.Do(func() (err error) {
		conn, err = net.ListenUDP("udp4", nil)
		return err
	}))
	defer func() { _ = conn.Close() }()
	send := func(label string, size int) {
		_, _ = conn.WriteToUDPAddrPort(append(labelled(label), make([]byte, size)...), address) // the limit may refuse it
	}
	for round, giveUp := 0, time.Now().Add(rig.Patience); time.Now().Before(giveUp); round++ {
		flood, end, start := fmt.Sprint("flood ", round, "."), fmt.Sprint("end ", round, "."), time.Now()
		for range packets {
			send(flood, size)
		}
		rig.Eventually(t, "the end of the flood", func() error {
			if e.count(end) > 0 {
				return nil
			}
			send(end, 0)
			return fmt.Errorf("%q did not arrive", end)
		})
		got, most := e.count(flood)*size, int(burst+rate*time.Since(start).Seconds())
		switch {
		case got > most && wantLimit:
			t.Fatalf("%d bytes went from %s to %s, but the limit allows %d", got, from.Runtime.ContainerID, to.Runtime.ContainerID, most)
		case got > most, wantLimit && got > 0 && round >= 2:
			return
		}
	}
	t.Fatalf("no flood from %s to %s told whether there is a limit", from.Runtime.ContainerID, to.Runtime.ContainerID)
}

func TestServiceBandwidth(t *testing.T) {
	t.Parallel()
	s := newSite(t, limitedKeys, bandwidth)
	slow, a, b := s.add(limited(s.Pod("shop", "slow"))), s.MustAdd("shop", "a"), s.MustAdd("shop", "b")
	serve(t, slow)
	talk(t, a, slow.Addr(v4), a.Addr(v4))
	checkLimit(t, a, slow, true)
	checkLimit(t, slow, a, true)
	if userspace { // the kernel's datapath is tested in emulation, which may be slower than the limit
		checkLimit(t, a, b, false)
	}
	s.del(slow)
}
