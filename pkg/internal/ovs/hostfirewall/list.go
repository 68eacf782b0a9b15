package hostfirewall

import (
	"encoding/binary"
	"errors"
	"strings"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// ourComment returns the comment within a rule's bytes if that is one of ours, for any bridge. Otherwise it returns "".
func ourComment(rule string) string {
	for _, purpose := range []string{fromPods, toPods, replies, services} {
		before, _, found := strings.Cut(rule, ": "+purpose)
		word := before[strings.LastIndexFunc(before, func(r rune) bool { return r <= ' ' })+1:]
		if start := strings.Index(word, "sluice-"); found && start >= 0 {
			return word[start:] + ": " + purpose
		}
	}
	return ""
}

// list returns the handle of each rule of an nftables chain, and its comment if that is one of ours. It does not
// decode the rules, since the library fails on some, and nft and iptables-restore put a comment in different places.
func (c Chain) list() (handles []uint64, comments []string, err error) {
	req := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_GETRULE, unix.NLM_F_DUMP)
	req.AddData(&nl.Nfgenmsg{NfgenFamily: uint8(c.Family)})
	req.AddData(nl.NewRtAttr(unix.NFTA_RULE_TABLE, nl.ZeroTerminated(c.Table)))
	req.AddData(nl.NewRtAttr(unix.NFTA_RULE_CHAIN, nl.ZeroTerminated(c.Name)))
	rules, err := req.Execute(unix.NETLINK_NETFILTER, 0)
	if errors.Is(err, nl.ErrDumpInterrupted) { // by a change to any table, such as kube-proxy's
		err = nil
	}
	for _, rule := range rules {
		attributes, _ := nl.ParseRouteAttr(rule[nl.SizeofNfgenmsg:]) // the kernel's are well formed
		for _, a := range attributes {
			if a.Attr.Type == unix.NFTA_RULE_HANDLE {
				handles, comments = append(handles, binary.BigEndian.Uint64(a.Value)), append(comments, ourComment(string(rule)))
			}
		}
	}
	return handles, comments, err
}

// find fills the opening in from the comments of its chain's rules, and reports whether there is one.
func (o *Opening) find(bridge string, comments []string) bool {
	for _, comment := range comments {
		if purpose, ours := strings.CutPrefix(comment, commentPrefix(bridge)); ours {
			o.Rules = append(o.Rules, purpose)
		}
		o.Early = o.Early || comment == "" && len(o.Rules) > 0
	}
	return len(o.Rules) > 0
}
