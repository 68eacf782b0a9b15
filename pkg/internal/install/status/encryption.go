package status

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/reconcile"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
)

const encryptionCheck = "wireguard"

// Encryption is the state of the node's WireGuard device.
type Encryption struct {
	Mode      string          `json:"mode"` // the value of the key "encryption"
	PublicKey model.PublicKey `json:"publicKey,omitzero"`
	Peers     []EncryptedPeer `json:"peers"`
}

// An EncryptedPeer is another node.
type EncryptedPeer struct {
	Node          string          `json:"node,omitempty"` // absent for one that the config lists
	Address       netip.Addr      `json:"address"`
	PublicKey     model.PublicKey `json:"publicKey,omitzero"`
	LastHandshake time.Time       `json:"lastHandshake,omitzero"`
}

const (
	// sessionLife is how long WireGuard uses a handshake. It makes a new one after two minutes.
	sessionLife = 3 * time.Minute
	// listedPeers get a check each, and those that are not well come first.
	listedPeers = 20
)

func (s *Status) checkEncryption(found reconcile.EncryptionStatus, port int) {
	if found.Mode == model.Unencrypted || found.PublicKey.IsZero() { // the check of the bridge says why there is no device
		return
	}
	s.Encryption = &Encryption{Mode: found.Mode.String(), PublicKey: found.PublicKey, Peers: []EncryptedPeer{}}
	s.addf(encryptionCheck, OK, "%s; this node's public key is %s", map[model.Encryption]string{
		model.AllowEncrypted:    `"allow": the node takes encrypted traffic, but still sends in the clear`,
		model.PreferEncrypted:   `"prefer": the node encrypts for each peer that has a key, but still takes traffic in the clear`,
		model.RequireEncryption: "pods' traffic to and from other nodes is encrypted",
	}[found.Mode], found.PublicKey)

	var unwell, well []Check
	for _, p := range found.Peers {
		peer, name := EncryptedPeer{Address: p.Address, PublicKey: p.PublicKey, LastHandshake: p.LastHandshake.UTC()}, p.Address.String()
		if !strings.Contains(p.Name, "/") {
			peer.Node, name = p.Name, fmt.Sprintf("%s (%s)", p.Name, p.Address)
		}
		s.Encryption.Peers = append(s.Encryption.Peers, peer)
		if state, detail := describePeer(p, found.Mode, port); state == OK {
			well = append(well, Check{encryptionCheck, state, name + " " + detail})
		} else {
			unwell = append(unwell, Check{encryptionCheck, state, name + " " + detail})
		}
	}
	all := slices.Concat(unwell, well)
	if s.Checks = append(s.Checks, all[:min(len(all), listedPeers)]...); len(all) > listedPeers {
		s.addf(encryptionCheck, all[listedPeers].State, "--json has the other %s", console.Count(len(all)-listedPeers, "peer"))
	}
}

func describePeer(p reconcile.PeerStatus, mode model.Encryption, port int) (State, string) {
	advice := fmt.Sprintf("see that it runs, that it has this node's key, and that UDP port %d is open between the two", port)
	switch age := time.Since(p.LastHandshake).Round(time.Second); {
	case p.PublicKey.IsZero() && mode == model.RequireEncryption:
		return Warning, `has no public key, so this node's pods cannot reach it: see its status, or give its entry in "peers" a "publicKey"`
	case p.PublicKey.IsZero():
		return Warning, `has no public key yet: see its status, or give its entry in "peers" a "publicKey"`
	case p.SharesKey:
		return Warning, "has the same key as another node, as the copy of a disk would: give it a new one"
	case p.LastHandshake.IsZero():
		return Warning, "has had no handshake: " + advice
	case age > sessionLife:
		return Warning, fmt.Sprintf("had its last handshake %v ago: %s", age, advice)
	default:
		return OK, fmt.Sprintf("had its last handshake %v ago", max(age, 0))
	}
}
