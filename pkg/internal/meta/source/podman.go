package source

import (
	"encoding/json"
	"os"
	"path/filepath"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
)

// PodmanHasRun goes by the lock file that podman leaves in its folder.
func PodmanHasRun(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, "cni.lock"))
	return err == nil
}

// WithIPs returns an entry that declares the capability "ips". For a container with fixed addresses,
// podman gives that to a network's first plugin, which is ours once the network is wrapped.
func WithIPs(entry json.RawMessage) json.RawMessage {
	keys, err := cni.ParseObject(entry)
	capabilities := map[string]bool{}
	if err != nil || cni.Get(keys, "capabilities", &capabilities) != nil || capabilities["ips"] {
		return entry
	}
	capabilities["ips"] = true
	keys["capabilities"], _ = json.Marshal(capabilities) // strings and booleans always encode
	return keys.JSON()
}
