package report

import (
	"encoding/binary"
	"math"
	"strings"
)

// names packs many pods' names. Those of one workload differ only after their
// last hyphen, so the stem before that is kept once.
type names struct {
	stems  []string
	stemID map[string]uint16
	chunks [][]byte // never copied to grow; an entry is a stem's ID and the rest of the name
}

type nameRef struct{ chunk, offset, size uint16 }

func (n *names) put(name string) nameRef {
	const longest = 1024
	if n.stems == nil {
		n.stems, n.stemID = []string{""}, map[string]uint16{"": 0}
	}
	name = name[:min(len(name), longest)]
	stem := name[:strings.LastIndexAny(name, "-/")+1]
	id, known := n.stemID[stem]
	if !known && len(n.stems) <= math.MaxUint16 {
		id = uint16(len(n.stems))
		n.stems, n.stemID[stem] = append(n.stems, stem), id
	}
	rest := name[len(n.stems[id]):]

	if len(n.chunks) == 0 || len(n.chunks[len(n.chunks)-1])+2+len(rest) > math.MaxUint16 {
		n.chunks = append(n.chunks, make([]byte, 0, math.MaxUint16))
	}
	last := len(n.chunks) - 1
	ref := nameRef{uint16(last), uint16(len(n.chunks[last])), uint16(2 + len(rest))}
	n.chunks[last] = append(binary.LittleEndian.AppendUint16(n.chunks[last], id), rest...)
	return ref
}

func (n *names) get(ref nameRef) string {
	entry := n.chunks[ref.chunk][ref.offset:][:ref.size]
	return n.stems[binary.LittleEndian.Uint16(entry)] + string(entry[2:])
}
