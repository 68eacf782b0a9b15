package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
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

func (s *Store) peerPath(name string) string {
	return filepath.Join(s.dir, peersDir, fmt.Sprintf("%016x", digest.Of(name)))
}

func readPeer(path string) (r peerRecord, ok bool) {
	data, _ := readPlain(path)
	ok = json.Unmarshal(data, &r) == nil && r.V == recordVersion && new(ovsconfig.Addressing).CheckPeer(r.Peer) == nil
	return r, ok
}

// Peer returns one stored peer.
func (s *Store) Peer(name string) (model.Peer, bool) {
	r, ok := readPeer(s.peerPath(name))
	return r.Peer, ok
}

// Peers returns the stored peers by name, but for damaged ones.
func (s *Store) Peers() (map[string]model.Peer, error) {
	entries, err := os.ReadDir(filepath.Join(s.dir, peersDir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, errNotDir) {
		return nil, err
	}
	peers := map[string]model.Peer{}
	for _, entry := range entries {
		path := filepath.Join(s.dir, peersDir, entry.Name())
		if r, ok := readPeer(path); ok && path == s.peerPath(r.Name) {
			peers[r.Name] = r.Peer
		}
	}
	return peers, nil
}

// CountPeers returns about how many peers are stored, without reading them.
func (s *Store) CountPeers() int {
	entries, _ := os.ReadDir(filepath.Join(s.dir, peersDir))
	return len(entries)
}

// WritePeer stores a peer. The table's lock must be held.
func (s *Store) WritePeer(name string, p model.Peer) error {
	data, err := json.Marshal(peerRecord{recordVersion, name, p})
	if err != nil {
		return err
	}
	return replace(s.peerPath(name), data)
}

// RemovePeer forgets a peer. The table's lock must be held.
func (s *Store) RemovePeer(name string) error { return os.RemoveAll(s.peerPath(name)) }
