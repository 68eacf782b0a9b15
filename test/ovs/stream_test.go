package ovs_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/sluice-cni/sluice/test/internal/rig"
)

// A host is a pod, a node or the outside host.
type host interface{ Do(func() error) error }

// echoPort is where [serve] listens.
const echoPort = 7

// serve answers TCP with the client's address on a line and then an echo, and
// UDP with an echo.
func serve(t *testing.T, hosts ...host) {
	t.Helper()
	for _, h := range hosts {
		must(t, h.Do(func() error {
			for _, version := range []string{"4", "6"} {
				streams, err := net.ListenTCP("tcp"+version, &net.TCPAddr{Port: echoPort})
				if err != nil {
					return err
				}
				t.Cleanup(func() { _ = streams.Close() })
				datagrams, err := net.ListenUDP("udp"+version, &net.UDPAddr{Port: echoPort})
				if err != nil {
					return err
				}
				t.Cleanup(func() { _ = datagrams.Close() })
				go echoStreams(streams)
				go echoDatagrams(datagrams)
			}
			return nil
		}))
	}
}

func echoStreams(l net.Listener) {
	for {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		go func() {
			defer func() { _ = conn.Close() }()
			_, _ = fmt.Fprintln(conn, conn.RemoteAddr())
			_, _ = io.Copy(conn, conn)
		}()
	}
}

func echoDatagrams(conn *net.UDPConn) {
	for buf := make([]byte, 1<<16); ; {
		n, from, err := conn.ReadFromUDPAddrPort(buf)
		if err != nil {
			return
		}
		_, _ = conn.WriteToUDPAddrPort(buf[:n], from)
	}
}

// bound is a host that makes its TCP connections from one of its addresses.
type bound struct {
	host
	address netip.Addr
}

func dial(from host, network string, to netip.AddrPort) (conn net.Conn, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	defer cancel()
	var dialer net.Dialer
	if b, ok := from.(bound); ok {
		dialer.LocalAddr = &net.TCPAddr{IP: b.address.AsSlice()}
	}
	err = from.Do(func() (err error) {
		conn, err = dialer.DialContext(ctx, network, to.String())
		return err
	})
	return conn, err
}

// A stream is a TCP connection to [serve].
type stream struct {
	net.Conn
	seenAs netip.Addr
}

func connect(t *testing.T, from host, to netip.AddrPort) stream {
	t.Helper()
	conn, err := dial(from, "tcp", to)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(rig.Patience)))
	line, err := bufio.NewReader(conn).ReadString('\n')
	must(t, err)
	client, err := netip.ParseAddrPort(strings.TrimSpace(line))
	must(t, err)
	return stream{conn, client.Addr()}
}

// echo sends that many bytes, and checks that they come back.
func echo(conn net.Conn, size int) error {
	sent, got := bytes.Repeat([]byte("0123456789abcde"), size/15+1)[:size], make([]byte, size)
	if err := conn.SetDeadline(time.Now().Add(rig.Patience)); err != nil {
		return err
	}
	written := make(chan error, 1)
	go func() {
		_, err := conn.Write(sent)
		written <- err
	}()
	_, err := io.ReadFull(conn, got)
	if err = errors.Join(err, <-written); err == nil && !bytes.Equal(got, sent) {
		err = fmt.Errorf("the echo from %s differs", conn.RemoteAddr())
	}
	return err
}

// talk has many full-sized TCP segments echoed, and checks whom the server took
// the client for.
func talk(t *testing.T, from host, to, seenAs netip.Addr) {
	t.Helper()
	talkOn(t, from, netip.AddrPortFrom(to, echoPort), seenAs)
}

func talkOn(t *testing.T, from host, to netip.AddrPort, seenAs netip.Addr) {
	t.Helper()
	s := connect(t, from, to)
	must(t, errors.Join(echo(s, 32<<10), s.Close()))
	if s.seenAs != seenAs {
		t.Errorf("the server at %s saw the client as %s, want %s", to, s.seenAs, seenAs)
	}
}

// talkUDP has one datagram echoed, with no second try.
func talkUDP(t *testing.T, from host, to netip.Addr, size int) {
	t.Helper()
	conn, err := dial(from, "udp", netip.AddrPortFrom(to, echoPort))
	must(t, err)
	must(t, errors.Join(echo(conn, size), conn.Close()))
}
