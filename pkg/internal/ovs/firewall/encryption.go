package firewall

import (
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// encrypted is the set of the peers' addresses to which no pod's packet may go in the clear.
const encrypted = "encrypted"

// OfEncryptedPeer returns a peer's element of that set.
func OfEncryptedPeer(a netip.Addr) Element { return Element{Set: setName(encrypted, a.Is6()), Addr: a} }

// addEncryption is the node's part. The bridge marks what pods send, and may take only marked
// tunnel packets. So if these chains are lost, nothing is sent or taken in the clear.
func (b *builder) addEncryption(n model.Network) {
	device := model.WireGuardName(n.Bridge)
	connectionMark := &expr.Ct{Register: 1, Key: expr.CtKeyMARK}
	cameEncrypted := terms{connectionMark, bitwise(word(model.EncryptedMark), word(0)), compare(expr.CmpOpNeq, word(0))}

	b.startBase("decrypted", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, *nftables.ChainPriorityMangle)
	b.rule("the tunnel", from(device), udpTo(n.VXLANPort), setMark(model.EncryptedMark), done)
	if n.Encryption == model.RequireEncryption {
		b.rule("no tunnel in the clear", udpTo(n.VXLANPort), toNodeAddress, drop)
	}
	// A connection to a node's own address is answered by the way that it came.
	b.rule("note the way", from(device), terms{
		connectionMark, bitwise(word(^uint32(model.EncryptedMark)), word(model.EncryptedMark)), &expr.Ct{Register: 1, Key: expr.CtKeyMARK, SourceRegister: true},
	})
	b.rule("back the same way", cameEncrypted, setMark(model.EncryptedMark), done)
	b.rule("replies to what came in the clear", from(n.Bridge), isReply, terms{
		loadMark, bitwise(word(^uint32(model.EncryptedMark)), word(0)), &expr.Meta{Key: expr.MetaKeyMARK, Register: 1, SourceRegister: true},
	})
	b.startBase("own-replies", nftables.ChainTypeRoute, nftables.ChainHookOutput, *nftables.ChainPriorityMangle)
	b.rule("back the same way", cameEncrypted, setMark(model.EncryptedMark))

	// This holds while the routing rule is gone.
	b.startBase("unencrypted", nftables.ChainTypeFilter, nftables.ChainHookPostrouting, 0)
	for _, f := range families {
		b.rule(f.name+" past the device", marked(model.EncryptedMark), link(expr.MetaKeyOIFNAME, expr.CmpOpNeq, device+"\x00"), f.within(encrypted, destination), drop)
	}
}
