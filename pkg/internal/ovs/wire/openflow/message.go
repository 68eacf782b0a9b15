package openflow

import (
	"errors"
	"net/netip"
	"slices"
)

const (
	wireVersion  = 5 // OpenFlow 1.4, the first with bundles
	headerSize   = 8
	anyNumber    = 0xffffffff
	allTables    = 0xff
	niciraVendor = 0x2320
)

const (
	typeHello            = 0
	typeError            = 1
	typeEchoRequest      = 2
	typeEchoReply        = 3
	typeExperimenter     = 4
	typeFlowMod          = 14
	typeMultipartRequest = 18
	typeMultipartReply   = 19
	typeBarrierRequest   = 20
	typeBarrierReply     = 21
	typeBundleControl    = 33
	typeBundleAdd        = 34
)

// A Message is a request in its wire form. All have transaction ID 0: the
// switch answers in order, and one exchange is under way at a time.
type Message []byte

func message(kind byte, parts ...[]byte) Message {
	m := slices.Concat(append([][]byte{{wireVersion, kind, 0, 0, 0, 0, 0, 0}}, parts...)...)
	order.PutUint16(m[2:], uint16(len(m)))
	return m
}

// Add adds the flow, in place of any with the same table, priority and match.
func Add(f Flow) Message {
	return flowMod(0, f, 0, f.instructions())
}

// Delete removes the flows that have a cookie, and any terms given.
func Delete(cookie uint64, terms ...Term) Message {
	return flowMod(3, Flow{Cookie: cookie, Table: allTables, Match: terms}, 1<<64-1, nil)
}

// DeleteUnder removes the flows whose cookies are like this one in the bits of the mask.
func DeleteUnder(mask, cookie uint64) Message {
	return flowMod(3, Flow{Cookie: cookie, Table: allTables}, mask, nil)
}

func flowMod(command byte, f Flow, cookieMask uint64, instructions []byte) Message {
	return message(typeFlowMod, u64(f.Cookie), u64(cookieMask), []byte{f.Table, command}, u32(0), u16(f.Priority),
		u32(anyNumber), u32(anyNumber), u32(anyNumber), u32(0), match(f.Match), instructions)
}

func match(terms []Term) []byte {
	fields := slices.Concat(terms...)
	return pad(slices.Concat(u16(1), u16(uint16(4+len(fields))), fields))
}

// Bundle returns the messages of [Conn.Apply]. The last is the commit.
func Bundle(changes ...Message) []Message {
	const id, open, commit, atomicAndOrdered = 1, 0, 4, 3
	bundle := []Message{message(typeBundleControl, u32(id), u16(open), u16(atomicAndOrdered))}
	for _, change := range changes {
		bundle = append(bundle, message(typeBundleAdd, u32(id), u16(0), u16(atomicAndOrdered), change))
	}
	return append(bundle, message(typeBundleControl, u32(id), u16(commit), u16(atomicAndOrdered)))
}

// List asks for the flows that have a cookie, and any given terms in their match.
func List(cookie uint64, terms ...Term) Message { return list(allTables, cookie, 1<<64-1, terms) }

// ListAll asks for every flow.
func ListAll() Message { return list(allTables, 0, 0, nil) }

// ListTable asks for those of one table.
func ListTable(table uint8) Message { return list(table, 0, 0, nil) }

func list(table uint8, cookie, mask uint64, terms []Term) Message {
	const flowStats = 1
	return message(typeMultipartRequest, u16(flowStats), u16(0), u32(0), []byte{table, 0, 0, 0},
		u32(anyNumber), u32(anyNumber), u32(0), u64(cookie), u64(mask), match(terms))
}

// FlushConntrack deletes one IP protocol's tracked connections, in every zone, that began at or
// for the address, or whose source was translated to it.
func FlushConntrack(protocol byte, a netip.Addr) (messages []Message) {
	const ctFlush, original, reply, source, destination = 32, 0, 1, 0, 1
	ip := a.As16()
	for _, where := range [][2]uint16{{original, source}, {original, destination}, {reply, destination}} {
		field := pad(slices.Concat(u16(where[1]), u16(4+16), ip[:]))
		tuple := slices.Concat(u16(where[0]), u16(uint16(8+len(field))), u32(0), field)
		messages = append(messages, message(typeExperimenter, u32(niciraVendor), u32(ctFlush), pad([]byte{protocol}), tuple))
	}
	return messages
}

var errMalformed = errors.New("the switch sent a malformed OpenFlow message")
