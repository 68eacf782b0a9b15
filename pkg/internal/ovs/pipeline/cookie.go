package pipeline

import (
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	of "github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
)

// A cookie is four bits of format version, four of kind, and 56 that tell its owner.
const (
	cookieVersion = 1
	ownerBits     = 56

	sharedKind  = 0
	podKind     = 1
	peerKind    = 2
	markerKind  = 3
	learnedKind = 4
	policyKind  = 5
	dropKind    = 6
	denialKind  = 7
)

// SharedCookie is on the flows of [Shared] that drop nothing.
const SharedCookie = cookieVersion<<60 | sharedKind<<ownerBits

func cookie(kind, owner uint64) uint64 {
	return cookieVersion<<60 | kind<<ownerBits | owner&(1<<ownerBits-1)
}

// PodCookie is on all of a pod's flows, and no others.
func PodCookie(id model.ID) uint64 { return cookie(podKind, uint64(id)) }

// PeerCookie is on all of a peer's flows, and no others.
func PeerCookie(name string) uint64 { return cookie(peerKind, digest.Of(name)) }

// PodOf is the inverse of [PodCookie]. It is 0 for any other cookie.
func PodOf(c uint64) model.ID {
	if c != cookie(podKind, c) {
		return 0
	}
	return model.ID(c & (1<<ownerBits - 1))
}

// IsPeers reports whether a cookie is a peer's.
func IsPeers(c uint64) bool { return c == cookie(peerKind, c) }

// IsPolicy reports whether a cookie is that of a flow of [Policy]. Each of those has its own.
func IsPolicy(c uint64) bool {
	return c == cookie(policyKind, c) || slices.Contains(policyDrops, DropOf(c))
}

// DeletePolicy removes whichever of them the bridge has, to make way for those of p. Flows that count drops stay if p has them too.
func DeletePolicy(p model.Policies) []of.Message {
	removals := []of.Message{of.DeleteUnder(0xff<<ownerBits, cookie(policyKind, 0))}
	for _, d := range policyDrops {
		if !p.Isolate() {
			removals = append(removals, of.Delete(d.Cookie()))
		}
	}
	return removals
}
