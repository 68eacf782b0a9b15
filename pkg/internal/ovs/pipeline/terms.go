package pipeline

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	of "github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
)

const (
	icmpRedirect          = 5
	routerSolicitation    = 133
	neighbourSolicitation = 135
	icmp6Redirect         = 137

	ackBit = 4 // of the TCP flags
)

// A transport is a protocol that has ports.
type transport struct {
	number   uint64
	src, dst of.Field
}

var (
	tcp  = transport{unix.IPPROTO_TCP, of.TCPSrc, of.TCPDst}
	udp  = transport{unix.IPPROTO_UDP, of.UDPSrc, of.UDPDst}
	sctp = transport{unix.IPPROTO_SCTP, of.SCTPSrc, of.SCTPDst}

	transports = []transport{tcp, udp, sctp}
)

// A family is the fields and addresses that differ between IPv4 and IPv6.
type family struct {
	is                   of.Term
	src, dst             of.Field
	tunnelSrc, tunnelDst of.Field
	register             of.Field // that holds an address
	icmpProto            uint64
	icmpType             of.Field
	multicast            netip.Prefix
	hairpin              netip.Addr
	aliases              netip.Addr // the first of them; see conntrack.go
	eitherAlias          netip.Addr // the mask that leaves out an alias's kind
}

var (
	v4 = family{
		is: of.EthType.Is(0x0800), src: of.IPv4Src, dst: of.IPv4Dst, tunnelSrc: of.TunnelIPv4Src, tunnelDst: of.TunnelIPv4Dst,
		register: address4, icmpProto: 1, icmpType: of.ICMPv4Type,
		multicast: netip.MustParsePrefix("224.0.0.0/3"), hairpin: model.HairpinIPv4,
		aliases: netip.MustParseAddr("127.92.0.0"), eitherAlias: netip.MustParseAddr("255.254.255.255"),
	}
	v6 = family{
		is: of.EthType.Is(0x86dd), src: of.IPv6Src, dst: of.IPv6Dst, tunnelSrc: of.TunnelIPv6Src, tunnelDst: of.TunnelIPv6Dst,
		register: address6, icmpProto: 58, icmpType: of.ICMPv6Type,
		multicast: netip.MustParsePrefix("ff00::/8"), hairpin: model.HairpinIPv6,
		aliases: netip.MustParseAddr("fd73:6c75:6963:6500::5c:0"), eitherAlias: netip.MustParseAddr("ffff:ffff:ffff:ffff:ffff:ffff:fffe:ffff"),
	}
	families  = []family{v4, v6}
	linkLocal = netip.MustParsePrefix("fe80::/10")

	isFragment = of.IPFragment.Bits(1, 0)
	isARP      = of.EthType.Is(0x0806)
	fromNode   = of.InPort.Is(of.PortLocal)
	fromPeers  = of.InPort.Is(model.TunnelPort)
	send       = of.OutputTo(outPort)
	toNode     = []of.Action{of.Set(of.EthDst.MAC(model.GatewayMAC)), of.Output(of.PortLocal)}
)

func familyOf(a netip.Addr) family {
	if a.Is4() {
		return v4
	}
	return v6
}

func (f family) icmp(kind int) []of.Term {
	return []of.Term{f.is, of.IPProto.Is(f.icmpProto), f.icmpType.Is(uint64(kind))}
}

func (f family) udp(port int) []of.Term {
	return []of.Term{f.is, of.IPProto.Is(udp.number), of.UDPDst.Is(uint64(port))}
}

// note puts an address in the family's register.
func (f family) note(a netip.Addr) (actions []of.Action) {
	address := a.AsSlice()
	for i, word := range addressWords[4-len(address)/4:] {
		actions = append(actions, of.Set(word.Is(uint64(binary.BigEndian.Uint32(address[4*i:])))))
	}
	return actions
}

// answerARP turns a request into a reply that gives the gateway's MAC.
var answerARP = []of.Action{
	of.Copy(of.EthSrc, of.EthDst), of.Set(of.EthSrc.MAC(model.GatewayMAC)), of.Set(of.ARPOp.Is(2)),
	of.Copy(of.ARPSrcMAC, of.ARPDstMAC), of.Set(of.ARPSrcMAC.MAC(model.GatewayMAC)),
	of.Copy(of.ARPDstIP, askedFor), of.Copy(of.ARPSrcIP, of.ARPDstIP), of.Copy(askedFor, of.ARPSrcIP),
	of.Output(of.PortIn),
}

// A builder lets a flow be written on one line: add, then do and to.
type builder struct {
	cookie uint64
	flows  []of.Flow
}

func (b *builder) add(table uint8, priority uint16, match ...of.Term) *builder {
	b.flows = append(b.flows, of.Flow{Cookie: b.cookie, Table: table, Priority: priority, Match: slices.Clone(match)})
	return b
}

func (b *builder) do(actions ...of.Action) *builder {
	last := &b.flows[len(b.flows)-1]
	last.Actions = append(last.Actions, actions...)
	return b
}

func (b *builder) to(table uint8) { b.flows[len(b.flows)-1].Goto = table }
