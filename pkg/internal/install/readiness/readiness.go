// Package readiness shows "sluicectl status" why the node's agent is not ready.
package readiness

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/meta/cell"
	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
	"github.com/sluice-cni/sluice/pkg/internal/sys/lockfile"
)

// The file is a cell of JSON, which counts only while an agent shares the lock running.
// Its place does not follow runDir, since an agent may be unready for want of a config.
const (
	name                 = "agent.v1"
	running lockfile.Key = 0
	maxSize              = 1 << 20
)

// A Problem is what keeps one part of the agent from being ready.
type Problem struct {
	Part     string `json:"part"`
	Text     string `json:"text"`
	Starting bool   `json:"starting,omitempty"` // nothing has failed
}

// A File is the agent's end.
type File struct{ f lockfile.File }

// Create shows problems until Close, or until the process ends.
func Create(problems []Problem) (*File, error) {
	f, err := lockfile.Open(filepath.Join(metaconfig.DefaultRunDir, name))
	if err != nil {
		return nil, err
	}
	file := &File{f}
	if err = file.Write(problems); err == nil {
		err = f.Share(running)
	}
	if err != nil {
		f.Release()
		return nil, err
	}
	return file, nil
}

// Write replaces the problems.
func (f *File) Write(problems []Problem) error {
	text, _ := json.Marshal(problems) // strings always encode
	_, err := f.f.WriteAt(cell.Encode(string(text)), 0)
	return err
}

// Close tells that the agent has gone.
func (f *File) Close() { f.f.Release() }

// Read returns no problems if no agent runs. It takes no lock and writes nothing.
func Read() (problems []Problem, err error) {
	path := filepath.Join(metaconfig.DefaultRunDir, name)
	f, err := lockfile.OpenToRead(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer f.Release()
	if _, held := f.Held(running, running); !held {
		return nil, nil
	}
	for range 10 { // since the agent may be writing it
		data, _ := io.ReadAll(io.NewSectionReader(f, 0, maxSize))
		if text, ok := cell.Decode(data); ok {
			err := json.Unmarshal([]byte(text), &problems)
			return problems, err
		}
		time.Sleep(10 * time.Millisecond)
	}
	return nil, fmt.Errorf("%s is damaged: see that its disk has room, and restart the agent", path)
}
