package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
)

// An ID stands for one attachment. Its veth, port, flows and record are all
// named by it, so DEL can find them with no state at all.
type ID uint64

// IDOf returns the ID of an attachment. It fits an interface's name in base 32.
func IDOf(bridge, containerID, ifName string) ID {
	return ID(digest.Of(bridge, containerID, ifName)&(1<<54-1) | 1<<54)
}

// Name is that of the pod's veth on the node, its port and its record.
func (id ID) Name() string { return ovsconfig.VethPrefix + strconv.FormatUint(uint64(id), 32) }

// ParseName is the inverse of [ID.Name].
func ParseName(name string) (ID, bool) {
	n, err := strconv.ParseUint(strings.TrimPrefix(name, ovsconfig.VethPrefix), 32, 55)
	return ID(n), err == nil && n>>54 == 1 && ID(n).Name() == name
}

// A Pod is all that is needed to put an attachment back. It is kept twice, in
// the state folder and on the port in OVSDB, so that either can be lost.
type Pod struct {
	ContainerID string    `json:"containerID"`
	IfName      string    `json:"ifName"`
	Namespace   string    `json:"namespace"`
	Slot        int       `json:"slot"`
	Addresses   []Address `json:"addresses"` // IPv4 first
}

// An Address is one of a pod's, with the length of its subnet.
type Address struct {
	Prefix  netip.Prefix `json:"address"`
	Gateway netip.Addr   `json:"gateway"`
}

// recordVersion is the format of a stored Pod.
const recordVersion = 1

// The sum finds damage that leaves the JSON well-formed.
type record struct {
	V   int    `json:"v"`
	Sum string `json:"sum"`
	Pod
}

func (p Pod) sum(id ID) string {
	parts := []string{id.Name(), p.ContainerID, p.IfName, p.Namespace, strconv.Itoa(p.Slot)}
	for _, a := range p.Addresses {
		parts = append(parts, a.Prefix.String(), a.Gateway.String())
	}
	return strconv.FormatUint(digest.Of(parts...), 16)
}

// Encode returns the stored form of the pod with that ID.
func (p Pod) Encode(id ID) []byte {
	for _, text := range []*string{&p.ContainerID, &p.IfName, &p.Namespace} {
		*text = strings.ToValidUTF8(*text, "?") // JSON would change it, and so the sum
	}
	data, _ := json.Marshal(record{recordVersion, p.sum(id), p}) // nothing in it can fail
	return data
}

// Decode is the inverse of [Pod.Encode].
func Decode(id ID, data []byte) (Pod, error) {
	var r record
	if err := json.Unmarshal(data, &r); err != nil {
		return Pod{}, fmt.Errorf("the record of %s is damaged: %w", id.Name(), err)
	}
	if r.V != recordVersion || r.Sum != r.sum(id) || len(r.Addresses) == 0 || r.Slot < 0 || r.Slot >= MaxSlots {
		return Pod{}, fmt.Errorf("the record of %s is damaged, or of an unknown version", id.Name())
	}
	return r.Pod, nil
}

func (s *Store) podPath(id ID) string { return filepath.Join(s.dir, podsDir, id.Name()) }

// ReadPod returns a pod's record.
func (s *Store) ReadPod(id ID) (Pod, error) {
	data, err := readPlain(s.podPath(id))
	if err != nil {
		return Pod{}, err
	}
	return Decode(id, data)
}

// WritePod stores a pod's record. The table's lock must be held, which keeps
// repair from seeing half of it.
func (s *Store) WritePod(id ID, p Pod) error { return writePlain(s.podPath(id), p.Encode(id)) }

// RemovePod removes a pod's record, or whatever is in its place.
func (s *Store) RemovePod(id ID) error {
	if err := os.RemoveAll(s.podPath(id)); err != nil && !errors.Is(err, errNotDir) {
		return err
	}
	return nil
}

// Recorded lists the pods that have a record, sound or not.
func (s *Store) Recorded() []ID {
	entries, _ := os.ReadDir(filepath.Join(s.dir, podsDir))
	var ids []ID
	for _, entry := range entries {
		if id, ok := ParseName(entry.Name()); ok {
			ids = append(ids, id)
		}
	}
	return ids
}
