package admission

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/sys/lockfile"
)

// Calls lists the calls under way, oldest first. It takes no lock and writes nothing.
func Calls(runDir string) ([]Call, error) {
	f, err := lockfile.OpenToRead(filepath.Join(runDir, ticketFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer f.Release()
	live, err := entries(f, func(entry) bool { return true })
	calls := make([]Call, len(live))
	for i, e := range live {
		calls[i] = e.Call
	}
	slices.SortFunc(calls, func(a, b Call) int { return a.Started.Compare(b.Started) })
	return calls, err
}

// PoolSize returns the workers that a pool which sizes itself has now, given the calls under
// way and its usual size. Only the calls can know, since the memory that counts is the runtime's.
func PoolSize(calls []Call, usual int) int {
	var latest Call
	running := 0
	for _, c := range calls {
		if c.Command != cni.Add {
			continue
		}
		if c.State == Running {
			running++
		}
		// Of the queued calls only the head has looked, and it keeps looking.
		if c.Workers > 0 && latest.State != Queued && (c.State == Queued || c.Since.After(latest.Since)) {
			latest, usual = c, c.Workers
		}
	}
	return max(usual, running)
}
