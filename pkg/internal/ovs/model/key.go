package model

import (
	"crypto/sha512"
	"encoding/binary"
	"net"
)

// A Key tells a Kubernetes pod from every other, whichever address it has. Its
// ADD and every node's agent work it out alike, and its packets carry it. So what
// a policy grants to a pod never passes to the next owner of its address.
//
// Users choose the names that go into it, so the hash is a cryptographic one.
type Key struct {
	Namespace uint32 `json:"ns"`
	Pod       uint32 `json:"pod"`
}

// Two values of [Key.Pod] are no pod's own.
const (
	// Anonymous is for a pod whose record has no UID, as when its runtime gave none. Only its address tells it.
	Anonymous = 0
	// NoPod is for what a node sends or passes on from outside.
	NoPod = 1<<32 - 1
)

// KeyOf returns a pod's key. Its Namespace is never 0.
func KeyOf(namespace, name, uid string) Key {
	k := Key{Namespace: within(hash(namespace), 1, NoPod)}
	if uid != "" {
		k.Pod = within(hash(namespace+"/"+name+"/"+uid), Anonymous+1, NoPod-1)
	}
	return k
}

// Number returns both parts in one.
func (k Key) Number() uint64 { return uint64(k.Namespace)<<32 | uint64(k.Pod) }

// TenantOfNamespace returns the tenant of a namespace that is one of its own. There
// are too few IDs to rule out that two get the same, so the bridge compares [Key.Namespace] too.
func TenantOfNamespace(namespace string) int {
	return int(within(hash("tenant/"+namespace), MaxTenant+1, NoTenant-1))
}

// IsNamespaceTenant reports whether an ID is one of [TenantOfNamespace].
func IsNamespaceTenant(id int) bool { return id > MaxTenant && id < NoTenant }

func hash(text string) uint64 {
	sum := sha512.Sum512([]byte(text))
	return binary.BigEndian.Uint64(sum[:])
}

func within(hash, first, last uint64) uint32 { return uint32(first + hash%(last-first+1)) }

// MarkedMAC is the source MAC under which the bridge gives the node a pod's packets
// while there are policies, so that the node's firewall knows whose they are.
func MarkedMAC(pod uint32) net.HardwareAddr {
	return binary.BigEndian.AppendUint32([]byte{0x16, 0x5c}, pod)
}

// HeldMAC is the destination MAC under which the bridge gives the node the packets of a pod that is isolated for egress.
// It is a multicast one, so the node neither forwards them nor takes them in, until the table that judges them lets it.
var HeldMAC = net.HardwareAddr{0x07, 0x5c, 0, 0, 0, 1}
