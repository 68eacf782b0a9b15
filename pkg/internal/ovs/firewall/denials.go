package firewall

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// The kernel counts each kind of packet that the table denies in an element of a set, which the agent lists. As in
// the bridge, none depends on a client's port, and each pod may add only so many. Each of these is a chain, and a set for each family.
const deniedLog, auditedLog = "log-denied", "log-audited"

const (
	budgets    = "log-budgets"
	denialLife = time.Minute // of an element, from its first packet
	maxDenials = 1 << 16     // in one set
)

// denialType is that of a pod's marked MAC, the two addresses, the protocol and the server's port.
func (f family) denialType() nftables.SetDatatype {
	address := map[family]nftables.SetDatatype{ipv4: nftables.TypeIPAddr, ipv6: nftables.TypeIP6Addr}[f]
	return nftables.MustConcatSetType(nftables.TypeEtherAddr, address, address, nftables.TypeInetProto, nftables.TypeInetService)
}

// loadDenial puts such an element in the registers from the first on. Each part starts a word of four bytes.
func (f family) loadDenial(portOffset uint32) terms {
	register := func(offset uint32) uint32 {
		if offset%16 == 0 { // by the name that the kernel lists it under
			return unix.NFT_REG_1 + offset/16
		}
		return unix.NFT_REG32_00 + offset/4
	}
	return sourceMAC(
		&expr.Payload{DestRegister: register(8), Base: expr.PayloadBaseNetworkHeader, Offset: f.offset, Len: f.size},
		&expr.Payload{DestRegister: register(8 + f.size), Base: expr.PayloadBaseNetworkHeader, Offset: f.offset + f.size, Len: f.size},
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: register(8 + 2*f.size)},
		&expr.Payload{DestRegister: register(12 + 2*f.size), Base: expr.PayloadBaseTransportHeader, Offset: portOffset, Len: 2})
}

func (b *builder) addLogs() {
	perPod := &expr.Limit{Type: expr.LimitTypePkts, Rate: model.DenialsPerSender, Unit: expr.LimitTimeMinute, Burst: model.DenialsPerSender}
	withinBudget := sourceMAC(&expr.Dynset{SrcRegKey: 1, SetName: budgets, Operation: unix.NFT_DYNSET_OP_UPDATE, Exprs: terms{perPod}})
	b.Sets = append(b.Sets, Set{Name: budgets, Type: nftables.TypeEtherAddr.Name, Dynamic: true})
	for _, log := range []string{deniedLog, auditedLog} {
		b.start(Chain{Name: log})
		for _, f := range families {
			b.Sets = append(b.Sets, Set{Name: f.set(log), Type: f.denialType().Name, Dynamic: true})
			count := func(name string, is terms, portOffset uint32) {
				b.rule(name+" again", is, f.loadDenial(portOffset), terms{&expr.Lookup{SourceRegister: 1, SetName: f.set(log)}}, done)
				b.rule(name+" anew", is, withinBudget, f.loadDenial(portOffset),
					terms{&expr.Dynset{SrcRegKey: 1, SetName: f.set(log), Operation: unix.NFT_DYNSET_OP_ADD, Exprs: terms{&expr.Counter{}}}}, done)
			}
			// Where others have their port, ICMP has a checksum. It gets its type and code instead.
			icmp := map[family]byte{ipv4: unix.IPPROTO_ICMP, ipv6: unix.IPPROTO_ICMPV6}[f]
			count(f.name+" ICMP", append(f.is(), &expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, compare(expr.CmpOpEq, []byte{icmp})), 0)
			count(f.name, f.is(), 2)
		}
		b.rule("left out", terms{&expr.Counter{}})
	}
}

// ReadDenials returns a bridge's tallies, and the number of packets that none has counted. With no such table there are none.
func ReadDenials(bridge string) (tallies []model.Tally, leftOut uint64, err error) {
	conn, err := nftables.New(nftables.AsLasting())
	if err != nil {
		return nil, 0, err
	}
	defer func() { _ = conn.CloseLasting() }()
	table := tableOf(PolicyName(bridge))
	for _, log := range []string{deniedLog, auditedLog} {
		var t Table
		if err := t.readRules(conn, table, &nftables.Chain{Name: log}); err != nil || len(t.Rules) == 0 {
			return nil, 0, err
		}
		if counter := t.counterIn(log); counter != nil {
			leftOut += counter.Packets
		}
		for _, f := range families {
			elements, err := conn.GetSetElements(&nftables.Set{Table: table, Name: f.set(log)})
			if err != nil {
				return nil, 0, fmt.Errorf("reading the nftables set %s: %w", f.set(log), err)
			}
			for _, e := range elements {
				if e.Counter != nil && len(e.Key) == int(16+2*f.size) {
					tallies = append(tallies, model.Tally{ID: log + string(e.Key), Denial: f.denialOf(e.Key, log == auditedLog), Packets: e.Counter.Packets, Age: denialLife - e.Expires})
				}
			}
		}
	}
	return tallies, leftOut, nil
}

func (f family) denialOf(key []byte, audited bool) model.Denial {
	d := model.Denial{Reason: "egress", Audited: audited, Protocol: key[8+2*f.size]}
	d.From.Key.Pod = binary.BigEndian.Uint32(key[2:])
	d.From.Addr, _ = netip.AddrFromSlice(key[8:][:f.size])
	d.To.Addr, _ = netip.AddrFromSlice(key[8+f.size:][:f.size])
	if d.Protocol == unix.IPPROTO_TCP || d.Protocol == unix.IPPROTO_UDP || d.Protocol == unix.IPPROTO_SCTP {
		d.Port = binary.BigEndian.Uint16(key[12+2*f.size:])
	}
	return d
}

// counterIn returns the one with which a rule of a chain starts, or nil.
func (t Table) counterIn(chain string) *expr.Counter {
	for _, r := range t.Rules {
		if r.Chain == chain && len(r.Exprs) > 0 {
			if counter, ok := r.Exprs[0].(*expr.Counter); ok {
				return counter
			}
		}
	}
	return nil
}

func countIn(bridge, chain string) uint64 {
	var t Table
	_ = t.readRules(new(nftables.Conn), tableOf(PolicyName(bridge)), &nftables.Chain{Name: chain}) // inspection reports a table that cannot be read
	if counter := t.counterIn(chain); counter != nil {
		return counter.Packets
	}
	return 0
}

// CountDenied returns how many packets the table has dropped for a policy, or 0 if there is no such table.
func CountDenied(bridge string) uint64 { return countIn(bridge, deniedChain) }

// countOn has a new table's counters go on from those in the kernel.
func (t Table) countOn(bridge string) {
	for _, chain := range []string{deniedChain, deniedLog, auditedLog} {
		if counter := t.counterIn(chain); counter != nil {
			counter.Packets = countIn(bridge, chain)
		}
	}
}
