package site

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/cni/configkey"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
)

// fingerprintOnDisk returns this network's fingerprint in the runtime's config folder, or 0 if
// that cannot be told. known is a file that had it once; another may sort before it by now.
func (n *Network) fingerprintOnDisk(known string) uint64 {
	if n.file != "" || known == "" {
		return n.fingerprintIn(n.file)
	}
	dir := filepath.Dir(known)
	entries, _ := os.ReadDir(dir) // this process may not see it
	for _, entry := range entries {
		if slices.Contains([]string{".conf", ".conflist", ".json"}, filepath.Ext(entry.Name())) {
			if fingerprint := n.fingerprintIn(filepath.Join(dir, entry.Name())); fingerprint != 0 {
				return fingerprint
			}
		}
	}
	return 0
}

// fingerprintIn returns the fingerprint of this network in a config file, or 0 if it has none there.
func (n *Network) fingerprintIn(file string) uint64 {
	data, _ := os.ReadFile(file)
	var list cni.Object
	var name string
	if json.Unmarshal(data, &list) != nil || cni.Get(list, "name", &name) != nil || name != n.Name {
		return 0
	}
	for entries := []cni.Object{list}; len(entries) > 0; entries = entries[1:] {
		var kind string
		if _ = cni.Get(entries[0], "type", &kind); kind == ovsconfig.Type {
			if c, err := ovsconfig.FromObject(entries[0]); err == nil && c.Bridge == n.Config.Bridge {
				return description.NewNetwork(name, c).Fingerprint
			}
		}
		for _, key := range []string{"plugins", "delegates"} {
			var nested []cni.Object
			_ = cni.Get(entries[0], key, &nested) // then it holds no entry of ours
			if key == "delegates" {
				passKeysDown(entries[0], nested)
			}
			entries = append(entries, nested...)
		}
	}
	return 0
}

// passKeysDown does what the meta-plugin does with keys of ours that were written on its own entry.
func passKeysDown(wrapper cni.Object, delegates []cni.Object) {
	for name, value := range wrapper {
		key, ours := configkey.BelongsToOVS(name, value)
		for _, d := range delegates {
			if ours && d != nil {
				_ = key.Put(d, name, value) // the meta-plugin refuses one that contradicts the delegate's
			}
		}
	}
}
