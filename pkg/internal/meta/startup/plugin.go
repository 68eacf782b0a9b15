package startup

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"

	"github.com/sluice-cni/sluice/pkg/internal/meta/cell"
	"github.com/sluice-cni/sluice/pkg/internal/sys/lockfile"
)

// pluginFile is a cell of JSON, which counts only while an NRI plugin shares the lock connected.
const (
	pluginFile              = "nri.v1"
	connected  lockfile.Key = 0
	maxPlugin               = 4096
)

// A Plugin is what the NRI plugin says of itself.
type Plugin struct {
	Runtime string // its name and version
	// NoHooks says why containers cannot wait for their turn. It is "" if they can.
	NoHooks string `json:",omitempty"`
}

// Announce shows the plugin to the ADDs and to sluicectl, until the File is released.
func Announce(runDir string, p Plugin) (lockfile.File, error) {
	f, err := lockfile.Open(filepath.Join(runDir, pluginFile))
	if err != nil {
		return f, err
	}
	text, _ := json.Marshal(p) // strings always encode
	if _, err = f.WriteAt(cell.Encode(string(text)), 0); err != nil {
		return f, err
	}
	return f, f.Share(connected)
}

// FindPlugin reports false if no NRI plugin is connected to the runtime. It takes no lock and writes nothing.
func FindPlugin(runDir string) (p Plugin, ok bool) {
	f, err := lockfile.OpenToRead(filepath.Join(runDir, pluginFile))
	if err != nil {
		return p, false
	}
	defer f.Release()
	if _, held := f.Held(connected, connected); !held {
		return p, false
	}
	data, _ := io.ReadAll(io.NewSectionReader(f, 0, maxPlugin))
	text, _ := cell.Decode(data)
	return p, json.Unmarshal([]byte(text), &p) == nil
}

// HooksWait reports whether containers wait for their turns, so that an ADD need not.
func HooksWait(runDir string) bool {
	p, ok := FindPlugin(runDir)
	return ok && p.NoHooks == ""
}

// Shell runs the hook where the node has one, and keeps a hook that is killed or missing from failing its container.
const Shell = "/bin/sh"

// shellFile is empty. It tells a plugin in a container that the node has a Shell.
const shellFile = "shell.v1"

// NoteShell is for programs that run on the node itself.
func NoteShell(runDir string) {
	if HasShell(runDir) {
		return
	}
	if _, err := os.Stat(Shell); err == nil {
		f, _ := lockfile.Open(filepath.Join(runDir, shellFile)) // without it, the hook runs by itself
		f.Release()
	}
}

// HasShell reports whether [NoteShell] has found one since the node booted.
func HasShell(runDir string) bool {
	_, err := os.Lstat(filepath.Join(runDir, shellFile))
	return err == nil
}
