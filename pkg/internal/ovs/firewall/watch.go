package firewall

import (
	"context"
	"errors"
	"os"
	"strings"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Changes receives whenever another program has changed a bridge's tables, or a chain that filters what the
// node forwards. It does so until ctx ends. If the kernel will not tell, it never receives.
func Changes(ctx context.Context, bridge string) <-chan struct{} {
	changed := make(chan struct{}, 1)
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, &netlink.Config{Groups: 1 << (unix.NFNLGRP_NFTABLES - 1)})
	if err != nil {
		return changed
	}
	_ = enlarge(conn) // kube-proxy rewrites thousands of rules at once
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	self, _ := os.ReadFile("/proc/self/comm")
	go func() {
		for concerned := false; ; {
			messages, err := conn.Receive()
			missed := errors.Is(err, unix.ENOBUFS)
			if err != nil && !missed {
				return
			}
			for _, m := range messages {
				switch kind, text := uint8(m.Header.Type), textsOf(m); kind {
				case unix.NFT_MSG_NEWGEN: // ends each transaction
					missed = missed || concerned && text[unix.NFTA_GEN_PROC_NAME] != strings.TrimSpace(string(self))
					concerned = false
				case unix.NFT_MSG_NEWCHAIN:
					concerned = concerned || isOurs(text, bridge) || strings.EqualFold(text[unix.NFTA_CHAIN_NAME], "forward")
				case unix.NFT_MSG_NEWRULE, unix.NFT_MSG_DELRULE:
					concerned = concerned || isOurs(text, bridge) || strings.EqualFold(text[unix.NFTA_RULE_CHAIN], "forward")
				default:
					concerned = concerned || isOurs(text, bridge)
				}
			}
			if missed && len(changed) == 0 {
				changed <- struct{}{}
			}
		}
	}()
	return changed
}

// textsOf returns a message's first attributes as strings, by type.
func textsOf(m netlink.Message) (text [4]string) {
	const header = 4
	attributes, err := netlink.NewAttributeDecoder(m.Data[min(header, len(m.Data)):])
	for err == nil && attributes.Next() {
		if kind := int(attributes.Type()); kind < len(text) {
			text[kind] = attributes.String()
		}
	}
	return text
}

// isOurs goes by the first attribute, which in every message about an object names its table.
func isOurs(text [4]string, bridge string) bool {
	return text[unix.NFTA_TABLE_NAME] == Name(bridge) || text[unix.NFTA_TABLE_NAME] == PolicyName(bridge)
}
