package upkeep

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/cni/configkey"
	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
)

// readSettings reads a JSON object of keys, as any editor may have saved it. No path is no keys.
func readSettings(path string) (cni.Object, error) {
	if path == "" {
		return cni.Object{}, nil
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if line, err := conflist.CheckSyntax(data); err != nil {
		return nil, fmt.Errorf("%s, line %d: %w: it must hold one JSON object, or {} for no settings", path, max(line, 1), err)
	}
	if err := configkey.CheckRepeats(data); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return cni.ParseObject(data)
}

// ovsKeys returns the keys of this node's sluice-ovs entry.
func (r *Reconciler) ovsKeys(ofPool cni.Object) (json.RawMessage, error) {
	keys, err := readSettings(r.OVSFile)
	if err != nil {
		return nil, err
	}
	maps.Copy(keys, ofPool)
	subnets, subnetsErr := r.Subnets()
	ours := cni.Object{}
	ours["subnets"], _ = json.Marshal(subnets) // prefixes always encode
	if len(r.ServiceCIDRs) > 0 {
		ours["serviceCIDRs"], _ = json.Marshal(r.ServiceCIDRs)
	}
	if r.NetworkPolicy {
		ours["networkPolicy"] = json.RawMessage("true")
	}
	var peers []json.RawMessage
	for _, name := range slices.Sorted(maps.Keys(keys)) {
		switch key, match := configkey.OVS.Find(name, keys[name]); {
		case match != configkey.Same || !keys.Has(name):
		case key.Name == "subnets" || key.Name == "ipam":
			return nil, fmt.Errorf("%s has %q, but each node takes its addresses from its Node object: remove the key", r.OVSFile, name)
		case r.Peers != nil && (key.Name == "networkPolicy" || key.Name == "peers" && json.Unmarshal(keys[name], &peers) == nil):
			delete(keys, name)
		default:
			delete(ours, key.Name)
		}
	}
	for _, peer := range r.Peers {
		entry, _ := json.Marshal(peer) // addresses always encode
		peers = append(peers, entry)
	}
	if len(peers) > 0 {
		ours["peers"] = cni.Array(peers)
	}
	maps.Copy(keys, ours)
	return keys.JSON(), subnetsErr
}
