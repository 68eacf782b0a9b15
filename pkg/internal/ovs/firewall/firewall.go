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

	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// publicMark is the bit of the packet mark that says a pod addressed the node itself.
const publicMark = 1 << 22

// statusDNAT is the bit of a connection's status that says its destination is translated.
const statusDNAT = 1 << 5

func tableName(bridge string) string { return "sluice-" + bridge }

// vethChain is the chain that isolation rests on.
const vethChain = "veths"

// Check returns an error if the bridge's table is gone or emptied, as after a
// reload of the node's firewall.
func Check(bridge string) error {
	table := &nftables.Table{Name: tableName(bridge), Family: nftables.TableFamilyINet}
	if rules, err := new(nftables.Conn).GetRules(table, &nftables.Chain{Name: vethChain}); err != nil || len(rules) == 0 {
		return fmt.Errorf("the nftables table %s is gone or empty", table.Name)
	}
	return nil
}

// Apply replaces the bridge's table in one transaction.
func Apply(c *ovsconfig.Config, subnets []netip.Prefix) error {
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
	chain(vethChain, nftables.ChainTypeFilter, nftables.ChainHookPrerouting, -450)(link(expr.MetaKeyIIFNAME, expr.CmpOpEq, model.VethPrefix), drop)

	// The pipeline drops these too, but sees neither fragments whole nor what DNAT makes of them.
	chain("tunnel", nftables.ChainTypeFilter, nftables.ChainHookForward, 0)(fromPods, elsewhere, udpTo(c.VXLANPort), drop)

	// From the gateway's address, a pod's packet for a hostPort or NodePort passes the
	// policy. A pod of another node needs that address too, to get its reply this way.
	public := chain("public", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, -110)
	if len(c.Tenants) == 0 {
		for _, p := range subnets {
			public(within(p, source), done)
		}
	}
	public(toNodeAddress, sourceBehind(c.Bridge), setMark)

	// IPVS makes ClusterIPs addresses of the node as well, but translates them by itself.
	postrouting := chain("postrouting", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, 100)
	postrouting(toPods, marked, translated, masquerade)

	// Another node sends back through the tunnel only what is for our subnets.
	for _, p := range subnets {
		postrouting(toPods, within(p, source), done)
		postrouting(toPods, within(p, destination), done)
	}
	postrouting(toPods, translated, masquerade)
	postrouting(toPods, fromNodeAddress, masquerade)

	if c.Masquerade {
		for _, p := range c.ClusterCIDRs {
			postrouting(within(p, destination), done)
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
