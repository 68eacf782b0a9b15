package firewall

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"go4.org/netipx"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// The sets of what no pod's packet may go to in the clear.
const (
	encrypted     = "encrypted"      // peers' own addresses
	encryptedPods = "encrypted_pods" // their subnets
)

// OfEncryptedPeers returns the elements for some. Subnets that touch are not joined, so that each peer can go alone.
func OfEncryptedPeers(peers []model.Peer) (elements []Element) {
	var subnets []netip.Prefix
	for _, p := range peers {
		for _, a := range p.Addresses() {
			elements = append(elements, Element{Set: setName(encrypted, a.Is6()), Addr: a})
		}
		subnets = append(subnets, p.Subnets...)
	}
	slices.SortFunc(subnets, netip.Prefix.Compare)
	var last netip.Prefix
	for _, subnet := range subnets {
		if !last.Overlaps(subnet) { // which the kernel refuses
			elements, last = append(elements, elementsOf(encryptedPods, netipx.RangeOfPrefix(subnet))...), subnet
		}
	}
	return elements
}

// addEncryption is the node's part. The bridge marks what pods send, and may take only marked
// tunnel packets. So if these chains are lost, nothing is sent or taken in the clear.
func (b *builder) addEncryption(n model.Network) {
	device := model.WireGuardName(n.Bridge)
	connectionMark := &expr.Ct{Register: 1, Key: expr.CtKeyMARK}
	cameEncrypted := terms{connectionMark, bitwise(word(model.EncryptedMark), word(0)), compare(expr.CmpOpNeq, word(0))}
	noteEncrypted := terms{
		connectionMark, bitwise(word(^uint32(model.EncryptedMark)), word(model.EncryptedMark)), &expr.Ct{Register: 1, Key: expr.CtKeyMARK, SourceRegister: true},
	}

	b.startBase("decrypted", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, *nftables.ChainPriorityMangle)
	b.rule("the tunnel", from(device), udpTo(n.VXLANPort), setMark(model.EncryptedMark), done)
	if n.Encryption == model.RequireEncryption {
		b.rule("no tunnel in the clear", udpTo(n.VXLANPort), toNodeAddress, drop)
	}
	// A connection to a node's own address is answered by the way that it came.
	b.rule("note the way", from(device), noteEncrypted)
	b.rule("back the same way", cameEncrypted, setMark(model.EncryptedMark), done)
	b.rule("replies to what came in the clear", from(n.Bridge), isReply, terms{
		loadMark, bitwise(word(^uint32(model.EncryptedMark)), word(0)), &expr.Meta{Key: expr.MetaKeyMARK, Register: 1, SourceRegister: true},
	})
	b.rule("note the way by the tunnel", from(n.Bridge), marked(model.EncryptedMark), noteEncrypted)
	b.startBase("own-replies", nftables.ChainTypeRoute, nftables.ChainHookOutput, *nftables.ChainPriorityMangle)
	b.rule("back the same way", cameEncrypted, setMark(model.EncryptedMark))

	// These hold while the routing rule is gone, or the route to a peer's pods, or the agent has yet to hear of the peer.
	b.startBase("unencrypted", nftables.ChainTypeFilter, nftables.ChainHookPostrouting, 0)
	b.rule("into the device", to(device), done)
	b.rule("into the bridge", to(n.Bridge), done)
	for _, f := range families {
		b.rule(f.name+" to peers", marked(model.EncryptedMark), f.within(encrypted, destination), drop)
		b.rule(f.name+" to their pods", f.within(encryptedPods, destination), drop)
		if n.Encryption == model.RequireEncryption {
			b.rule(f.name+" to unknown pods", marked(model.EncryptedMark), f.within(cluster, destination), drop)
		}
	}
}
