package config

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/cni/configkey"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

var peerKeys = configkey.Schema{
	{Name: "address", Kind: configkey.Text}, {Name: "subnets", Kind: configkey.List}, {Name: "publicKey", Kind: configkey.Text}, {Name: "otherAddress", Kind: configkey.Text},
}

// A peerEntry is a peer as it is written.
type peerEntry struct {
	Name         json.RawMessage // people label their peers
	Address      string
	Subnets      []string
	PublicKey    string
	OtherAddress string
}

func peerKey(i int) string { return fmt.Sprintf("peers[%d]", i) }

func (c *Config) getPeers() error {
	entries, err := c.decodePeers()
	if err != nil {
		return err
	}
	claims := make([]claim, 0, len(entries))
	for i, entry := range entries {
		var peer model.Peer
		if err := peer.Address.UnmarshalText([]byte(strings.TrimSpace(entry.Address))); err != nil {
			return cni.BadKey(peerKey(i)+".address", "is wrong: %v", err)
		}
		if peer.Subnets, err = parsePrefixes(entry.Subnets); err != nil {
			return cni.BadKey(peerKey(i)+".subnets", "%v", err)
		}
		if err := peer.PublicKey.UnmarshalText([]byte(entry.PublicKey)); err != nil {
			return cni.BadKey(peerKey(i)+".publicKey", "is wrong: %v", err)
		}
		if err := peer.OtherAddress.UnmarshalText([]byte(strings.TrimSpace(entry.OtherAddress))); err != nil || peer.OtherAddress.IsValid() && !peer.MayAlsoHave(peer.OtherAddress) {
			return cni.BadKey(peerKey(i)+".otherAddress", `is wrong: give the node's IPv6 address if "address" is its IPv4 one, or the other way round`)
		}
		// Every node may be given the same list, with itself in it.
		if slices.ContainsFunc(peer.Subnets, func(p netip.Prefix) bool { return slices.Contains(c.Subnets, p) }) {
			if !c.NodeAddress.IsValid() && model.IsNodeAddress(peer.Address) {
				c.NodeAddress, c.OtherAddress = peer.Address, peer.OtherAddress
			}
			continue
		}
		if err := c.CheckPeer(peer); err != nil {
			return cni.BadKey(peerKey(i), "is wrong: %v", err)
		}
		c.Peers = append(c.Peers, peer)
		for _, subnet := range peer.Subnets {
			claims = append(claims, claim{subnet, i})
		}
	}
	if err := checkCount("peers", len(claims), MaxPeerSubnets, "subnets"); err != nil {
		return err
	}
	if first, second, found := findOverlap(claims); found {
		return cni.BadKey(peerKey(second), "has a subnet that overlaps one of peer %s: give each node its own", entries[first].Address)
	}
	return nil
}

// decodePeers takes a list with no odd key in one pass, since every call pays
// for it. Any other list is read key by key, to correct it or name the mistake.
func (c *Config) decodePeers() ([]peerEntry, error) {
	if !c.Keys.Has("peers") {
		return nil, nil
	}
	var entries []peerEntry
	dec := json.NewDecoder(bytes.NewReader(c.Keys["peers"]))
	dec.DisallowUnknownFields()
	if dec.Decode(&entries) == nil {
		return entries, checkCount("peers", len(entries), MaxPeers, "peers")
	}

	var objects []cni.Object
	if err := cmp.Or(cni.Get(c.Keys, "peers", &objects), checkCount("peers", len(objects), MaxPeers, "peers")); err != nil {
		return nil, err
	}
	entries = make([]peerEntry, len(objects))
	for i, o := range objects {
		prefix := peerKey(i) + "."
		o, err := c.correctNested(peerKeys, prefix, o)
		if err := cmp.Or(
			err,
			cni.Get(only(o, prefix, "address"), prefix+"address", &entries[i].Address),
			cni.Get(only(o, prefix, "subnets"), prefix+"subnets", &entries[i].Subnets),
			cni.Get(only(o, prefix, "publicKey"), prefix+"publicKey", &entries[i].PublicKey),
			cni.Get(only(o, prefix, "otherAddress"), prefix+"otherAddress", &entries[i].OtherAddress),
		); err != nil {
			return nil, err
		}
	}
	return entries, nil
}

// A claim is a subnet, and the index of the peer that lists it.
type claim struct {
	subnet netip.Prefix
	peer   int
}

// findOverlap returns two peers that share an address, the earlier first. Two
// subnets overlap only if one holds the other, and sorting puts each right after
// those that hold it, so one pass finds them.
func findOverlap(claims []claim) (first, second int, found bool) {
	slices.SortFunc(claims, func(a, b claim) int {
		return cmp.Or(a.subnet.Addr().Compare(b.subnet.Addr()), a.subnet.Bits()-b.subnet.Bits())
	})
	var outer claim
	for _, c := range claims {
		if !outer.subnet.Contains(c.subnet.Addr()) {
			outer = c
		} else if outer.peer != c.peer {
			return min(outer.peer, c.peer), max(outer.peer, c.peer), true
		}
	}
	return 0, 0, false
}
