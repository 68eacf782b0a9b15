package ovs_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/test/internal/rig"
)

// probePort is where labelled packets go, unless a test needs another.
const probePort = 9

var labelPattern = regexp.MustCompile(`<<<([ -;=?-~]+)>>>`)

func labelled(label string) []byte { return []byte("<<<" + label + ">>>") }

// An ear counts labelled packets at their receiver.
//
// To show that a packet was dropped, a test sends it, then sends one that must
// arrive by the same way, waits for that, and only then asks for the first.
type ear struct {
	t     *testing.T
	mu    sync.Mutex
	heard map[string]int
}

func newEar(t *testing.T, sources ...io.ReadCloser) *ear {
	e := &ear{t: t, heard: map[string]int{}}
	for _, source := range sources {
		t.Cleanup(func() { _ = source.Close() })
		go func() {
			for buf := make([]byte, 1<<16); ; {
				n, err := source.Read(buf)
				if err != nil {
					return
				}
				if m := labelPattern.FindSubmatch(buf[:n]); m != nil {
					e.mu.Lock()
					e.heard[string(m[1])]++
					e.mu.Unlock()
				}
			}
		}()
	}
	return e
}

// overhear gives an ear for every frame that reaches a pod, whoever it is
// addressed to. It may be put in before the pod has an interface.
func overhear(t *testing.T, p host) *ear {
	t.Helper()
	return newEar(t, packetSocket(t, p))
}

// overhearOutside is [overhear] for the outside host, without what the nodes tunnel to each other past it.
func (l *lan) overhearOutside() *ear {
	l.t.Helper()
	f := packetSocket(l.t, l)
	raw, err := f.SyscallConn()
	must(l.t, err)
	must(l.t, l.Do(func() error {
		link, err := net.InterfaceByName("lan")
		if err != nil {
			return err
		}
		return raw.Control(func(fd uintptr) { must(l.t, unix.Bind(int(fd), &unix.SockaddrLinklayer{Ifindex: link.Index})) })
	}))
	return newEar(l.t, f)
}

func packetSocket(t *testing.T, p host) (f *os.File) {
	t.Helper()
	must(t, p.Do(func() error {
		const everyProtocol = unix.ETH_P_ALL << 8 // in network order
		fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, everyProtocol)
		if err != nil {
			return err
		}
		f = os.NewFile(uintptr(fd), "packets")
		return errors.Join(unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1),
			unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 16<<20))
	}))
	return f
}

// listen gives an ear for the UDP that a host's own stack takes in.
func listen(t *testing.T, h host, port int) *ear {
	t.Helper()
	var conn *net.UDPConn
	must(t, h.Do(func() (err error) {
		conn, err = net.ListenUDP("udp", &net.UDPAddr{Port: port})
		return err
	}))
	return newEar(t, conn)
}

// count returns how many packets had a label that starts so.
func (e *ear) count(prefix string) (n int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for label, times := range e.heard {
		if strings.HasPrefix(label, prefix) {
			n += times
		}
	}
	return n
}

func (e *ear) await(labels ...string) {
	e.t.Helper()
	for _, label := range labels {
		rig.Eventually(e.t, fmt.Sprintf("the packet %q", label), func() error {
			if e.count(label) == 0 {
				return errors.New("it did not arrive")
			}
			return nil
		})
	}
}

func (e *ear) forget() {
	e.mu.Lock()
	defer e.mu.Unlock()
	clear(e.heard)
}

// forbidden starts the label of a packet that must not arrive.
const forbidden = "forbidden"

func (e *ear) heardNothingForbidden() {
	e.t.Helper()
	e.mu.Lock()
	defer e.mu.Unlock()
	for label, times := range e.heard {
		if strings.HasPrefix(label, forbidden) {
			e.t.Errorf("the packet %q arrived (%d times)", label, times)
		}
	}
}

// sendUDP sends one datagram, and returns its label.
func sendUDP(t *testing.T, from host, to netip.AddrPort, label string) string {
	t.Helper()
	label = fmt.Sprintf("%s, UDP to %s.", label, to)
	conn, err := dial(from, "udp", to)
	must(t, err)
	_, err = conn.Write(labelled(label))
	must(t, errors.Join(err, conn.Close()))
	return label
}

// sendSYN starts a TCP connection, with the label in its first packet by Fast Open.
func sendSYN(t *testing.T, from host, to netip.AddrPort, label string) string {
	t.Helper()
	label = fmt.Sprintf("%s, TCP to %s.", label, to)
	domain, address := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Addr: to.Addr().As16(), Port: int(to.Port())})
	if to.Addr().Is4() {
		domain, address = unix.AF_INET, &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}
	}
	must(t, from.Do(func() error {
		fd, err := unix.Socket(domain, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		return errors.Join(unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_FASTOPEN_NO_COOKIE, 1),
			unix.Sendto(fd, labelled(label), unix.MSG_FASTOPEN, address), unix.Close(fd))
	}))
	return label
}

// probe sends one UDP and one TCP packet, and returns their labels.
func probe(t *testing.T, from host, to netip.Addr, label string) []string {
	t.Helper()
	address := netip.AddrPortFrom(to, probePort)
	return []string{sendUDP(t, from, address, label), sendSYN(t, from, address, label)}
}
