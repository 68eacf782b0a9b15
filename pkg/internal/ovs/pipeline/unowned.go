package pipeline

import (
	"encoding/binary"
	"net/netip"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	of "github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
)

// The datapath caches the drop of a packet to an address that no pod has, and goes
// on dropping for a moment after a pod has got it. So the switch learns a flow for
// such an address, which tells the ADD that it has a cached verdict to outwait.

// CacheLife is how long the datapath may keep a verdict after the last packet that it
// was for. It keeps an idle one for 10 s; the rest is room for slow rounds of revalidation.
const CacheLife = 30 * time.Second

// LearnedCookie is on those flows. The switch adds and removes them, so they are in no description.
const LearnedCookie = cookieVersion<<60 | learnedKind<<ownerBits

// learnedBits of an address are kept, which bounds the number of flows.
const learnedBits = 12

func (b *builder) addUnowned(g model.Gateway) {
	f := familyOf(g.Addr)
	// Reading the address also keeps the cached drop from covering its neighbours.
	b.add(destination, 100, f.is, f.dst.In(g.Subnet)).do(of.Copy(f.dst, dstTenant),
		of.Learn{Cookie: LearnedCookie, Table: learned, HardTimeout: uint16(CacheLife.Seconds()), Specs: []of.Spec{of.MatchLowBits(dstTenant, dstTenant, learnedBits)}}.Action()).drop(DropNoPod)
}

// ListLearned finds a flow if packets have lately been sent to the address while it had no owner.
func ListLearned(a netip.Addr) of.Message {
	const mask = 1<<learnedBits - 1
	whole := a.As16()
	low := binary.BigEndian.Uint64(whole[8:])
	return of.List(LearnedCookie, dstTenant.Under(mask, low))
}

// IsLearned reports whether the switch has added a flow by itself.
func IsLearned(f of.Flow) bool {
	return f.Cookie == LearnedCookie && (f.Table == learned || f.Table == requests) || f.Table == Denials && f.Cookie == cookie(denialKind, f.Cookie)
}
