package firewall

import (
	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// Our bits of the packet mark say what a pod addressed.
const (
	publicMark  = 1 << 22 // the node itself
	serviceMark = 1 << 23 // a ClusterIP
)

// statusDNAT is the bit of a connection's status that says its destination is translated.
const statusDNAT = 1 << 5

type terms = []expr.Any

var (
	drop            = terms{&expr.Verdict{Kind: expr.VerdictDrop}}
	done            = terms{&expr.Verdict{Kind: expr.VerdictReturn}}
	translated      = terms{&expr.Ct{Register: 1, Key: expr.CtKeySTATUS}, bitwise(word(statusDNAT), word(0)), compare(expr.CmpOpNeq, word(0))}
	fromNodeAddress = terms{&expr.Fib{Register: 1, FlagSADDR: true, ResultADDRTYPE: true}, compare(expr.CmpOpEq, word(unix.RTN_LOCAL))}
	masquerade      = terms{&expr.Masq{}}
	toNodeAddress   = terms{&expr.Fib{Register: 1, FlagDADDR: true, ResultADDRTYPE: true}, compare(expr.CmpOpEq, word(unix.RTN_LOCAL))}
	loadMark        = &expr.Meta{Key: expr.MetaKeyMARK, Register: 1}
)

func setMark(bit uint32) terms {
	return terms{loadMark, bitwise(word(^bit), word(bit)), &expr.Meta{Key: expr.MetaKeyMARK, Register: 1, SourceRegister: true}}
}

func marked(bits uint32) terms {
	return terms{loadMark, bitwise(word(bits), word(0)), compare(expr.CmpOpNeq, word(0))}
}

func word(n uint32) []byte { return binaryutil.NativeEndian.PutUint32(n) }

func compare(op expr.CmpOp, data []byte) expr.Any { return &expr.Cmp{Op: op, Register: 1, Data: data} }

func bitwise(mask, xor []byte) expr.Any {
	return &expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: uint32(len(mask)), Mask: mask, Xor: xor}
}

// link compares the start of an interface's name; a closing NUL makes it the whole.
func link(key expr.MetaKey, op expr.CmpOp, start string) terms {
	data := []byte(start)
	if data[len(data)-1] == 0 {
		data = append(data, make([]byte, unix.IFNAMSIZ-len(data))...)
	}
	return terms{&expr.Meta{Key: key, Register: 1}, compare(op, data)}
}

// sourceBehind matches a packet whose source the node would reach through a link.
func sourceBehind(name string) terms {
	whole := append([]byte(name), make([]byte, unix.IFNAMSIZ-len(name))...)
	return terms{&expr.Fib{Register: 1, FlagSADDR: true, ResultOIFNAME: true}, compare(expr.CmpOpEq, whole)}
}

func from(name string) terms { return link(expr.MetaKeyIIFNAME, expr.CmpOpEq, name+"\x00") }
func to(name string) terms   { return link(expr.MetaKeyOIFNAME, expr.CmpOpEq, name+"\x00") }

func udpTo(port int) terms {
	return toPorts(model.Ports{Protocol: unix.IPPROTO_UDP, First: uint16(port), Last: uint16(port)})
}

func toPorts(p model.Ports) terms {
	first, last := binaryutil.BigEndian.PutUint16(p.First), binaryutil.BigEndian.PutUint16(p.Last)
	load := terms{
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, compare(expr.CmpOpEq, []byte{p.Protocol}),
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
	}
	if p.First == p.Last {
		return append(load, compare(expr.CmpOpEq, first))
	}
	return append(load, compare(expr.CmpOpGte, first), compare(expr.CmpOpLte, last))
}

const source, destination = 0, 1

// A family is where a packet of one IP version has its addresses.
type family struct {
	name         string
	protocol     byte
	offset, size uint32
	setType      string
}

var (
	ipv4     = family{"IPv4", unix.NFPROTO_IPV4, 12, 4, nftables.TypeIPAddr.Name}
	ipv6     = family{"IPv6", unix.NFPROTO_IPV6, 8, 16, nftables.TypeIP6Addr.Name}
	families = []family{ipv4, ipv6}
)

func (f family) set(name string) string { return setName(name, f == ipv6) }

func (f family) is() terms {
	return terms{&expr.Meta{Key: expr.MetaKeyNFPROTO, Register: 1}, compare(expr.CmpOpEq, []byte{f.protocol})}
}

// load reads the source or destination.
func (f family) load(end uint32) expr.Any {
	return &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: f.offset + end*f.size, Len: f.size}
}

// keepSource translates the source to itself. A connection is translated once, so no later chain masquerades it.
func (f family) keepSource() terms {
	return terms{f.load(source), &expr.NAT{Type: expr.NATTypeSourceNAT, Family: uint32(f.protocol), RegAddrMin: 1, RegAddrMax: 1}}
}

// within matches a packet whose source or destination is in a set.
func (f family) within(set string, end uint32) terms {
	return append(f.is(), f.load(end), &expr.Lookup{SourceRegister: 1, SetName: f.set(set)})
}
