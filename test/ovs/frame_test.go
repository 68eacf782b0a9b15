package ovs_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/test/internal/rig"
)

// Frames that a pod's own stack would not make.

var (
	gatewayMAC = net.HardwareAddr{0x06, 0x5c, 0, 0, 0, 1}
	broadcast  = net.HardwareAddr{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
)

func mac(text string) net.HardwareAddr {
	address, _ := net.ParseMAC(text)
	return address
}

func macOf(p *rig.Pod) net.HardwareAddr { return mac(p.Result.Interfaces[1].Mac) }

func u16(n int) []byte { return binary.BigEndian.AppendUint16(nil, uint16(n)) }

func checksum(parts ...[]byte) []byte {
	data, sum := append(slices.Concat(parts...), 0), 0
	for i := 0; i+1 < len(data); i += 2 {
		sum += int(binary.BigEndian.Uint16(data[i:]))
	}
	return u16(0xffff - sum%0xffff)
}

// ipFrame fills in the checksum at that offset of the payload.
func ipFrame(srcMAC, dstMAC net.HardwareAddr, src, dst netip.Addr, protocol byte, payload []byte, sumAt int) []byte {
	addrs := slices.Concat(src.AsSlice(), dst.AsSlice())
	copy(payload[sumAt:], checksum(addrs, u16(int(protocol)), u16(len(payload)), payload))
	if src.Is6() {
		return slices.Concat(dstMAC, srcMAC, u16(unix.ETH_P_IPV6), []byte{0x60, 0, 0, 0}, u16(len(payload)), []byte{protocol, 255}, addrs, payload)
	}
	header := slices.Concat([]byte{0x45, 0}, u16(20+len(payload)), []byte{0, 0, 0, 0, 64, protocol})
	return slices.Concat(dstMAC, srcMAC, u16(unix.ETH_P_IP), header, checksum(header, addrs), addrs, payload)
}

func udpFrame(srcMAC, dstMAC net.HardwareAddr, src, dst netip.Addr, label string) []byte {
	data := labelled(label)
	return ipFrame(srcMAC, dstMAC, src, dst, unix.IPPROTO_UDP, slices.Concat(u16(4000), u16(probePort), u16(8+len(data)), u16(0), data), 6)
}

// firstFragment makes an IPv4 frame the start of a datagram whose rest never comes.
func firstFragment(frame []byte) []byte {
	const size, moreFragments = 1324, 0x20
	frame = append(frame, make([]byte, 14+size-len(frame))...)
	header := frame[14:34]
	copy(header[2:], u16(size))
	header[6], header[10], header[11] = moreFragments, 0, 0
	copy(header[10:], checksum(header))
	return frame
}

// icmp6Frame is a message about a target address, as neighbour discovery has them.
func icmp6Frame(srcMAC, dstMAC net.HardwareAddr, src, dst netip.Addr, kind byte, target netip.Addr, label string) []byte {
	const override, unknownOption = 0x20, 253
	option := make([]byte, 128)
	copy(option, slices.Concat([]byte{unknownOption, byte(len(option) / 8)}, labelled(label)))
	return ipFrame(srcMAC, dstMAC, src, dst, unix.IPPROTO_ICMPV6, slices.Concat([]byte{kind, 0, 0, 0, override, 0, 0, 0}, target.AsSlice(), option), 2)
}

func arpFrame(srcMAC, dstMAC net.HardwareAddr, op int, claimed, target netip.Addr, label string) []byte {
	return slices.Concat(dstMAC, srcMAC, u16(unix.ETH_P_ARP), []byte{0, 1, 8, 0, 6, 4}, u16(op),
		srcMAC, claimed.AsSlice(), dstMAC, target.AsSlice(), labelled(label))
}

func tagged(frame []byte) []byte {
	return slices.Concat(frame[:12], u16(unix.ETH_P_8021Q), u16(5), frame[12:])
}

func vxlan(tenant uint32, frame []byte) []byte {
	return slices.Concat([]byte{8, 0, 0, 0}, binary.BigEndian.AppendUint32(nil, tenant<<8), frame)
}

// inject sends frames from a pod's interface.
func inject(t *testing.T, p *rig.Pod, frames ...[]byte) {
	t.Helper()
	must(t, p.Do(func() error {
		link, err := netlink.LinkByName("eth0")
		if err != nil {
			return err
		}
		fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		for _, frame := range frames {
			err = errors.Join(err, unix.Sendto(fd, frame, 0, &unix.SockaddrLinklayer{Ifindex: link.Attrs().Index}))
		}
		return errors.Join(err, unix.Close(fd))
	}))
}

// sendSCTP sends the first packet of an association from a raw socket, since not every kernel has SCTP. It returns its label.
func sendSCTP(t *testing.T, from host, to netip.AddrPort, label string) string {
	t.Helper()
	label = fmt.Sprintf("%s, SCTP to %s.", label, to)
	const initChunk, skippedParameter = 1, 0x8fff
	data := labelled(label)
	data = append(data, make([]byte, -len(data)&3)...)
	parameters := slices.Concat([]byte{0, 0, 0, 1, 0, 1, 0, 0, 0, 1, 0, 1, 0, 0, 0, 1}, u16(skippedParameter), u16(4+len(data)), data)
	packet := slices.Concat(u16(40000+rand.IntN(20000)), u16(int(to.Port())), make([]byte, 8), []byte{initChunk, 0}, u16(4+len(parameters)), parameters)
	binary.LittleEndian.PutUint32(packet[8:], crc32.Checksum(packet, crc32.MakeTable(crc32.Castagnoli)))
	must(t, from.Do(func() error {
		conn, err := net.DialIP(fmt.Sprint(map[bool]string{true: "ip4:", false: "ip6:"}[to.Addr().Is4()], unix.IPPROTO_SCTP), nil, &net.IPAddr{IP: to.Addr().AsSlice()})
		if err != nil {
			return err
		}
		_, err = conn.Write(packet)
		return errors.Join(err, conn.Close())
	}))
	return label
}
