package state

import (
	"encoding/json"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
)

// recordVersion is the format of a stored Pod.
const recordVersion = 1

// The sums find damage that leaves the JSON well-formed. The link has one of its
// own, because the first release must still accept the record.
type record struct {
	V   int    `json:"v"`
	Sum string `json:"sum"`
	model.Pod
	LinkSum string `json:"linkSum,omitempty"`
}

func linkSum(id model.ID, l model.Link) string {
	if l == (model.Link{}) {
		return ""
	}
	data, _ := json.Marshal(l) // nothing in it can fail
	return strconv.FormatUint(digest.Of(id.Name(), string(data)), 16)
}

func sum(id model.ID, p model.Pod) string {
	parts := []string{id.Name(), p.ContainerID, p.IfName, p.Namespace, strconv.Itoa(p.Slot)}
	for _, a := range p.Addresses {
		parts = append(parts, a.Prefix.String(), a.Gateway.String())
	}
	return strconv.FormatUint(digest.Of(parts...), 16)
}

// Encode returns the stored form of the pod with that ID.
func Encode(id model.ID, p model.Pod) string {
	for _, text := range []*string{&p.ContainerID, &p.IfName, &p.Namespace} {
		*text = strings.ToValidUTF8(*text, "?") // JSON would change it, and so the sum
	}
	data, _ := json.Marshal(record{recordVersion, sum(id, p), p, linkSum(id, p.Link)}) // nothing in it can fail
	return string(data)
}

// Decode is the inverse of [Encode]. It reports false for a record that is
// damaged, or of an unknown version.
func Decode(id model.ID, text string) (model.Pod, bool) {
	var r record
	if json.Unmarshal([]byte(text), &r) != nil || r.V != recordVersion || r.Sum != sum(id, r.Pod) || r.LinkSum != linkSum(id, r.Link) ||
		len(r.Addresses) == 0 || r.Slot < 0 || r.Slot >= model.MaxSlots {
		return model.Pod{}, false
	}
	return r.Pod, true
}

func podFile(id model.ID) string { return filepath.Join(podsDir, id.Name()) }

// PodText returns the state folder's copy of a pod's record, or "".
func (s *Store) PodText(id model.ID) (string, error) {
	data, err := s.read(podFile(id))
	return string(data), err
}

// WritePod stores a pod's record. The table lock must be held, which keeps
// repair from seeing half of it.
func (s *Store) WritePod(id model.ID, text string) error { return s.write(podFile(id), []byte(text)) }

// RemovePod removes a pod's record, or whatever is in its place.
func (s *Store) RemovePod(id model.ID) error { return s.remove(podFile(id)) }

// PodTexts returns every pod's record, sound or not.
func (s *Store) PodTexts() (map[model.ID]string, error) {
	entries, err := s.list(podsDir)
	texts := make(map[model.ID]string, len(entries))
	for _, entry := range entries {
		if id, ok := model.ParseName(entry.Name()); ok && err == nil {
			texts[id], err = s.PodText(id)
		}
	}
	return texts, err
}
