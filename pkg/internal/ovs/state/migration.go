package state

import (
	"strconv"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
)

// Version 1 of the records differs from version 2 in its checksums, and in a config's "since", which is passed over.
// They are read until the repair that migrates the node has written them anew.

func podSum1(id model.ID, p model.Pod) uint64 {
	parts := []string{id.Name(), p.ContainerID, p.IfName, p.Namespace, strconv.Itoa(p.Slot)}
	for _, a := range p.Addresses {
		parts = append(parts, a.Prefix.String(), a.Gateway.String())
	}
	return digest.Of(parts...)
}

// Migrate is the part of an upgrade that no repair covers. The departures were in the lock file's attributes.
func (s *Store) Migrate() {
	_ = s.remove("last-add.v1")
	s.NoteDeparture()
}
