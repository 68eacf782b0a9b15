// Package firewall keeps the nftables table that goes with a bridge. Its rules
// are the same for one pod or a thousand, so no ADD or DEL changes them.
package firewall

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/ovsconf"
)

// publicMark is the bit of the packet mark that says a pod addressed the node itself.
const publicMark = 1 << 22

func tableName(bridge string) string { return "sluice-" + bridge }

// Check returns an error if the bridge's table is gone, as after a reload of
// the node's firewall.
func Check(bridge string) error {
	if _, err := new(nftables.Conn).ListTableOfFamily(tableName(bridge), nftables.TableFamilyINet); err != nil {
		return fmt.Errorf("the nftables table %s is gone", tableName(bridge))
	}
	return nil
}

// Apply replaces the bridge's table in one transaction.
func Apply(c *ovsconf.Config, subnets []netip.Prefix) error {
	conn := &nftables.Conn{}
	table := conn.AddTable(&nftables.Table{Name: tableName(c.Bridge), Family: nftables.TableFamilyINet})
	conn.DelTable(table)
	conn.AddTable(table)
	chain := func(name string, kind nftables.ChainType, hook *nftables.ChainHook, priority nftables.ChainPriority) func(...terms) {
		chain := conn.AddChain(&nftables.Chain{Table: table, Name: name, Type: kind, Hooknum: hook, Priority: &priority})
		return func(rule ...terms) {
			conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: slices.Concat(rule...)})
		}
	}
	fromPods := link(expr.MetaKeyIIFNAME, expr.CmpOpEq, c.Bridge+"\x00")
	toPods := link(expr.MetaKeyOIFNAME, expr.CmpOpEq, c.Bridge+"\x00")
	elsewhere := link(expr.MetaKeyOIFNAME, expr.CmpOpNeq, c.Bridge+"\x00")

	// The node hears a veth directly on the userspace datapath, and on the kernel's
	// while it is off the bridge. That would be a way round the flow table.
	chain("veths", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, -450)(link(expr.MetaKeyIIFNAME, expr.CmpOpEq, ovsconf.VethPrefix), drop)

	// The pipeline drops these too, but sees neither fragments whole nor what DNAT makes of them.
	chain("tunnel", nftables.ChainTypeFilter, nftables.ChainHookForward, 0)(fromPods, elsewhere, udpTo(c.VXLANPort), drop)

	postrouting := chain("postrouting", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, 100)
	if len(c.Tenants) > 0 {
		// A hostPort or NodePort is public. From the gateway's address it passes the policy.
		chain("public", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, -110)(fromPods, toNodeAddress, setMark)
		postrouting(toPods, marked, masquerade)
	}
	if c.Masquerade {
		for _, p := range c.ClusterCIDRs {
			postrouting(within(p, destination), terms{&expr.Verdict{Kind: expr.VerdictReturn}})
		}
		for _, p := range subnets {
			postrouting(within(p, source), elsewhere, link(expr.MetaKeyOIFNAME, expr.CmpOpNeq, "lo\x00"), masquerade)
		}
	}
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("writing the nftables table %s: %w; the kernel needs nf_tables with NAT and fib for the inet family (Linux 5.2)", table.Name, err)
	}
	return nil
}

type terms = []expr.Any

var (
	drop          = terms{&expr.Verdict{Kind: expr.VerdictDrop}}
	masquerade    = terms{&expr.Masq{}}
	toNodeAddress = terms{&expr.Fib{Register: 1, FlagDADDR: true, ResultADDRTYPE: true}, compare(expr.CmpOpEq, word(unix.RTN_LOCAL))}
	loadMark      = &expr.Meta{Key: expr.MetaKeyMARK, Register: 1}
	setMark       = terms{loadMark, bitwise(word(^uint32(publicMark)), word(publicMark)), &expr.Meta{Key: expr.MetaKeyMARK, Register: 1, SourceRegister: true}}
	marked        = terms{loadMark, bitwise(word(publicMark), word(0)), compare(expr.CmpOpNeq, word(0))}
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

func udpTo(port int) terms {
	return terms{
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, compare(expr.CmpOpEq, []byte{unix.IPPROTO_UDP}),
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
		compare(expr.CmpOpEq, binaryutil.BigEndian.PutUint16(uint16(port))),
	}
}

const source, destination = 0, 1

func within(p netip.Prefix, end uint32) terms {
	family, offset, size := byte(unix.NFPROTO_IPV4), uint32(12), uint32(4)
	if p.Addr().Is6() {
		family, offset, size = unix.NFPROTO_IPV6, 8, 16
	}
	return terms{
		&expr.Meta{Key: expr.MetaKeyNFPROTO, Register: 1}, compare(expr.CmpOpEq, []byte{family}),
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset + end*size, Len: size},
		bitwise(net.CIDRMask(p.Bits(), p.Addr().BitLen()), make([]byte, size)), compare(expr.CmpOpEq, p.Addr().AsSlice()),
	}
}
