package openflow

import (
	"cmp"
	"net/netip"
	"slices"
)

// An Action is one step of a flow, in its wire form. See ovs-actions(7).
type Action []byte

// block frames a type-length-value structure, padded to eight bytes.
func block(kind uint16, parts ...[]byte) []byte {
	b := pad(slices.Concat(append([][]byte{make([]byte, 4)}, parts...)...))
	order.PutUint16(b, kind)
	order.PutUint16(b[2:], uint16(len(b)))
	return b
}

func pad(b []byte) []byte { return append(b, make([]byte, -len(b)&7)...) }

func u16(n uint16) []byte { return order.AppendUint16(nil, n) }
func u32(n uint32) []byte { return order.AppendUint32(nil, n) }
func u64(n uint64) []byte { return order.AppendUint64(nil, n) }

func niciraAction(subtype uint16, parts ...[]byte) Action {
	return block(0xffff, u32(niciraVendor), u16(subtype), slices.Concat(parts...))
}

// Output sends the packet to a port.
func Output(port uint32) Action { return block(0, u32(port), u16(0)) }

// Set writes a field.
func Set(t Term) Action { return block(25, t) }

// Copy copies one field to another, or as many low bits as the smaller has.
func Copy(from, to Field) Action { return Move(from, 0, to, 0, 8*min(from.size(), to.size())) }

// Move copies some bits. Offsets count from the least significant.
func Move(from Field, fromOffset int, to Field, toOffset, bits int) Action {
	return niciraAction(6, u16(uint16(bits)), u16(uint16(fromOffset)), u16(uint16(toOffset)), u32(uint32(cmp.Or(nxm[from], from))), u32(uint32(cmp.Or(nxm[to], to))))
}

// Load writes some bits of a field.
func Load(value uint64, to Field, offset, bits int) Action {
	return niciraAction(7, u16(uint16(offset<<6|(bits-1))), u32(uint32(cmp.Or(nxm[to], to))), u64(value))
}

// Resubmit runs the flow that the packet matches in a table, if any, and then goes on with the next action.
func Resubmit(table uint8) Action {
	const samePort = 0xfff8
	return niciraAction(14, u16(samePort), []byte{table})
}

// Conjunction makes a flow one alternative of a clause, which count from 0. A packet
// that matches all the clauses at one priority is looked up again with that [ConjunctionID].
func Conjunction(id uint32, clause, clauses int) Action {
	return niciraAction(34, []byte{byte(clause), byte(clauses)}, u32(id))
}

// OutputTo sends the packet to the port in the low 16 bits of a register.
func OutputTo(register Field) Action {
	return niciraAction(15, u16(16-1), u32(uint32(register)), u16(0))
}

// A Conntrack is a pass through the connection tracker: ct() in ovs-actions(7).
type Conntrack struct {
	Zone   uint16
	Commit bool     // record the connection
	Mark   uint32   // to give it, with Commit
	Label  []Action // that write its CTLabel, likewise
	// NAT applies the connection's translation. With SNAT a new connection gets that
	// source address, and another port if its own would not tell the replies apart.
	NAT   bool
	SNAT  netip.Addr
	Table uint8 // in which the packet goes on, with its state; 0 to go on with the next action
}

// Action returns the wire form.
func (c Conntrack) Action() Action {
	const commit, noTable, nat, source, hasIPv4, hasIPv6 = 1, 0xff, 36, 1, 1, 4
	var flags uint16
	var nested Action
	switch {
	case c.SNAT.Is4():
		nested = niciraAction(nat, u16(0), u16(source), u16(hasIPv4), c.SNAT.AsSlice())
	case c.SNAT.Is6():
		nested = niciraAction(nat, u16(0), u16(source), u16(hasIPv6), c.SNAT.AsSlice())
	case c.NAT:
		nested = niciraAction(nat, u16(0), u16(0), u16(0))
	}
	if c.Commit {
		flags = commit
	}
	if c.Mark != 0 {
		nested = append(nested, Set(CTMark.Is(uint64(c.Mark)))...)
	}
	return niciraAction(35, u16(flags), u32(0), u16(c.Zone), []byte{cmp.Or(c.Table, noTable), 0, 0, 0}, u16(0), nested, slices.Concat(c.Label...))
}
