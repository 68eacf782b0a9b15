package network

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
)

// A call's config may be older than the one that the bridge is set up for: the
// call may have waited since before a change, or its caller may keep a copy, as
// Multus does. This file decides which of the two is in force.

// adoptNewest sets the config that the session works by, and returns its record.
// copies are the stored records of the config in force.
func (s *session) adoptNewest(copies ...string) state.Config {
	own := s.caller
	s.Network = own.config
	record, stored, ok := s.storedConfig(copies)
	switch {
	case !ok:
		return own.record(state.Config{})
	case stored.Identity() == own.config.Identity():
		record.File = cmp.Or(own.file, record.File)
	case s.isOlderThan(stored, record):
		s.Network = stored
	default:
		return own.record(record)
	}
	return record
}

// isOlderThan reports whether the caller's config is older than another.
func (s *session) isOlderThan(stored description.Network, record state.Config) bool {
	own := s.caller
	// The file knows best, and is how to go back on purpose.
	switch own.identityOnDisk(record.File) {
	case own.config.Identity():
		return false
	case stored.Identity():
		return true
	}
	// The agent follows a file that this process may not be able to see.
	if own.file == "" && s.reservations.AgentRuns() {
		return true
	}
	now := time.Now() // a later time is from before the clock was set back
	return slices.ContainsFunc([]time.Time{record.Since, s.store.LastADD()}, func(t time.Time) bool { return own.began.Before(t) && t.Before(now) })
}

// storedConfig returns the newest sound copy, if that is this network's.
func (s *session) storedConfig(copies []string) (record state.Config, stored description.Network, ok bool) {
	for _, text := range slices.Compact(copies) {
		if c, sound := state.DecodeConfig(text); sound && c.Network == s.Name {
			sources := slices.Concat(record.TunnelSources, slices.DeleteFunc(c.TunnelSources, func(a netip.Addr) bool { return slices.Contains(record.TunnelSources, a) }))
			storedPeers := record.StoredPeers || c.StoredPeers
			if !ok || c.Since.After(record.Since) {
				record, ok = c, true
			}
			record.StoredPeers, record.TunnelSources = storedPeers, sources
		}
	}
	if !ok {
		return record, stored, false
	}
	if bytes.Equal(record.Entry, s.caller.entry()) {
		return record, s.caller.config, true
	}
	config, err := ovsconfig.Parse(record.Entry)
	if err != nil {
		return record, stored, false
	}
	// Where the bridge is, is the caller's to say: it may see other mounts.
	config.Bridge, config.StateDir, config.OVSRunDir = s.Config.Bridge, s.Config.StateDir, s.Config.OVSRunDir
	return record, description.NewNetwork(s.Name, config), true
}

// record returns that of the caller's config, as it takes over from another.
func (n *Network) record(last state.Config) state.Config {
	return state.Config{Network: n.config.Name, Entry: n.entry(), File: cmp.Or(n.file, last.File), Since: n.began, StoredPeers: last.StoredPeers, TunnelSources: last.TunnelSources}
}

// entry leaves out what a runtime adds for one pod, and the IPAM plugin's settings, which may hold a secret.
func (n *Network) entry() json.RawMessage {
	c := n.config.Config
	keys := maps.Clone(c.Keys)
	maps.DeleteFunc(keys, func(key string, _ json.RawMessage) bool {
		return slices.Contains([]string{"name", "cniVersion", "args", "runtimeConfig", "prevResult", "ipam"}, key) || strings.HasPrefix(key, "cni.dev/")
	})
	if c.IPAM != "" {
		keys["ipam"] = cni.Object{"type": cni.Quote(c.IPAM)}.JSON()
	}
	entry, _ := json.Marshal(keys) // all of it was parsed as JSON
	return entry
}

// Declare records that this config, which is from a file, is the one in force.
// The next ADD applies it, whichever config that call has been given.
func (n *Network) Declare(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, repairLimit)
	defer cancel()
	s := n.open(ctx)
	defer s.close()
	table, _, err := s.store.LockTable(ctx)
	if err != nil {
		return err
	}
	text, err := s.store.ConfigText()
	if err != nil {
		return err
	}
	record := s.adoptNewest(text).Encode()
	if record == text {
		return nil
	}
	if err := table.AskForRepair(); err != nil {
		return err
	}
	return s.store.WriteConfig(record)
}
