package firewall

import (
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// publicMark is the bit of the packet mark that says a pod addressed the node itself.
const publicMark = 1 << 22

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
	setMark         = terms{loadMark, bitwise(word(^uint32(publicMark)), word(publicMark)), &expr.Meta{Key: expr.MetaKeyMARK, Register: 1, SourceRegister: true}}
	marked          = terms{loadMark, bitwise(word(publicMark), word(0)), compare(expr.CmpOpNeq, word(0))}
)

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

func udpTo(port int) terms {
	return terms{
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, compare(expr.CmpOpEq, []byte{unix.IPPROTO_UDP}),
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
		compare(expr.CmpOpEq, binaryutil.BigEndian.PutUint16(uint16(port))),
	}
}

const source, destination = 0, 1

// A family is where a packet of one IP version has its addresses.
type family struct {
	name         string
	protocol     byte
	offset, size uint32
}

var families = []family{{"IPv4", unix.NFPROTO_IPV4, 12, 4}, {"IPv6", unix.NFPROTO_IPV6, 8, 16}}

// within matches a packet whose source or destination is in a set.
func (f family) within(set string, end uint32) terms {
	return terms{
		&expr.Meta{Key: expr.MetaKeyNFPROTO, Register: 1}, compare(expr.CmpOpEq, []byte{f.protocol}),
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: f.offset + end*f.size, Len: f.size},
		&expr.Lookup{SourceRegister: 1, SetName: setName(set, f.protocol == unix.NFPROTO_IPV6)},
	}
}
