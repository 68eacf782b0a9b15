package pipeline

import (
	"net/netip"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	of "github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
)

// TunnelPort is the OpenFlow number of the VXLAN port.
const TunnelPort = 1

// zone keeps the bridge's connections apart from the node's own.
const zone = 0x5c00

// A Pod is what the bridge knows of one attachment.
type Pod struct {
	ID     uint64
	Port   int
	Tenant int
	Addrs  []netip.Addr // at least one, IPv4 first
}

// A cookie is four bits of format version, four of kind, and 56 that tell its owner.
const (
	cookieVersion = 1

	baseKind = 0
	podKind  = 1
	peerKind = 2
	sealKind = 3
)

func cookie(kind, owner uint64) uint64 { return cookieVersion<<60 | kind<<56 | owner&(1<<56-1) }

// PodCookie is on all of a pod's flows, and no others.
func PodCookie(id uint64) uint64 { return cookie(podKind, id) }

// PeerCookie is on all of a peer's flows, and no others.
func PeerCookie(name string) uint64 { return cookie(peerKind, digest.Of(name)) }

const (
	icmpRedirect          = 5
	routerSolicitation    = 133
	neighbourSolicitation = 135
	icmp6Redirect         = 137
)

// A family is the fields and addresses that differ between IPv4 and IPv6.
type family struct {
	is                   of.Term
	src, dst             of.Field
	tunnelSrc, tunnelDst of.Field
	icmpProto            uint64
	icmpType             of.Field
	multicast            netip.Prefix
	hairpin              netip.Addr // the client that a pod sees when a service leads it to itself
}

var (
	v4 = family{
		is: of.EthType.Is(0x0800), src: of.IPv4Src, dst: of.IPv4Dst, tunnelSrc: of.TunnelIPv4Src, tunnelDst: of.TunnelIPv4Dst,
		icmpProto: 1, icmpType: of.ICMPv4Type,
		multicast: netip.MustParsePrefix("224.0.0.0/3"), hairpin: netip.MustParseAddr("169.254.92.1"),
	}
	v6 = family{
		is: of.EthType.Is(0x86dd), src: of.IPv6Src, dst: of.IPv6Dst, tunnelSrc: of.TunnelIPv6Src, tunnelDst: of.TunnelIPv6Dst,
		icmpProto: 58, icmpType: of.ICMPv6Type,
		multicast: netip.MustParsePrefix("ff00::/8"), hairpin: netip.MustParseAddr("fd73:6c75:6963:6500::1"),
	}
	families = []family{v4, v6}

	isFragment = of.IPFragment.Bits(1, 0)
	isARP      = of.EthType.Is(0x0806)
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
	return []of.Term{f.is, of.IPProto.Is(17), of.UDPDst.Is(uint64(port))}
}

// answerARP turns a request for the gateway into its reply.
func answerARP(gateway netip.Addr) []of.Action {
	return []of.Action{
		of.Copy(of.EthSrc, of.EthDst), of.Set(of.EthSrc.MAC(model.GatewayMAC)), of.Set(of.ARPOp.Is(2)),
		of.Copy(of.ARPSrcMAC, of.ARPDstMAC), of.Copy(of.ARPSrcIP, of.ARPDstIP),
		of.Set(of.ARPSrcMAC.MAC(model.GatewayMAC)), of.Set(of.ARPSrcIP.Addr(gateway)),
		of.Output(of.PortIn),
	}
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
