package links

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

// ForgetConnections deletes the kernel's conntrack entries, in every zone, that
// have one of these addresses at either end.
//
// It goes over the whole table. The library's call for that would keep and parse
// every entry, which on a busy node is hundreds of megabytes for each ADD.
func ForgetConnections(addrs []netip.Addr) error {
	var attributes [][]byte // any of which an entry's tuples may hold
	for _, a := range addrs {
		kinds := []int{nl.CTA_IP_V4_SRC, nl.CTA_IP_V4_DST}
		if a.Is6() {
			kinds = []int{nl.CTA_IP_V6_SRC, nl.CTA_IP_V6_DST}
		}
		for _, kind := range kinds {
			attributes = append(attributes, nl.NewRtAttr(kind, a.AsSlice()).Serialize())
		}
	}
	err := forget(func(entry []byte) bool {
		tuples := tuplesOf(entry)
		return slices.ContainsFunc(attributes, func(attribute []byte) bool { return bytes.Contains(tuples, attribute) })
	})
	if err != nil {
		return fmt.Errorf("deleting the conntrack entries of the last pod at %v, which needs nf_conntrack_netlink: %w", addrs, err)
	}
	return nil
}

// ForgetUnanswered deletes the node's own entries from or to some subnets that were neither masqueraded nor answered.
// The kernel translates a connection by its first packet, so a stream that began while the rules were gone would stay dead.
func ForgetUnanswered(subnets *netipx.IPSet) error {
	const seenReply, sourceNAT = 1 << 1, 1 << 4
	err := forget(func(entry []byte) bool {
		attributes := attributesOf(entry[nl.SizeofNfgenmsg:])
		if status := attributes[nl.CTA_STATUS]; len(status) != 4 || binary.BigEndian.Uint32(status)&(seenReply|sourceNAT) != 0 || attributes[nl.CTA_ZONE] != nil {
			return false
		}
		for _, value := range attributesOf(attributesOf(attributes[nl.CTA_TUPLE_REPLY])[nl.CTA_TUPLE_IP]) {
			if a, ok := netip.AddrFromSlice(value); ok && subnets.Contains(a) {
				return true
			}
		}
		return false
	})
	if err != nil {
		return fmt.Errorf("deleting the conntrack entries that were not masqueraded, which needs nf_conntrack_netlink: %w", err)
	}
	return nil
}

func attributesOf(data []byte) map[uint16][]byte {
	parsed, _ := nl.ParseRouteAttr(data) // the kernel's are well formed
	values := map[uint16][]byte{}
	for _, a := range parsed {
		values[a.Attr.Type&nl.NLA_TYPE_MASK] = a.Value
	}
	return values
}

func forget(picks func(entry []byte) bool) error {
	var deletions []*nl.NetlinkRequest
	err := eachEntry(func(entry []byte) {
		if picks(entry) {
			deletion := conntrackRequest(nl.IPCTNL_MSG_CT_DELETE, unix.NLM_F_ACK)
			deletion.AddRawData(bytes.Clone(entry))
			deletions = append(deletions, deletion)
		}
	})
	return cmp.Or(sendAll(deletions), err)
}

func eachEntry(visit func(entry []byte)) error {
	dump := conntrackRequest(nl.IPCTNL_MSG_CT_GET, unix.NLM_F_DUMP)
	dump.AddData(&nl.Nfgenmsg{NfgenFamily: unix.AF_UNSPEC})
	return dump.ExecuteIter(unix.NETLINK_NETFILTER, 0, func(entry []byte) bool {
		visit(entry)
		return true
	})
}

// sendAll passes over entries that have gone meanwhile. It uses one socket, since closing one is slow.
func sendAll(requests []*nl.NetlinkRequest) error {
	if len(requests) == 0 {
		return nil
	}
	socket, err := nl.Subscribe(unix.NETLINK_NETFILTER)
	if err != nil {
		return err
	}
	defer socket.Close()
	shared := map[int]*nl.SocketHandle{unix.NETLINK_NETFILTER: {Socket: socket}}
	for _, request := range requests {
		request.Sockets = shared
		if _, failure := request.Execute(unix.NETLINK_NETFILTER, 0); !errors.Is(failure, unix.ENOENT) {
			err = cmp.Or(err, failure)
		}
	}
	return err
}

func conntrackRequest(operation, flags int) *nl.NetlinkRequest {
	return nl.NewNetlinkRequest(netlink.ConntrackTable<<8|operation, flags)
}

// tuplesOf returns an entry's first two attributes, which are its original and reply tuples.
func tuplesOf(entry []byte) []byte {
	end := nl.SizeofNfgenmsg
	for range 2 {
		if end+unix.SizeofNlAttr <= len(entry) {
			end += int(nl.NativeEndian().Uint16(entry[end:]))
		}
	}
	return entry[:min(end, len(entry))]
}
