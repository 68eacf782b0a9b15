package firewall

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// PolicyName returns the name of a bridge's second table. No bridge has a dot in its own.
func PolicyName(bridge string) string { return Name(bridge) + ".policy" }

// The sets of that table.
const (
	local   = "local"   // this node's pod subnets
	hairpin = "hairpin" // model.HairpinIPv4 and model.HairpinIPv6
	open    = "open"    // the marked MACs of pods that are not isolated for egress
)

// OfPolicies returns the table that does for the bridge what only the node can:
// it knows the connections that pass through it, and where a service's packets go.
// The table is empty if no pod is isolated.
func OfPolicies(n model.Network, p model.Policies) Table {
	if !p.Isolate() {
		return Table{}
	}
	var b builder
	b.addRanges(local, n.Subnets())
	b.addRanges(hairpin, []netip.Prefix{model.Host(model.HairpinIPv4), model.Host(model.HairpinIPv6)})
	toPods, fromElsewhere := to(n.Bridge), link(expr.MetaKeyIIFNAME, expr.CmpOpNeq, n.Bridge+"\x00")

	// This undoes what the bridge has done to make the node drop these, should this table be lost.
	b.startBase("held", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, -460)
	b.rule("IPv4 to be judged", from(n.Bridge), toHeldMAC, ipv4.is(), takeIn)
	b.rule("IPv6 to be judged", from(n.Bridge), toHeldMAC, ipv6.is(), ipv6.swap(), takeIn)

	// The bridge and the next chain go by the source address.
	b.startBase("forged", nftables.ChainTypeFilter, nftables.ChainHookForward, 0)
	b.rule("the node's address from elsewhere", toPods, fromNodeAddress, drop)
	b.rule("neighbour solicitations, which the bridge does not mark", from(n.Bridge), isSolicitation, drop)
	for _, f := range families {
		b.rule(f.name+" local pods' addresses from elsewhere", toPods, fromElsewhere, f.within(local, source), drop)
		b.rule(f.name+" the hairpin address", toPods, f.within(hairpin, source), drop)
	}

	b.startBase("leaving", nftables.ChainTypeFilter, nftables.ChainHookPostrouting, 0)
	b.rule("replies that are no longer allowed", isReply, isRevoked, drop)
	for _, f := range families {
		b.rule(f.name+" the node itself", toPods, fromNodeAddress, f.vouch(), accept)
		b.rule(f.name+" replies to pods", toPods, isReply, f.vouch(), accept)
		b.rule(f.name+" errors to pods", toPods, isRelated, f.vouch(), accept)
	}

	// After these hooks the kernel reads a packet's source MAC only if it leaves by Ethernet, and not by WireGuard or a VPN.
	b.startBase("forwarded", nftables.ChainTypeFilter, nftables.ChainHookForward, 110)
	b.rule("the bridge judges these", toPods, accept)
	b.addJumps()
	b.startBase("balanced", nftables.ChainTypeFilter, nftables.ChainHookOutput, 110) // by IPVS
	b.rule("the bridge judges these", toPods, accept)
	b.addJumps()

	b.startBase("arriving", nftables.ChainTypeFilter, nftables.ChainHookInput, 110) // after IPVS has taken what is for services
	b.addJumps()

	// A masqueraded packet reaches the bridge as no pod's.
	b.startBase("masqueraded", nftables.ChainTypeFilter, nftables.ChainHookPostrouting, 110)
	b.rule("from pods", from(n.Bridge), toPods, fromMarkedMAC, fromNodeAddress, jump(egressChain))

	b.addKeepSource(n, p)
	b.addEgress(n, p)
	return b.Table
}

// addKeepSource is for more connections than the bridge's own table keeps the source of. With tenants, masquerading
// is how a load balancer's address is public, so there it is only for a pod that one leads to itself.
func (b *builder) addKeepSource(n model.Network, p model.Policies) {
	b.startKeepSource(n)
	if n.Flat {
		for _, f := range families {
			b.rule(f.name+" between pods", to(n.Bridge), f.within(local, source), f.keepSource())
		}
		return
	}
	for _, e := range p.Endpoints {
		for _, a := range e.Addrs {
			if f, is := map[bool]family{true: ipv4, false: ipv6}[a.Is4()], compare(expr.CmpOpEq, a.AsSlice()); e.Judged() != 0 {
				b.rule(a.String()+" to itself", f.is(), terms{f.load(source), is, f.load(destination), is}, f.keepSource())
			}
		}
	}
}

