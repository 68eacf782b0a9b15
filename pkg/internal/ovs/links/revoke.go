package links

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// A Connection is one in the node's own tracker.
type Connection struct {
	Client, SeenAs netip.Addr // before and after any translation
	Server         netip.Addr // after it
	Protocol       uint8
	Port           uint16
}

// Revoke sets [model.RevokedMark] on the connections that it is told to, and clears it on all others.
// Deleting an entry would not do: the server's next packet would make a new one, to which the client's are replies.
func Revoke(picks func(Connection) bool) error {
	var changes []*nl.NetlinkRequest
	err := eachEntry(func(entry []byte) {
		attributes := attributesOf(entry[nl.SizeofNfgenmsg:])
		was := len(attributes[nl.CTA_MARK]) == 4 && binary.BigEndian.Uint32(attributes[nl.CTA_MARK])&model.RevokedMark != 0
		if attributes[nl.CTA_ZONE] != nil || picks(connectionOf(attributes)) == was {
			return
		}
		change := conntrackRequest(nl.IPCTNL_MSG_CT_NEW, unix.NLM_F_ACK)
		change.AddData(&nl.Nfgenmsg{NfgenFamily: entry[0]})
		change.AddData(nl.NewRtAttr(unix.NLA_F_NESTED|nl.CTA_TUPLE_ORIG, bytes.Clone(attributes[nl.CTA_TUPLE_ORIG])))
		change.AddData(nl.NewRtAttr(nl.CTA_MARK, nl.BEUint32Attr(map[bool]uint32{false: model.RevokedMark}[was])))
		change.AddData(nl.NewRtAttr(markMask, nl.BEUint32Attr(model.RevokedMark)))
		changes = append(changes, change)
	})
	if err = cmp.Or(err, sendAll(changes)); err != nil {
		return fmt.Errorf("ending the connections that policies no longer allow, which needs nf_conntrack_netlink: %w", err)
	}
	return nil
}

const markMask = 21 // CTA_MARK_MASK

func connectionOf(attributes map[uint16][]byte) (c Connection) {
	reply := attributesOf(attributes[nl.CTA_TUPLE_REPLY])
	from, back, transport := attributesOf(attributesOf(attributes[nl.CTA_TUPLE_ORIG])[nl.CTA_TUPLE_IP]), attributesOf(reply[nl.CTA_TUPLE_IP]), attributesOf(reply[nl.CTA_TUPLE_PROTO])
	c.Client = Addr(slices.Concat(from[nl.CTA_IP_V4_SRC], from[nl.CTA_IP_V6_SRC]))
	c.Server, c.SeenAs = Addr(slices.Concat(back[nl.CTA_IP_V4_SRC], back[nl.CTA_IP_V6_SRC])), Addr(slices.Concat(back[nl.CTA_IP_V4_DST], back[nl.CTA_IP_V6_DST]))
	if protocol := transport[nl.CTA_PROTO_NUM]; len(protocol) == 1 {
		c.Protocol = protocol[0]
	}
	if port := transport[nl.CTA_PROTO_SRC_PORT]; len(port) == 2 {
		c.Port = binary.BigEndian.Uint16(port)
	}
	return c
}
