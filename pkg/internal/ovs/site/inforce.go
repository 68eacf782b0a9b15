package site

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

// InForce returns the Site by the config in force, going by both of its records.
func (s *Site) InForce() (*Site, error) {
	inFolder, err := s.Store.ConfigText()
	if err != nil {
		return nil, err
	}
	inOVSDB, err := s.OVS.ConfigText()
	return s.Newest(inFolder, inOVSDB), err
}

// Newest returns the Site by the caller's config or that of some records, whichever is newer.
func (s *Site) Newest(records ...string) *Site {
	own := s.Caller
	switch stored, ok := s.Stored(records...); {
	case !ok:
		return s.By(own.Network, own.record(state.Config{}))
	case stored.Fingerprint == own.Fingerprint:
		record := stored.Record
		record.File = cmp.Or(own.file, record.File)
		return s.By(own.Network, record)
	case s.isOlderThan(stored.Network, stored.Record):
		return stored
	default:
		return stored.AsCalled()
	}
}

// AsCalled returns the Site by the caller's own config, as if that were in force.
func (s *Site) AsCalled() *Site {
	if s.Fingerprint == s.Caller.Fingerprint {
		return s
	}
	return s.By(s.Caller.Network, s.Caller.record(s.Record))
}

// isOlderThan reports whether the caller's config is older than another.
func (s *Site) isOlderThan(stored description.Network, record state.Config) bool {
	own := s.Caller
	// The file knows best, and is how to go back on purpose.
	switch own.fingerprintOnDisk(record.File) {
	case own.Fingerprint:
		return false
	case stored.Fingerprint:
		return true
	}
	// The agent follows a file that this process may not be able to see.
	if own.file == "" && s.Reservations.AgentRuns() {
		return true
	}
	began, now := state.UptimeAt(own.Began), state.UptimeAt(time.Now()) // a later one is from before a reboot
	return slices.ContainsFunc([]time.Duration{record.Since, s.Store.LastADD()}, func(t time.Duration) bool { return began < t && t < now })
}

// Stored returns the Site by the newest of some records that is sound, and this network's.
func (s *Site) Stored(records ...string) (stored *Site, ok bool) {
	var record state.Config
	for _, text := range slices.Compact(records) {
		if c, sound := state.DecodeConfig(text); sound && c.Network == s.Name {
			sources := slices.Concat(record.TunnelSources, slices.DeleteFunc(c.TunnelSources, func(a netip.Addr) bool { return slices.Contains(record.TunnelSources, a) }))
			storedPeers, old := record.StoredPeers || c.StoredPeers, record.OldConnections || c.OldConnections
			if !ok || c.Number > record.Number {
				record, ok = c, true
			}
			record.StoredPeers, record.TunnelSources, record.OldConnections = storedPeers, sources, old
		}
	}
	if !ok {
		return nil, false
	}
	if bytes.Equal(record.Entry, s.Caller.entry()) {
		return s.By(s.Caller.Network, record), true
	}
	config, err := ovsconfig.Parse(record.Entry)
	if err != nil {
		return nil, false
	}
	// Where the bridge is, is the caller's to say: it may see other mounts.
	config.Bridge, config.StateDir, config.OVSRunDir = s.Config.Bridge, s.Config.StateDir, s.Config.OVSRunDir
	return s.By(description.NewNetwork(s.Name, config), record), true
}

// record returns that of the caller's config, as it takes over from another.
func (n *Network) record(last state.Config) state.Config {
	next := last
	next.Network, next.Entry, next.File, next.Number, next.Since = n.Name, n.entry(), cmp.Or(n.file, last.File), last.Number+1, state.UptimeAt(n.Began)
	return next
}

// entry leaves out what a runtime adds for one pod, and the IPAM plugin's settings, which may hold a secret.
func (n *Network) entry() json.RawMessage {
	c := n.Config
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
	ctx, cancel := context.WithTimeout(ctx, LockLimit)
	defer cancel()
	s := n.Open(ctx)
	defer s.Close()
	s.OVS.GiveUpIfHung(ctx)
	inOVSDB, _ := s.OVS.ConfigText() // the switch need not be running
	table, _, err := s.Store.LockTable(ctx)
	if err != nil {
		return err
	}
	text, err := s.Store.ConfigText()
	if err != nil {
		return err
	}
	record := s.Newest(text, inOVSDB).Record.Encode()
	if record == text {
		return nil
	}
	if err := table.AskForRepair(); err != nil {
		return err
	}
	return s.Store.WriteConfig(record)
}
