package state

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
)

// Each peer has a file of its own, so that a new node costs the same however
// many there are.
type peerRecord struct {
	V    int    `json:"v"`
	Name string `json:"name"`
	model.Peer
}

func peerFile(name string) string {
	return filepath.Join(peersDir, fmt.Sprintf("%016x", digest.Of(name)))
}

// readPeer returns the zero record for a damaged one.
func (s *Store) readPeer(file string) (r peerRecord, err error) {
	data, err := s.read(file)
	if json.Unmarshal(data, &r) != nil || r.V != recordVersion || file != peerFile(r.Name) || new(ovsconfig.Addressing).CheckPeer(r.Peer) != nil {
		return peerRecord{}, err
	}
	return r, nil
}

// Peer returns one stored peer. Its address is invalid if there is none.
func (s *Store) Peer(name string) (model.Peer, error) {
	r, err := s.readPeer(peerFile(name))
	return r.Peer, err
}

// Peers returns the stored peers by name, but for damaged ones.
func (s *Store) Peers() (map[string]model.Peer, error) {
	entries, err := s.list(peersDir)
	if err != nil {
		return nil, err
	}
	peers := make(map[string]model.Peer, len(entries))
	for _, entry := range entries {
		r, err := s.readPeer(filepath.Join(peersDir, entry.Name()))
		if err != nil {
			return nil, err
		}
		if r.Address.IsValid() {
			peers[r.Name] = r.Peer
		}
	}
	return peers, nil
}

// HasPeerList reports whether any peer has been stored since the state folder was made.
func (s *Store) HasPeerList() bool {
	_, err := os.Lstat(filepath.Join(s.dir, peersDir))
	return !isAbsent(err)
}

// CountPeers returns about how many peers are stored, without reading them.
func (s *Store) CountPeers() int {
	entries, _ := s.list(peersDir)
	return len(entries)
}

// WritePeer stores a peer. The table lock must be held.
func (s *Store) WritePeer(name string, p model.Peer) error {
	data, err := json.Marshal(peerRecord{recordVersion, name, p})
	if err != nil {
		return err
	}
	return s.replace(peerFile(name), data)
}

// RemovePeer forgets a peer. The table lock must be held.
func (s *Store) RemovePeer(name string) error { return s.remove(peerFile(name)) }
