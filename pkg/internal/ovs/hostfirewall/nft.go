package hostfirewall

import (
	"bytes"
	"encoding/binary"
	"maps"
	"net"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"github.com/google/nftables/xt"
	"golang.org/x/sys/unix"
)

// This file reads the rules of nftables as far as [Ruleset.Find] needs. Whatever it does not know may or may not match.

func nftTables() []table {
	conn := new(nftables.Conn)
	chains, _ := conn.ListChains()
	tables := map[string]table{}
	for _, c := range chains {
		if strings.HasPrefix(c.Table.Name, "sluice-") || c.Table.Family != nftables.TableFamilyINet && !slices.Contains(ipFamilies, c.Table.Family) {
			continue
		}
		key := string(rune(c.Table.Family)) + c.Table.Name
		if tables[key] == nil {
			tables[key] = table{}
		}
		found := &chain{Chain: Chain{Family: c.Table.Family, Table: c.Table.Name, Name: c.Name}, drops: drops(c), load: func() []rule { return nftRules(conn, c) }}
		if tables[key][c.Name] = found; c.Type == nftables.ChainTypeFilter {
			found.hook = c.Hooknum
		}
	}
	var all []table
	for _, key := range slices.Sorted(maps.Keys(tables)) {
		all = append(all, tables[key])
	}
	return all
}

func nftRules(conn *nftables.Conn, c *nftables.Chain) (rules []rule) {
	listed, err := conn.GetRules(c.Table, c)
	if err != nil {
		return []rule{{action: accept, applies: func(Packet) answer { return maybe }}}
	}
	for _, listed := range listed {
		r := rule{label: commentOf(listed), applies: func(p Packet) answer {
			m, all := machine{conn: conn, table: c.Table, packet: p, registers: map[uint32][]byte{}}, yes
			for _, e := range listed.Exprs {
				all = min(all, m.run(e))
			}
			return all
		}}
		for _, e := range listed.Exprs {
			r.readAction(e)
		}
		rules = append(rules, r)
	}
	return rules
}

// commentOf finds a comment as nft writes it, and as iptables-restore does.
func commentOf(r *nftables.Rule) string {
	for _, e := range r.Exprs {
		if match, ok := e.(*expr.Match); ok {
			if comment, ok := match.Info.(*xt.Comment); ok {
				return string(*comment)
			}
		}
	}
	comment, _ := userdata.GetString(r.UserData, userdata.TypeComment)
	return comment
}

func (r *rule) readAction(e expr.Any) {
	switch e := e.(type) {
	case *expr.Verdict:
		r.target = e.Chain
		r.action = map[expr.VerdictKind]action{expr.VerdictAccept: accept, expr.VerdictDrop: drop, expr.VerdictReturn: leave, expr.VerdictJump: jump, expr.VerdictGoto: goTo}[e.Kind]
	case *expr.Reject:
		r.action = drop
	case *expr.Target:
		r.action = map[string]action{"REJECT": drop, "NFQUEUE": accept}[e.Name]
	case *expr.Queue:
		r.action = accept
	case *expr.Lookup:
		if e.IsDestRegSet && e.DestRegister == unix.NFT_REG_VERDICT {
			r.action = accept // the library does not say which verdict the map has
		}
	}
}

// A machine runs one rule's expressions. A register that is not known is nil.
type machine struct {
	conn      *nftables.Conn
	table     *nftables.Table
	packet    Packet
	registers map[uint32][]byte
	bothPorts bool // the last load was of the source port, which is not known, together with the destination port
}

// take empties a register, since the library leaves out the expressions that it does not know, and one may load it next.
func (m *machine) take(register uint32) []byte {
	defer delete(m.registers, register)
	return m.registers[register]
}

