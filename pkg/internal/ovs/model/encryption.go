package model

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
)

// Encryption says what a node does with WireGuard. A running cluster goes through the values in order, so that
// no node sends what another would refuse.
type Encryption int

// The values.
const (
	Unencrypted       Encryption = iota
	AllowEncrypted               // it takes both kinds of packet, and sends in the clear
	PreferEncrypted              // it takes both, and encrypts for each peer that has a key
	RequireEncryption            // it neither sends nor takes any in the clear
)

// EncryptionNames are the values as a config has them.
var EncryptionNames = []string{"off", "allow", "prefer", "wireguard"}

func (e Encryption) String() string { return EncryptionNames[e] }

// EncryptedMark is the bit of a packet's mark that leads it through WireGuard if it is for a peer. On a
// tunnel packet that arrives, and in a connection's mark, it says that it came that way.
const EncryptedMark = 1 << EncryptedMarkShift

// EncryptedMarkShift is the number of that bit.
const EncryptedMarkShift = 21

// WireGuardPrefix starts the name of every WireGuard device of ours.
const WireGuardPrefix = "slcw"

// WireGuardName returns the name of a bridge's device.
func WireGuardName(bridge string) string {
	return fmt.Sprintf("%s%08x", WireGuardPrefix, uint32(digest.Of(bridge)))
}

// A PublicKey is a node's, for WireGuard. The zero one stands for none.
type PublicKey [32]byte

// IsZero reports whether there is none.
func (k PublicKey) IsZero() bool { return k == PublicKey{} }

func (k PublicKey) String() string { return base64.StdEncoding.EncodeToString(k[:]) }

// MarshalText gives the form that wg(8) shows.
func (k PublicKey) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText takes that form, and an empty text for none.
func (k *PublicKey) UnmarshalText(text []byte) error {
	raw, err := base64.StdEncoding.DecodeString(strings.TrimSpace(string(text)))
	if *k = (PublicKey{}); err != nil || (len(raw) != 0 && len(raw) != len(k)) {
		return errors.New("it is no WireGuard key, which has 44 characters: copy it from sluicectl status on that node")
	}
	copy(k[:], raw)
	return nil
}
