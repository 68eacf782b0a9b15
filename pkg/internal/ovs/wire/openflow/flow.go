package openflow

import (
	"bytes"
	"slices"
	"time"
)

// A Flow is an entry of a flow table. With neither actions nor Goto, it drops.
type Flow struct {
	Cookie   uint64
	Table    uint8
	Priority uint16
	Match    []Term // a field's prerequisites come before it
	Actions  []Action
	Goto     uint8 // a later table, or 0

	// These are of a listed flow.
	Packets uint64 // that it has matched
	Age     time.Duration

	// foreign holds what a listed flow has and [Add] cannot write: time-outs, and other instructions.
	foreign []byte
}

const gotoTable, applyActions = 1, 4

func (f Flow) instructions() (wire []byte) {
	if len(f.Actions) > 0 {
		wire = block(applyActions, u32(0), slices.Concat(f.Actions...))
	}
	if f.Goto != 0 {
		wire = append(wire, block(gotoTable, []byte{f.Goto})...)
	}
	return wire
}

// Key is equal for two flows if adding one would replace the other. It is the
// same for a flow as it was sent and as the switch lists it.
func (f Flow) Key() string {
	terms := make([][]byte, len(f.Match))
	for i, t := range f.Match {
		terms[i] = t.canonical()
	}
	slices.SortFunc(terms, bytes.Compare)
	return string(slices.Concat([]byte{f.Table}, u16(f.Priority), slices.Concat(terms...)))
}

// Effect is equal for two flows that do the same to a packet, for as long.
func (f Flow) Effect() string { return string(f.instructions()) + string(f.foreign) }

// Value returns what the flow matches in a field, or nil.
func (f Flow) Value(field Field) []byte {
	for _, t := range f.Match {
		if own, value, _ := t.parts(); own == field {
			return value
		}
	}
	return nil
}

func (t Term) parts() (field Field, value, mask []byte) {
	header, payload := order.Uint32(t), t[4:]
	if header&hasMask == 0 {
		return Field(header), payload, nil
	}
	half := len(payload) / 2
	return Field(header - hasMask - uint32(half)), payload[:half], payload[half:]
}

// canonical drops a mask of all ones, and a term whose mask is all zeros, as the switch does.
func (t Term) canonical() Term {
	switch field, value, mask := t.parts(); {
	case bytes.Count(mask, []byte{0xff}) == len(mask):
		return field.term(value, nil)
	case bytes.Count(mask, []byte{0}) == len(mask):
		return nil
	}
	return t
}

// parseFlows reads a reply to [List].
func parseFlows(body []byte) ([]Flow, error) {
	const multipartHeader, fixedPart, matchHeader = 8, 48, 4
	if len(body) < multipartHeader {
		return nil, errMalformed
	}
	entries, ok := split(body[multipartHeader:], fixedPart+matchHeader, func(b []byte) int { return int(order.Uint16(b)) })
	flows := make([]Flow, len(entries))
	for i, entry := range entries {
		f := Flow{Table: entry[2], Priority: order.Uint16(entry[12:]), Cookie: order.Uint64(entry[24:]), Packets: order.Uint64(entry[32:])}
		f.Age = time.Duration(order.Uint32(entry[4:]))*time.Second + time.Duration(order.Uint32(entry[8:]))
		if timeouts := entry[14:18]; order.Uint32(timeouts) != 0 {
			f.foreign = bytes.Clone(timeouts)
		}
		ok = f.parse(entry[fixedPart:]) && ok
		flows[i] = f
	}
	if !ok {
		return nil, errMalformed
	}
	return flows, nil
}

// parse reads a match, and the instructions that follow it.
func (f *Flow) parse(b []byte) bool {
	blockSize := func(b []byte) int { return int(order.Uint16(b[2:])) }
	size := blockSize(b)
	padded := size + -size&7
	if size < 4 || padded > len(b) {
		return false
	}
	terms, termsOK := split(b[4:size], 4, func(b []byte) int { return 4 + int(b[3]) })
	for _, t := range terms {
		f.Match = append(f.Match, t)
	}
	instructions, ok := split(b[padded:], 8, blockSize)
	for _, instruction := range instructions {
		switch order.Uint16(instruction) {
		case gotoTable:
			f.Goto = instruction[4]
		case applyActions:
			actions, actionsOK := split(instruction[8:], 8, blockSize)
			for _, a := range actions {
				f.Actions = append(f.Actions, a)
			}
			ok = ok && actionsOK
		default:
			f.foreign = append(f.foreign, instruction...)
		}
	}
	return ok && termsOK
}

// split cuts b into structures of at least the smallest size, each of which tells its own.
func split(b []byte, smallest int, sizeOf func([]byte) int) (parts [][]byte, ok bool) {
	for len(b) > 0 {
		if len(b) < smallest || sizeOf(b) < smallest || sizeOf(b) > len(b) {
			return nil, false
		}
		size := sizeOf(b)
		parts, b = append(parts, b[:size:size]), b[size:]
	}
	return parts, true
}
