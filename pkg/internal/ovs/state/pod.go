package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
)

// recordVersion is the format of a stored Pod.
const recordVersion = 1

// The sum finds damage that leaves the JSON well-formed.
type record struct {
	V   int    `json:"v"`
	Sum string `json:"sum"`
	model.Pod
}

func sum(id model.ID, p model.Pod) string {
	parts := []string{id.Name(), p.ContainerID, p.IfName, p.Namespace, strconv.Itoa(p.Slot)}
	for _, a := range p.Addresses {
		parts = append(parts, a.Prefix.String(), a.Gateway.String())
	}
	return strconv.FormatUint(digest.Of(parts...), 16)
}

// Encode returns the stored form of the pod with that ID.
func Encode(id model.ID, p model.Pod) []byte {
	for _, text := range []*string{&p.ContainerID, &p.IfName, &p.Namespace} {
		*text = strings.ToValidUTF8(*text, "?") // JSON would change it, and so the sum
	}
	data, _ := json.Marshal(record{recordVersion, sum(id, p), p}) // nothing in it can fail
	return data
}

// Decode is the inverse of [Encode].
func Decode(id model.ID, data []byte) (model.Pod, error) {
	var r record
	if err := json.Unmarshal(data, &r); err != nil {
		return model.Pod{}, fmt.Errorf("the record of %s is damaged: %w", id.Name(), err)
	}
	if r.V != recordVersion || r.Sum != sum(id, r.Pod) || len(r.Addresses) == 0 || r.Slot < 0 || r.Slot >= MaxSlots {
		return model.Pod{}, fmt.Errorf("the record of %s is damaged, or of an unknown version", id.Name())
	}
	return r.Pod, nil
}

func (s *Store) podPath(id model.ID) string { return filepath.Join(s.dir, podsDir, id.Name()) }

// ReadPod returns a pod's record.
func (s *Store) ReadPod(id model.ID) (model.Pod, error) {
	data, err := readPlain(s.podPath(id))
	if err != nil {
		return model.Pod{}, err
	}
	return Decode(id, data)
}

// WritePod stores a pod's record. The table's lock must be held, which keeps
// repair from seeing half of it.
func (s *Store) WritePod(id model.ID, p model.Pod) error {
	return writePlain(s.podPath(id), Encode(id, p))
}

// RemovePod removes a pod's record, or whatever is in its place.
func (s *Store) RemovePod(id model.ID) error {
	if err := os.RemoveAll(s.podPath(id)); err != nil && !errors.Is(err, errNotDir) {
		return err
	}
	return nil
}

// Recorded lists the pods that have a record, sound or not.
func (s *Store) Recorded() []model.ID {
	entries, _ := os.ReadDir(filepath.Join(s.dir, podsDir))
	var ids []model.ID
	for _, entry := range entries {
		if id, ok := model.ParseName(entry.Name()); ok {
			ids = append(ids, id)
		}
	}
	return ids
}
