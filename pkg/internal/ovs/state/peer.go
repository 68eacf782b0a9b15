package state

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"

	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
)

// peerVersion is the format of the stored peers.
const peerVersion = 1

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
	if json.Unmarshal(data, &r) != nil || r.V != peerVersion || file != peerFile(r.Name) || new(ovsconfig.Addressing).CheckPeer(r.Peer) != nil {
		return peerRecord{}, err
	}
	return r, nil
}

// Peers returns the stored peers by name. They are not whole if none was ever stored, or one is damaged.
func (s *Store) Peers() (peers map[string]model.Peer, whole bool, err error) {
	entries, err := os.ReadDir(filepath.Join(s.dir, peersDir))
	if err != nil && !isAbsent(err) {
		return nil, false, err
	}
	peers, whole = make(map[string]model.Peer, len(entries)), err == nil
	for _, entry := range entries {
		r, err := s.readPeer(filepath.Join(peersDir, entry.Name()))
		if err != nil {
			return nil, false, err
		}
		if r.Address.IsValid() {
			peers[r.Name] = r.Peer
		} else if !strings.HasSuffix(entry.Name(), partSuffix) {
			whole = false
		}
	}
	return peers, whole, nil
}

// HasPeers reports whether just these are stored.
func (s *Store) HasPeers(peers map[string]model.Peer) bool {
	stored, whole, _ := s.Peers() // writing them says what is wrong
	return whole && maps.EqualFunc(stored, peers, model.Peer.Equal)
}

// ReplacePeers stores these and no others. It writes only those that differ.
func (s *Store) ReplacePeers(peers map[string]model.Peer) error {
	if err := s.open(); err != nil {
		return err
	}
	s.makeDir(peersDir)
	entries, err := s.list(peersDir)
	wanted := map[string]bool{}
	for name, p := range peers {
		wanted[peerFile(name)] = true
		if r, _ := s.readPeer(peerFile(name)); !r.Equal(p) {
			err = cmp.Or(err, s.WritePeer(name, p))
		}
	}
	for _, entry := range entries {
		if file := filepath.Join(peersDir, entry.Name()); !wanted[file] {
			err = cmp.Or(err, s.remove(file))
		}
	}
	return err
}

// WritePeer stores a peer. If it cannot, it leaves an empty file, which needs no space, so that the peers are not taken to be whole.
func (s *Store) WritePeer(name string, p model.Peer) error {
	data, _ := json.Marshal(peerRecord{peerVersion, name, p}) // nothing in it can fail
	err := s.replace(peerFile(name), data)
	if err != nil {
		_ = s.write(peerFile(name), nil)
	}
	return err
}

// RemovePeer forgets a peer.
func (s *Store) RemovePeer(name string) error { return s.remove(peerFile(name)) }
