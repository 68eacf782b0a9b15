package pipeline

// A Drop is a reason for dropping a packet. The flows that do so have it in their cookie, so the switch counts by it.
type Drop uint64

// The reasons.
const (
	DropSource      Drop = iota + 1 // it is not from the sender's own addresses, or not from a peer
	DropUnsupported                 // it is multicast, or might steer another pod's traffic
	DropNoPod                       // no pod has its destination
	DropTenant
	DropOtherPod // another pod has its destination than the one that an egress rule meant
	DropIngress
	DropEgress
	DropUndescribed // a policy might select the pod, which the agent has not described
)

// Drops lists them.
var Drops = []Drop{DropSource, DropUnsupported, DropNoPod, DropTenant, DropOtherPod, DropIngress, DropEgress, DropUndescribed}

// policyDrops are those whose flows come and go with the policies.
var policyDrops = []Drop{DropIngress, DropEgress, DropUndescribed}

// String is the value of a metric's label.
func (d Drop) String() string {
	return [...]string{"", "source", "unsupported", "no_pod", "tenant", "other_pod", "ingress", "egress", "undescribed"}[d]
}

// Cookie is on the flows that drop for this reason, and no others.
func (d Drop) Cookie() uint64 { return cookie(dropKind, uint64(d)) }

// DropCookies returns that of each reason.
func DropCookies() (cookies []uint64) {
	for _, d := range Drops {
		cookies = append(cookies, d.Cookie())
	}
	return cookies
}

// DropOf is the inverse of [Drop.Cookie]. It is 0 for any other cookie.
func DropOf(c uint64) Drop {
	if d := Drop(c & (1<<ownerBits - 1)); d <= DropUndescribed && d.Cookie() == c {
		return d
	}
	return 0
}

func (b *builder) drop(d Drop) { b.flows[len(b.flows)-1].Cookie = d.Cookie() }
