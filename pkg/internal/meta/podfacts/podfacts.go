// Package podfacts passes what only the API server knows of a pod, such as its probes and its
// priority, from the agent to the programs that pace it. Pacing works without the facts, only
// less well. They are on disk, so that they are there after a reboot and before the agent.
package podfacts

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/meta/podcgroup"
)

// A Folder has a file of JSON for each pod of the node, named by its UID.
type Folder string

// Node is the node's own. Its name carries the version of the format.
const Node Folder = "/var/lib/sluice/pods.v1"

// Facts are one pod's. The zero Facts are those of a pod that the agent has not described.
type Facts struct {
	Known    bool `json:"known"`
	Critical bool `json:"critical,omitempty"` // its priority class is one of the system's two
	PaceOff  bool `json:"paceOff,omitempty"`  // its annotation says so
	Deleted  bool `json:"deleted,omitempty"`
	RunsOnce bool `json:"runsOnce,omitempty"` // a container that fails to start is not tried again

	First string   `json:"first,omitempty"` // its first container after the init containers
	Last  string   `json:"last,omitempty"`
	Inits []string `json:"inits,omitempty"` // its init containers, but for sidecars

	Probed    bool `json:"probed,omitempty"`    // it has a probe of any kind
	SaysReady bool `json:"saysReady,omitempty"` // each container that has one has a startup or readiness probe
	// KillAfter is the soonest that a probe can kill a container which has not answered yet, or 0 for never.
	KillAfter time.Duration `json:"killAfter,omitempty"`
	// ReadyFrom is the Unix time at which its newest container began, if all have passed those probes.
	ReadyFrom int64 `json:"readyFrom,omitempty"`
}

// Exempt reports whether the pod asks never to be held.
func (f Facts) Exempt() bool { return f.Critical || f.PaceOff }

// Unprobed reports whether the pod is known to have no probe.
func (f Facts) Unprobed() bool { return f.Known && !f.Probed }

// Read returns the zero Facts if there are none, or if they are damaged.
func (dir Folder) Read(uid string) (f Facts) {
	if !podcgroup.IsUID(uid) {
		return Facts{}
	}
	data, err := os.ReadFile(filepath.Join(string(dir), uid))
	if err != nil || json.Unmarshal(data, &f) != nil {
		return Facts{}
	}
	return f
}

// Write replaces a pod's facts. It does not wait for the disk: after a crash they are at worst unknown.
func (dir Folder) Write(uid string, f Facts) error {
	if !podcgroup.IsUID(uid) {
		return nil // nor would they be read
	}
	data, _ := json.Marshal(f) // plain fields always encode
	temporary := filepath.Join(string(dir), ".new")
	if err := os.WriteFile(temporary, data, 0o644); err != nil {
		return err
	}
	return os.Rename(temporary, filepath.Join(string(dir), uid))
}

// Prune makes the folder, and removes from it the pods that keep does not accept.
func (dir Folder) Prune(keep func(uid string) bool) error {
	if err := os.MkdirAll(string(dir), 0o755); err != nil {
		return err
	}
	entries, err := os.ReadDir(string(dir))
	for _, entry := range entries {
		if keep(entry.Name()) {
			continue
		}
		if removeErr := os.Remove(filepath.Join(string(dir), entry.Name())); !errors.Is(removeErr, fs.ErrNotExist) {
			err = errors.Join(err, removeErr)
		}
	}
	return err
}
