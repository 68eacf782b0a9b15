package pipeline

import of "github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"

// OldZone is where revision 1 tracked connections through a service.
const OldZone = 0x5c00

// OldConnections returns the flows that lead the replies of those back through the node. They cost each
// new connection a lookup, so a node has them only from its migration until that zone is empty.
func OldConnections() []of.Flow {
	const resumed = 60 // where revision 1's lookups go on, which the datapath has cached for a moment
	b := builder{cookie: cookie(sharedKind, OldZone)}
	lookUp := of.Conntrack{Zone: OldZone, Table: unknown}.Action()
	for _, f := range families {
		b.add(known, 51, f.is, isInvalid).do(of.Set(invalid.Is(1)), lookUp)
		b.add(known, 1, f.is).do(lookUp)
	}
	for _, table := range []uint8{resumed, unknown} {
		b.add(table, 200, of.CTState.Bits(of.CTTracked|of.CTReply, 0), of.CTMark.Is(recorded)).do(toNode...)
	}
	b.add(resumed, 0).do(send)
	return b.flows
}
