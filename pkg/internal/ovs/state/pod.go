package state

import (
	"encoding/json"
	"path/filepath"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
)

// Encode returns the stored form of the pod with that ID.
func Encode(id model.ID, p model.Pod) string {
	for _, text := range []*string{&p.ContainerID, &p.IfName, &p.Namespace} {
		*text = strings.ToValidUTF8(*text, "?") // as it will read back
	}
	data, _ := json.Marshal(p) // nothing in it can fail
	return seal(id.Name(), data)
}

// Decode is the inverse of [Encode]. It reports false for a record that is
// damaged, or of an unknown version.
func Decode(id model.ID, text string) (p model.Pod, sound bool) {
	version, sum, object := unseal(text)
	if json.Unmarshal([]byte(object), &p) != nil || len(p.Addresses) == 0 || p.Slot < 0 || p.Slot >= model.MaxSlots {
		return model.Pod{}, false
	}
	if version == recordVersion && sum == digest.Of(id.Name(), object) || version == 1 && sum == podSum1(id, p) {
		return p, true
	}
	return model.Pod{}, false
}

// DecodeEither returns whichever copy of a pod's record is sound. The one on its port comes first, since the folder's may be from a backup.
func DecodeEither(id model.ID, inFolder, inOVSDB string) (model.Pod, bool) {
	if pod, ok := Decode(id, inOVSDB); ok {
		return pod, true
	}
	return Decode(id, inFolder)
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

// Pods returns the sound records.
func (s *Store) Pods() (pods []model.Pod, err error) {
	texts, err := s.PodTexts()
	for id, text := range texts {
		if pod, sound := Decode(id, text); sound {
			pods = append(pods, pod)
		}
	}
	return pods, err
}
