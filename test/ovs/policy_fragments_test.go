package ovs_test

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/sluice-cni/sluice/test/internal/rig"
)

func TestPolicyForgetsTheFragmentsOfAPodThatHasLeft(t *testing.T) {
	t.Parallel()
	c := startKube(t, keys{})
	s, client, server := c.sites[0], c.run(1, "shop", "client", ""), c.run(1, "bank", "server", "")
	c.policy("shop", "closed", `{policyTypes: [Ingress]}`)
	c.sync()
	request, err := dial(client, "udp", netip.AddrPortFrom(server.Addr(v4), echoPort))
	must(t, err)
	must(t, errors.Join(echo(request, 4000), request.Close()))
	s.del(client.Pod)

	heir := c.describe(s, "shop", "heir", "")
	heir.Pod = s.Pod("shop", "heir")
	heir.Runtime.Args = append(heir.Runtime.Args, [2]string{"IP", fmt.Sprint(client.Addr(v4), ",", client.Addr(v6))})
	heir.start()
	if flows := s.sh("ovs-ofctl dump-flows sluice0 table=252"); strings.Contains(flows, client.Addr(v4).String()) {
		t.Errorf("the last owner's requests are still known:\n%s", flows)
	}

	// No part of a large datagram that is denied arrives.
	conn, err := dial(server, "udp", netip.AddrPortFrom(heir.Addr(v4), probePort))
	must(t, err)
	_, err = conn.Write(bytes.Repeat(labelled(forbidden), 300))
	must(t, errors.Join(err, conn.Close()))
	c.trial().between(server, heir, echoPort, false).between(heir, server, echoPort, true).check()
}

// answerFragments has a small reply to a large request reach a client that is closed, and nothing else from that server.
func answerFragments(t *testing.T, client, server *kubePod, f int) {
	t.Helper()
	var conn *net.UDPConn
	must(t, server.Do(func() (err error) {
		conn, err = net.ListenUDP("udp", &net.UDPAddr{Port: probePort})
		return err
	}))
	defer func() { _ = conn.Close() }()
	request, err := dial(client, "udp", netip.AddrPortFrom(server.Addr(f), probePort))
	must(t, err)
	defer func() { _ = request.Close() }()
	_, err = request.Write(make([]byte, 4000))
	must(t, errors.Join(err, conn.SetReadDeadline(time.Now().Add(rig.Patience))))
	_, from, err := conn.ReadFromUDPAddrPort(make([]byte, 4000))
	must(t, err)
	label := fmt.Sprint("the answer to ", from)
	_, strayErr := conn.WriteToUDPAddrPort(labelled(forbidden+" stray"), netip.AddrPortFrom(from.Addr(), from.Port()+1))
	_, err = conn.WriteToUDPAddrPort(labelled(label), from)
	must(t, errors.Join(strayErr, err))
	client.ear.await(label)
	client.ear.heardNothingForbidden()
}