func (b *builder) addJumps() {
	isolated := sourceMAC(&expr.Lookup{SourceRegister: 1, SetName: open, Invert: true})
	for _, f := range families {
		b.rule(f.name+" from pods", fromMarkedMAC, f.within(local, source), jump(egressChain))
		b.rule(f.name+" from pods, unjudged", fromMarkedMAC, f.within(local, source), isolated, drop) // only if that chain has lost rules
	}
}

const related, replyDirection = 1 << 2, 1 // of a connection's state and direction

var (
	accept         = terms{&expr.Verdict{Kind: expr.VerdictAccept}}
	isReply        = terms{&expr.Ct{Register: 1, Key: expr.CtKeyDIRECTION}, compare(expr.CmpOpEq, []byte{replyDirection})}
	isRevoked      = terms{&expr.Ct{Register: 1, Key: expr.CtKeyMARK}, bitwise(word(model.RevokedMark), word(0)), compare(expr.CmpOpNeq, word(0))}
	isRelated      = terms{&expr.Ct{Register: 1, Key: expr.CtKeySTATE}, bitwise(word(related), word(0)), compare(expr.CmpOpNeq, word(0))}
	fromMarkedMAC  = terms{loadSourceMAC(2), compare(expr.CmpOpEq, model.MarkedMAC(0)[:2])}
	isSolicitation = terms{
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, compare(expr.CmpOpEq, []byte{unix.IPPROTO_ICMPV6}),
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Len: 1}, compare(expr.CmpOpEq, []byte{135}),
	}
	toHeldMAC = terms{&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseLLHeader, Len: 6}, compare(expr.CmpOpEq, model.HeldMAC)}
	takeIn    = terms{&expr.Immediate{Register: 1, Data: []byte{unix.PACKET_HOST}}, &expr.Meta{Key: expr.MetaKeyPKTTYPE, Register: 1, SourceRegister: true}}
)

// swap swaps a packet's addresses, which changes no checksum.
func (f family) swap() (t terms) {
	for _, end := range []uint32{source, destination} {
		t = append(t, &expr.Payload{DestRegister: 1 + end, Base: expr.PayloadBaseNetworkHeader, Offset: f.offset + end*f.size, Len: f.size})
	}
	for _, end := range []uint32{source, destination} {
		t = append(t, &expr.Payload{OperationType: expr.PayloadWrite, SourceRegister: 2 - end, Base: expr.PayloadBaseNetworkHeader, Offset: f.offset + end*f.size, Len: f.size})
	}
	return t
}

func jump(chain string) terms { return terms{&expr.Verdict{Kind: expr.VerdictJump, Chain: chain}} }

func goTo(chain string) terms { return terms{&expr.Verdict{Kind: expr.VerdictGoto, Chain: chain}} }

// sourceMAC loads it. Without the test of the link's type, nft would list the rule in a form that it cannot load.
func sourceMAC(then ...expr.Any) terms {
	isEthernet := terms{&expr.Meta{Key: expr.MetaKeyIIFTYPE, Register: 1}, compare(expr.CmpOpEq, binaryutil.NativeEndian.PutUint16(unix.ARPHRD_ETHER))}
	return slices.Concat(isEthernet, terms{loadSourceMAC(6)}, then)
}

func loadSourceMAC(bytes uint32) expr.Any {
	return &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseLLHeader, Offset: 6, Len: bytes}
}

// vouch tells the bridge that a packet needs no rule, by a TTL that no forwarded packet has.
func (f family) vouch() terms {
	write := &expr.Payload{OperationType: expr.PayloadWrite, SourceRegister: 1, Base: expr.PayloadBaseNetworkHeader}
	if f == ipv6 {
		write.Offset, write.Len = 7, 1
		return append(f.is(), &expr.Immediate{Register: 1, Data: []byte{model.VouchedTTL}}, write)
	}
	// The checksum is updated in words of two bytes, so the protocol is written back with it.
	write.Offset, write.Len, write.CsumType, write.CsumOffset = 8, 2, unix.NFT_PAYLOAD_CSUM_INET, 10
	return append(f.is(), &expr.Payload{DestRegister: 1, Base: write.Base, Offset: write.Offset, Len: write.Len},
		bitwise([]byte{0, 0xff}, []byte{model.VouchedTTL, 0}), write)
}