func (m *machine) run(e expr.Any) answer {
	bothPorts := m.bothPorts
	m.bothPorts = false
	switch e := e.(type) {
	case *expr.Meta:
		m.registers[e.Register] = m.meta(e.Key)
	case *expr.Payload:
		m.registers[e.DestRegister] = m.payload(e)
		m.bothPorts = e.Base == expr.PayloadBaseTransportHeader && e.Offset == 0 && e.Len == 4
	case *expr.Ct:
		m.registers[e.Register] = map[expr.CtKey][]byte{expr.CtKeySTATE: word(isNew), expr.CtKeySTATUS: word(0)}[e.Key]
	case *expr.Bitwise:
		value := m.take(e.SourceRegister)
		if len(value) != len(e.Mask) || len(value) != len(e.Xor) {
			value = nil
		}
		for i := range value {
			value[i] = value[i]&e.Mask[i] ^ e.Xor[i]
		}
		m.registers[e.DestRegister] = value
	case *expr.Cmp:
		if bothPorts && e.Op == expr.CmpOpEq && len(e.Data) == 4 && m.packet.Port != 0 && binary.BigEndian.Uint16(e.Data[2:]) != m.packet.Port {
			return no
		}
		value := m.take(e.Register)
		order := bytes.Compare(value[:min(len(value), len(e.Data))], e.Data)
		return known(len(value) >= len(e.Data), map[expr.CmpOp]bool{
			expr.CmpOpEq: order == 0, expr.CmpOpNeq: order != 0, expr.CmpOpLt: order < 0, expr.CmpOpLte: order <= 0, expr.CmpOpGt: order > 0, expr.CmpOpGte: order >= 0,
		}[e.Op])
	case *expr.Range:
		value := m.take(e.Register)
		return known(len(value) == len(e.FromData), bytes.Compare(e.FromData, value) <= 0 && bytes.Compare(value, e.ToData) <= 0).invertedIf(e.Op == expr.CmpOpNeq)
	case *expr.Lookup:
		return m.lookUp(e).invertedIf(e.Invert)
	case *expr.Match:
		return m.match(e)
	case *expr.Counter, *expr.Log, *expr.Verdict, *expr.Reject, *expr.Target, *expr.Queue:
	default:
		return maybe
	}
	return yes
}

func (m *machine) meta(key expr.MetaKey) []byte {
	p := m.packet
	name := map[bool]string{true: p.In, false: p.Out}[key == expr.MetaKeyIIFNAME || key == expr.MetaKeyIIF]
	switch {
	case (key == expr.MetaKeyIIFNAME || key == expr.MetaKeyOIFNAME) && name != Unknown:
		return linkName(name)
	case (key == expr.MetaKeyIIF || key == expr.MetaKeyOIF) && name != Unknown:
		if link, err := net.InterfaceByName(name); err == nil {
			return word(uint32(link.Index))
		}
		return word(0)
	case key == expr.MetaKeyNFPROTO:
		return []byte{map[bool]byte{true: unix.NFPROTO_IPV6, false: unix.NFPROTO_IPV4}[p.From.Is6()]}
	case key == expr.MetaKeyL4PROTO && p.Protocol != 0:
		return []byte{p.Protocol}
	}
	return nil
}

func (m *machine) payload(e *expr.Payload) []byte {
	p, fields := m.packet, map[uint32][]byte{} // by offset
	switch {
	case e.Base == expr.PayloadBaseTransportHeader && p.Port != 0:
		fields[2] = binary.BigEndian.AppendUint16(nil, p.Port)
	case e.Base == expr.PayloadBaseNetworkHeader && p.From.Is6():
		fields = map[uint32][]byte{6: m.meta(expr.MetaKeyL4PROTO), 8: p.From.AsSlice(), 24: p.To.AsSlice()}
	case e.Base == expr.PayloadBaseNetworkHeader:
		fields = map[uint32][]byte{9: m.meta(expr.MetaKeyL4PROTO), 12: p.From.AsSlice(), 16: p.To.AsSlice()}
	}
	if field := fields[e.Offset]; int(e.Len) <= len(field) {
		return field[:e.Len]
	}
	return nil
}

func (m *machine) lookUp(e *expr.Lookup) answer {
	value := m.take(e.SourceRegister)
	set, err := m.conn.GetSetByName(m.table, e.SetName)
	if value == nil || err != nil {
		return maybe
	}
	elements, err := m.conn.GetSetElements(set)
	var below nftables.SetElement // the last that is not above the value
	for _, element := range elements {
		if len(element.Key) != len(value) {
			return maybe // it joins several fields
		}
		if order := bytes.Compare(element.Key, below.Key); bytes.Compare(element.Key, value) <= 0 && (order > 0 || order == 0 && !element.IntervalEnd) {
			below = element
		}
	}
	return known(err == nil, below.Key != nil && !below.IntervalEnd && (set.Interval || bytes.Equal(below.Key, value)))
}

// match is for one of iptables' own.
func (m *machine) match(e *expr.Match) answer {
	switch info := e.Info.(type) {
	case *xt.Comment:
		return yes
	case *xt.ConntrackMtinfo3:
		return known(info.MatchFlags&^uint16(xt.ConntrackStateAlias) == uint16(xt.ConntrackState), info.StateMask&isNew != 0).invertedIf(info.InvertFlags != 0)
	case *xt.Udp:
		port := m.packet.Port
		return min(known(port != 0 && info.InvFlags == 0, info.DstPorts[0] <= port && port <= info.DstPorts[1]), known(info.SrcPorts == [2]uint16{0, 65535}, true))
	}
	return maybe
}
