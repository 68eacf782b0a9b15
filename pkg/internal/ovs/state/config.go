package state

import (
	"encoding/json"
	"net/netip"
	"strconv"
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
	// Since is when the call that brought it began.
	Since time.Time `json:"since"`
	// NodeAddress is the one by which the peers know this node, if a list of peers says.
	NodeAddress netip.Addr `json:"nodeAddress,omitzero"`
	// StoredPeers is true if the state folder should hold peers, which the agent has set.
	StoredPeers bool `json:"storedPeers,omitempty"`
	// TunnelSources are the addresses that tunnels leave from, where the list of peers does not say.
	TunnelSources []netip.Addr `json:"tunnelSources,omitempty"`
}

type configRecord struct {
	V   int    `json:"v"`
	Sum string `json:"sum"`
	Config
}

func (c Config) sum() string {
	data, _ := json.Marshal(c) // the entry was parsed as JSON, and nothing else can fail
	return strconv.FormatUint(digest.Of(string(data)), 16)
}

// Encode returns the stored form.
func (c Config) Encode() string {
	c.Since = c.Since.UTC()
	data, _ := json.Marshal(configRecord{recordVersion, c.sum(), c})
	return string(data)
}

// DecodeConfig is the inverse of [Config.Encode]. It reports false for a damaged record.
func DecodeConfig(text string) (Config, bool) {
	var r configRecord
	if json.Unmarshal([]byte(text), &r) != nil || r.V != recordVersion || r.Sum != r.sum() {
		return Config{}, false
	}
	return r.Config, true
}

// ConfigText returns the state folder's copy of the record, or "".
func (s *Store) ConfigText() (string, error) {
	data, err := s.read(configFile)
	return string(data), err
}

// WriteConfig stores the record. The table lock must be held.
func (s *Store) WriteConfig(text string) error { return s.replace(configFile, []byte(text)) }

// LastADD returns when the newest ADD began that had the config in force.
func (s *Store) LastADD() time.Time {
	if data, _ := s.read(lastADDFile); len(data) == 8 { // without it, Config.Since still bounds the age
		return time.Unix(0, int64(order.Uint64(data)))
	}
	return time.Time{}
}

// NoteADD keeps [Store.LastADD] up to date. The table lock must be held.
func (s *Store) NoteADD(began time.Time) {
	last := s.LastADD()
	if last.After(began) && last.Before(time.Now()) { // or the clock has been set back
		return
	}
	if data := order.AppendUint64(nil, uint64(began.UnixNano())); last.IsZero() || s.writeAt(lastADDFile, data, 0) != nil {
		_ = s.write(lastADDFile, data)
	}
}
