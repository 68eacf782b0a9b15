package pods

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/sys/atomicfile"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/timeline"
)

// historyName is a file of JSON in the run folder. Its name carries the version of the format.
const historyName = "history.v1"

// ReadHistory returns an empty history if there is none, or if it is damaged.
func ReadHistory(runDir string) (h timeline.History) {
	data, err := os.ReadFile(filepath.Join(runDir, historyName))
	if err != nil || json.Unmarshal(data, &h) != nil {
		return timeline.History{}
	}
	return h
}

func historyOf(h *timeline.History, uid string) *timeline.PodHistory {
	if h.Pods[uid] == nil {
		h.Pods[uid] = &timeline.PodHistory{}
	}
	return h.Pods[uid]
}

// A historyFile is where the history is stored. The zero one is nowhere.
type historyFile struct{ runDir string }

// use chooses the run folder. The first time, it takes in what an earlier agent left there.
func (f *historyFile) use(runDir string, h *timeline.History) {
	if runDir == "" {
		return
	}
	if f.runDir == "" {
		earlier := ReadHistory(runDir)
		h.Short = slices.Concat(earlier.Short, h.Short)
		for uid, p := range earlier.Pods {
			if own := historyOf(h, uid); p != nil {
				own.Attempts, own.Waits = MergeAttempts(p.Attempts, own.Attempts), slices.Concat(p.Waits, own.Waits)
			}
		}
	}
	f.runDir = runDir
}

func (f *historyFile) write(h *timeline.History) error {
	if f.runDir == "" {
		return os.ErrNotExist
	}
	data, err := json.Marshal(h)
	if err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(f.runDir, historyName), data, 0o600)
}
