package pipeline

import (
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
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
)

// SharedCookie is on the flows of [Shared].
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

// IsOurs reports whether a cookie is of this format.
func IsOurs(c uint64) bool { return c>>60 == cookieVersion }
