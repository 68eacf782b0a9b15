package openflow

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
)

// String returns the flow's table, priority and match as ovs-ofctl takes them.
// A field that Sluice does not use is shown by its number.
func (f Flow) String() string {
	parts := []string{fmt.Sprintf("table=%d,priority=%d", f.Table, f.Priority)}
	for _, t := range f.Match {
		if t = t.canonical(); t == nil {
			continue
		}
		field, value, mask := t.parts()
		name, known := fieldNames[field]
		if !known {
			name = fmt.Sprintf("field%#x", uint32(field))
		}
		text := name + "=" + field.format(value)
		if mask != nil {
			text += "/" + field.format(mask)
		}
		parts = append(parts, text)
	}
	return strings.Join(parts, ",")
}

func (f Field) format(value []byte) string {
	switch f {
	case EthDst, EthSrc, ARPSrcMAC, ARPDstMAC:
		return net.HardwareAddr(value).String()
	case IPv4Src, IPv4Dst, ARPSrcIP, ARPDstIP, IPv6Src, IPv6Dst, NDTarget, TunnelIPv4Src, TunnelIPv4Dst, TunnelIPv6Src, TunnelIPv6Dst:
		addr, _ := netip.AddrFromSlice(value)
		return addr.String()
	case InPort:
		if port := order.Uint32(value); port != PortLocal {
			return fmt.Sprint(port)
		}
		return "LOCAL"
	}
	return fmt.Sprintf("%#x", value)
}

var fieldNames = map[Field]string{
	InPort: "in_port", EthDst: "eth_dst", EthSrc: "eth_src", EthType: "eth_type", VLAN: "vlan_vid", IPProto: "ip_proto",
	IPv4Src: "ip_src", IPv4Dst: "ip_dst", IPv6Src: "ipv6_src", IPv6Dst: "ipv6_dst", IPFragment: "ip_frag", UDPDst: "udp_dst",
	ICMPv4Type: "icmp_type", ICMPv6Type: "icmpv6_type", NDTarget: "nd_target",
	ARPOp: "arp_op", ARPSrcIP: "arp_spa", ARPDstIP: "arp_tpa", ARPSrcMAC: "arp_sha", ARPDstMAC: "arp_tha",
	TunnelID: "tun_id", TunnelIPv4Src: "tun_src", TunnelIPv4Dst: "tun_dst", TunnelIPv6Src: "tun_ipv6_src", TunnelIPv6Dst: "tun_ipv6_dst",
	Reg0: "reg0", Reg1: "reg1", Reg2: "reg2", Reg3: "reg3", Reg4: "reg4", Reg5: "reg5", Reg6: "reg6", Reg7: "reg7",
	Reg8: "reg8", Reg9: "reg9", Reg10: "reg10", Reg11: "reg11", Reg12: "reg12", Reg13: "reg13", Reg14: "reg14", Reg15: "reg15",
	Metadata: "metadata", PacketMark: "pkt_mark", IPTTL: "nw_ttl", ConjunctionID: "conj_id", CTState: "ct_state", CTMark: "ct_mark",
}
