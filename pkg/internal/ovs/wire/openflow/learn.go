package openflow

import (
	"cmp"
	"slices"
)

// A Learn adds a flow, which is made from the packet: learn() in ovs-actions(7).
type Learn struct {
	Cookie   uint64
	Table    uint8
	Priority uint16
	// The flow goes once it has not been learned again for HardTimeout, or matched for IdleTimeout. Both are in seconds.
	HardTimeout, IdleTimeout uint16
	Limit                    uint32 // on the table's flows with the cookie, if not 0
	Result                   Field  // with a Limit, a register whose lowest bit is set if the flow is within it, and else cleared
	Specs                    []Spec
}

// A Spec is a part of a learned flow's match, or one of its actions.
type Spec []byte

const specImmediate, specLoad = 1 << 13, 1 << 11

func subfield(f Field, offset uint16) []byte {
	return append(u32(uint32(cmp.Or(nxm[f], f))), u16(offset)...)
}

// MatchLowBits matches the low bits of a field with those that another has now.
func MatchLowBits(field, now Field, bits int) Spec {
	return slices.Concat(u16(uint16(bits)), subfield(now, 0), subfield(field, 0))
}

// MatchField matches a whole field with what another has now.
func MatchField(field, now Field) Spec { return MatchLowBits(field, now, 8*field.size()) }

// MatchTerm matches a term that has no mask, and an even number of bytes.
func MatchTerm(t Term) Spec {
	field, value, _ := t.parts()
	return slices.Concat(u16(specImmediate|uint16(8*len(value))), value, subfield(field, 0))
}

// SetBit is an action that sets one bit of a register.
func SetBit(register Field, bit uint16) Spec {
	return slices.Concat(u16(specImmediate|specLoad|1), u16(1), subfield(register, bit))
}

// Action returns the wire form.
func (l Learn) Action() Action {
	const learn, learnWithLimit, writesResult = 16, 45, 4
	var flags uint16
	var result []byte
	if l.Result != 0 {
		flags, result = writesResult, u32(uint32(l.Result))
	}
	fixed := slices.Concat(u16(l.IdleTimeout), u16(l.HardTimeout), u16(l.Priority), u64(l.Cookie), u16(flags), []byte{l.Table, 0}, u32(0))
	if l.Limit == 0 {
		return niciraAction(learn, fixed, slices.Concat(l.Specs...))
	}
	return niciraAction(learnWithLimit, fixed, u32(l.Limit), u32(0), result, slices.Concat(l.Specs...))
}
