package openflow

import "slices"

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
	return block(0xffff, u32(0x2320), u16(subtype), slices.Concat(parts...))
}

// Output sends the packet to a port.
func Output(port uint32) Action { return block(0, u32(port), u16(0)) }

// Set writes a field.
func Set(t Term) Action { return block(25, t) }

// Copy copies one field to another, or as many low bits as the smaller has.
func Copy(from, to Field) Action {
	return niciraAction(6, u16(uint16(8*min(from.size(), to.size()))), u32(0), u32(uint32(from)), u32(uint32(to)))
}

// OutputTo sends the packet to the port in the low 16 bits of a register.
func OutputTo(register Field) Action {
	return niciraAction(15, u16(16-1), u32(uint32(register)), u16(0))
}

// Track looks the packet up in a conntrack zone, and goes on in a table.
func Track(zone uint16, table uint8) Action { return conntrack(0, zone, table, nil) }

// Commit records the packet's connection in a conntrack zone, with a mark.
func Commit(zone uint16, mark uint32) Action {
	const commit, noTable = 1, 0xff
	return conntrack(commit, zone, noTable, Set(CTMark.Is(uint64(mark))))
}

func conntrack(flags, zone uint16, table uint8, nested Action) Action {
	return niciraAction(35, u16(flags), u32(0), u16(zone), []byte{table, 0, 0, 0}, u16(0), nested)
}
