//go:build e2e

// Rawsctp lets the conformance suite's SCTP cases run on a kernel that has no SCTP sockets. It takes agnhost's
// place in their image, and hands every call on to that, except these on such a kernel:
//
//	porter                                           with SERVE_SCTP_PORT_n set, accepts associations on port n
//	connect --timeout=D --protocol=sctp ADDRESS:PORT opens one, or prints TIMEOUT
//
// Both send the four packets of SCTP's handshake (RFC 9260) from raw sockets, over IPv4.
package main

import (
	"encoding/binary"
	"errors"
	"flag"
	"hash/crc32"
	"log"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/net/ipv4"
)

func main() {
	log.SetFlags(0)
	if _, err := os.Stat("/proc/net/sctp"); err != nil {
		for _, variable := range os.Environ() {
			if rest, found := strings.CutPrefix(variable, "SERVE_SCTP_PORT_"); found && slices.Contains(os.Args, "porter") {
				number, _, _ := strings.Cut(rest, "=")
				port, err := strconv.ParseUint(number, 10, 16)
				check(err)
				serve(open(uint16(port)))
			}
		}
		if slices.Contains(os.Args, "--protocol=sctp") {
			connect(os.Args[2:])
			return
		}
	}
	check(syscall.Exec("/bin/agnhost", os.Args, os.Environ()))
}

func check(err error) {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		log.Fatal("TIMEOUT")
	} else if err != nil {
		log.Fatal("OTHER: ", err)
	}
}

// The types of chunk.
const initiate, initAck, cookieEcho, cookieAck = 1, 2, 10, 11

var order = binary.BigEndian

const ownTag = 0x51c7

var (
	// The tag, the window, the streams each way, and the first sequence number.
	initValue = []byte{0, 0, ownTag >> 8, ownTag & 0xff, 0, 1, 0, 0, 0, 1, 0, 1, 0, 0, 0, 1}
	cookie    = []byte("cookie..")
)

func serve(s socket) {
	for {
		switch kind, from, to := s.receive(); kind {
		case initiate:
			const stateCookie = 7
			s.send(to, from, initAck, slices.Concat(initValue, []byte{0, stateCookie, 0, byte(4 + len(cookie))}, cookie))
		case cookieEcho:
			s.send(to, from, cookieAck, nil)
		}
	}
}

func connect(args []string) {
	timeout := flag.Duration("timeout", 0, "")
	flag.String("protocol", "", "")
	check(flag.CommandLine.Parse(args))
	server, err := netip.ParseAddrPort(flag.Arg(0))
	check(err)
	s := open(32768 + rand.N[uint16](28000))
	check(s.SetDeadline(time.Now().Add(*timeout)))
	exchange := func(kind byte, value []byte, answer byte) {
		for s.send(nil, server, kind, value); ; {
			if got, from, _ := s.receive(); got == answer && from == server {
				return
			}
		}
	}
	exchange(initiate, initValue, initAck)
	exchange(cookieEcho, cookie, cookieAck)
}

// A socket is a raw one, of which only one port's packets are heeded.
type socket struct {
	*ipv4.PacketConn
	port uint16
}

func open(port uint16) socket {
	conn, err := net.ListenIP("ip4:132", nil)
	check(err)
	s := socket{ipv4.NewPacketConn(conn), port}
	check(s.SetControlMessage(ipv4.FlagDst, true))
	return s
}

// receive returns the type of a packet's first chunk.
func (s socket) receive() (kind byte, from netip.AddrPort, to net.IP) {
	for packet := make([]byte, 1500); ; {
		n, about, sender, err := s.ReadFrom(packet)
		if check(err); n >= 16 && order.Uint16(packet[2:]) == s.port {
			addr, _ := netip.AddrFromSlice(sender.(*net.IPAddr).IP.To4())
			return packet[12], netip.AddrPortFrom(addr, order.Uint16(packet)), about.Dst
		}
	}
}

// send takes nil for any source address.
func (s socket) send(from net.IP, to netip.AddrPort, kind byte, value []byte) {
	packet := make([]byte, 16, 16+len(value))
	order.PutUint16(packet, s.port)
	order.PutUint16(packet[2:], to.Port())
	if kind != initiate {
		order.PutUint32(packet[4:], ownTag) // which both ends have
	}
	packet[12] = kind
	order.PutUint16(packet[14:], uint16(4+len(value)))
	packet = append(packet, value...)
	binary.LittleEndian.PutUint32(packet[8:], crc32.Checksum(packet, crc32.MakeTable(crc32.Castagnoli)))
	_, err := s.WriteTo(packet, &ipv4.ControlMessage{Src: from}, &net.IPAddr{IP: to.Addr().AsSlice()})
	check(err)
}
