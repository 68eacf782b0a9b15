package openflow

import (
	"encoding/binary"
	"net"
	"net/netip"
)

var order = binary.BigEndian

// A Field is a packet header or register, as its OXM or NXM header.
type Field uint32

const basic, nicira, hasMask = 0x8000 << 16, 0x0001 << 16, 1 << 8

// The fields that Sluice uses. See ovs-fields(7).
const (
	InPort     Field = basic | 0<<9 | 4
	Metadata   Field = basic | 2<<9 | 8
	EthDst     Field = basic | 3<<9 | 6
	EthSrc     Field = basic | 4<<9 | 6
	EthType    Field = basic | 5<<9 | 2
	VLAN       Field = basic | 6<<9 | 2
	IPProto    Field = basic | 10<<9 | 1
	IPv4Src    Field = basic | 11<<9 | 4
	IPv4Dst    Field = basic | 12<<9 | 4
	TCPSrc     Field = basic | 13<<9 | 2
	TCPDst     Field = basic | 14<<9 | 2
	UDPSrc     Field = basic | 15<<9 | 2
	UDPDst     Field = basic | 16<<9 | 2
	SCTPSrc    Field = basic | 17<<9 | 2
	SCTPDst    Field = basic | 18<<9 | 2
	ICMPv4Type Field = basic | 19<<9 | 1
	ARPOp      Field = basic | 21<<9 | 2
	ARPSrcIP   Field = basic | 22<<9 | 4
	ARPDstIP   Field = basic | 23<<9 | 4
	ARPSrcMAC  Field = basic | 24<<9 | 6
	ARPDstMAC  Field = basic | 25<<9 | 6
	IPv6Src    Field = basic | 26<<9 | 16
	IPv6Dst    Field = basic | 27<<9 | 16
	ICMPv6Type Field = basic | 29<<9 | 1
	NDTarget   Field = basic | 31<<9 | 16
	TunnelID   Field = basic | 38<<9 | 8

	Reg0          Field = nicira | 0<<9 | 4
	Reg1          Field = nicira | 1<<9 | 4
	Reg2          Field = nicira | 2<<9 | 4
	Reg3          Field = nicira | 3<<9 | 4
	Reg4          Field = nicira | 4<<9 | 4
	Reg5          Field = nicira | 5<<9 | 4
	Reg6          Field = nicira | 6<<9 | 4
	Reg7          Field = nicira | 7<<9 | 4
	Reg8          Field = nicira | 8<<9 | 4
	Reg9          Field = nicira | 9<<9 | 4
	Reg10         Field = nicira | 10<<9 | 4
	Reg11         Field = nicira | 11<<9 | 4
	Reg12         Field = nicira | 12<<9 | 4
	Reg13         Field = nicira | 13<<9 | 4
	Reg14         Field = nicira | 14<<9 | 4
	Reg15         Field = nicira | 15<<9 | 4
	IPFragment    Field = nicira | 26<<9 | 1
	IPTTL         Field = nicira | 29<<9 | 1
	TunnelIPv4Src Field = nicira | 31<<9 | 4
	TunnelIPv4Dst Field = nicira | 32<<9 | 4
	PacketMark    Field = nicira | 33<<9 | 4
	TCPFlags      Field = nicira | 34<<9 | 2 // only to [Move] from
	ConjunctionID Field = nicira | 37<<9 | 4
	CTState       Field = nicira | 105<<9 | 4
	CTMark        Field = nicira | 107<<9 | 4
	CTLabel       Field = nicira | 108<<9 | 16
	TunnelIPv6Src Field = nicira | 109<<9 | 16
	TunnelIPv6Dst Field = nicira | 110<<9 | 16
	XXReg3        Field = nicira | 114<<9 | 16 // Reg12 to Reg15, as which the switch lists a match on it
)

// nxm holds the older headers of the standard fields. The switch writes a move
// action back with these, so [Copy] uses them too and the two can be compared.
var nxm = map[Field]Field{
	InPort: 0<<9 | 2, IPProto: 6<<9 | 1, EthDst: 1<<9 | 6, EthSrc: 2<<9 | 6, EthType: 3<<9 | 2, IPv4Src: 7<<9 | 4, IPv4Dst: 8<<9 | 4, ARPSrcIP: 16<<9 | 4, ARPDstIP: 17<<9 | 4,
	TCPSrc: 9<<9 | 2, TCPDst: 10<<9 | 2, UDPSrc: 11<<9 | 2, UDPDst: 12<<9 | 2,
	TunnelID: nicira | 16<<9 | 8, ARPSrcMAC: nicira | 17<<9 | 6, ARPDstMAC: nicira | 18<<9 | 6,
	IPv6Src: nicira | 19<<9 | 16, IPv6Dst: nicira | 20<<9 | 16,
}

// The bits of [CTState].
const (
	CTEstablished = 1 << 1
	CTRelated     = 1 << 2
	CTReply       = 1 << 3
	CTInvalid     = 1 << 4
	CTTracked     = 1 << 5
)

// Reserved ports.
const (
	PortIn    = 0xfffffff8 // where the packet came from
	PortLocal = 0xfffffffe // the bridge's own interface
)

// A Term is a field with a value: part of a match, or the subject of [Set].
type Term []byte

func (f Field) size() int { return int(f & 0xff) }

func (f Field) term(value, mask []byte) Term {
	header := uint32(f)
	if mask != nil {
		header += hasMask + uint32(len(mask))
	}
	return append(append(order.AppendUint32(nil, header), value...), mask...)
}

func (f Field) number(n uint64) []byte { return order.AppendUint64(nil, n)[8-f.size():] }

// Is gives a numeric field a value.
func (f Field) Is(n uint64) Term { return f.term(f.number(n), nil) }

// Bits matches a field that has the on bits set and the off bits clear.
func (f Field) Bits(on, off uint64) Term { return f.term(f.number(on), f.number(on|off)) }

// Under matches a field whose bits under the mask are those of n.
func (f Field) Under(mask, n uint64) Term { return f.Bits(n&mask, mask&^n) }

// MAC gives a field an Ethernet address.
func (f Field) MAC(mac net.HardwareAddr) Term { return f.term(mac, nil) }

// Addr gives a field an IP address of its family.
func (f Field) Addr(a netip.Addr) Term { return f.term(a.AsSlice(), nil) }

// Masked matches any address that equals a in the bits of the mask.
func (f Field) Masked(a, mask netip.Addr) Term { return f.term(a.AsSlice(), mask.AsSlice()) }

// In matches any address in a prefix.
func (f Field) In(p netip.Prefix) Term {
	return f.term(p.Masked().Addr().AsSlice(), net.CIDRMask(p.Bits(), p.Addr().BitLen()))
}
