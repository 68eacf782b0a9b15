package state

import (
	"encoding/json"
	"net/netip"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
)

// A Config is the record of the config in force. Like a pod's it is kept twice:
// in the state folder, and on the bridge in OVSDB.
type Config struct {
	Network string          `json:"network"`
	Entry   json.RawMessage `json:"entry"`
	// File is the one that the agent or the installer last read it from, if either has.
	File string `json:"file,omitempty"`
	// Number is one more than that of the config before it.
	Number int `json:"number"`
	// Since is the node's uptime when the call that brought it began.
	Since time.Duration `json:"uptime"`
	// NodeAddress is the one by which the peers know this node, if a list of peers says.
	NodeAddress netip.Addr `json:"nodeAddress,omitzero"`
	// StoredPeers is true if the state folder should hold peers, which the agent has set.
	StoredPeers bool `json:"storedPeers,omitempty"`
	// TunnelSources are the addresses that tunnels leave from, where the list of peers does not say.
	TunnelSources []netip.Addr `json:"tunnelSources,omitempty"`
	// OldConnections is true while the node may have connections in pipeline.OldZone.
	OldConnections bool `json:"oldConnections,omitempty"`
}

// Encode returns the stored form.
func (c Config) Encode() string {
	data, _ := json.Marshal(c) // the entry was parsed as JSON, and nothing else can fail
	return seal(configFile, data)
}

// DecodeConfig is the inverse of [Config.Encode]. It reports false for a damaged record.
func DecodeConfig(text string) (c Config, sound bool) {
	version, sum, object := unseal(text)
	sound = version == recordVersion && sum == digest.Of(configFile, object) || version == 1 && sum == digest.Of(object)
	if !sound || json.Unmarshal([]byte(object), &c) != nil {
		return Config{}, false
	}
	return c, true
}

// ConfigText returns the state folder's copy of the record, or "".
func (s *Store) ConfigText() (string, error) {
	data, err := s.read(configFile)
	return string(data), err
}

// WriteConfig stores the record. The table lock must be held.
func (s *Store) WriteConfig(text string) error { return s.replace(configFile, []byte(text)) }

// LastADD returns the node's uptime when the newest ADD began that had the config in force.
func (s *Store) LastADD() time.Duration {
	if data, _ := s.read(lastADDFile); len(data) == 8 { // without it, Config.Since still bounds the age
		return time.Duration(order.Uint64(data))
	}
	return 0
}

// NoteADD keeps [Store.LastADD] up to date. The table lock must be held.
func (s *Store) NoteADD(began time.Duration) {
	last := s.LastADD()
	if last > began && uint64(last) < now() { // or it is from before a reboot
		return
	}
	if data := order.AppendUint64(nil, uint64(began)); last == 0 || s.writeAt(lastADDFile, data, 0) != nil {
		_ = s.write(lastADDFile, data)
	}
}
