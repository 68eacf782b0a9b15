package install

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"github.com/sluice-cni/sluice/pkg/internal/install/nrifiles"
	"github.com/sluice-cni/sluice/pkg/internal/meta/source"
	"github.com/sluice-cni/sluice/pkg/internal/sys/atomicfile"
)

// An Action is what a change does to its file.
type Action string

// The actions.
const (
	Create Action = "create"
	Update Action = "update"
	Remove Action = "remove"
	Rename Action = "rename"
)

// A Change is one step of an operation.
type Change struct {
	Action Action `json:"action"`
	Path   string `json:"path"`
	To     string `json:"to,omitempty"`   // the new path, of a rename
	Diff   string `json:"diff,omitempty"` // of a config, unified, with secrets hidden

	data   []byte
	was    []byte // of a config that it updates
	mode   fs.FileMode
	folder bool
}

// write plans to give a file these contents and this mode, unless it has them.
func (p *plan) write(path string, data []byte, mode fs.FileMode) error {
	change := Change{Action: Create, Path: path, data: data, mode: mode}
	var old []byte
	info, err := os.Stat(path)
	if err == nil {
		if !info.Mode().IsRegular() {
			return fmt.Errorf("%s is in the way, and is not a plain file: move it", path)
		}
		change.Action = Update
		old, err = os.ReadFile(path)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// A mesh that adds itself to a config writes all of it in its own style, and would see ours as a change.
	isConfig := filepath.Dir(path) == filepath.Clean(p.ConfDir)
	if err == nil && info.Mode().Perm() == mode && (bytes.Equal(old, data) || isConfig && source.SameJSON(old, data)) {
		return nil
	}
	if isConfig {
		if p.isStale(path) {
			return fmt.Errorf("cannot %s %s: %w", change.Action, path, ErrChanged)
		}
		change.was, change.Diff = old, diff(path, old, data)
	}
	p.Changes = append(p.Changes, change)
	return nil
}

// remove plans to remove a file, if it is there.
func (p *plan) remove(path string) {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return
	}
	change := Change{Action: Remove, Path: path}
	if strings.HasSuffix(path, ".conflist") {
		old, _ := os.ReadFile(path) // only to be shown
		change.Diff = diff(path, old, nil)
	}
	p.Changes = append(p.Changes, change)
}

// removeFolder plans to remove the stored data in one of our folders, whose names all end in a version, and the folder if that empties it.
func (p *plan) removeFolder(dir string) {
	if _, err := os.Lstat(dir); err == nil {
		p.Changes = append(p.Changes, Change{Action: Remove, Path: dir, folder: true})
	}
}

func emptyFolder(dir string) (err error) {
	entries, _ := os.ReadDir(dir) // it may have gone
	for _, entry := range entries {
		if strings.Contains(entry.Name(), ".v1") {
			err = cmp.Or(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
		}
	}
	_ = os.Remove(dir) // it stays if a person has put more in it
	return err
}

// removeTemporaryFiles plans to remove the temporary files of an operation that was killed.
func (p *plan) removeTemporaryFiles() {
	for _, dir := range slices.Compact([]string{p.ConfDir, p.binDir(), filepath.Dir(nrifiles.Program)}) {
		entries, _ := os.ReadDir(dir) // a later step reports a folder that is needed
		for _, entry := range entries {
			target, temporary := atomicfile.Target(entry.Name())
			if ours := slices.Concat(Plugins(), referencePlugins, []string{agentProgram, filepath.Base(nrifiles.Program)}); temporary && (slices.Contains(ours, target) || strings.HasSuffix(target, source.NameSuffix)) {
				p.remove(filepath.Join(dir, entry.Name()))
			}
		}
	}
}

// copyPlugins plans to put our programs in the plugin folder.
func (p *plan) copyPlugins() error {
	for _, name := range Plugins() {
		if err := p.copyPlugin(name); err != nil {
			return err
		}
	}
	given, _ := filepath.Abs(p.binDir())
	if actual, err := filepath.EvalSymlinks(given); err == nil && actual != given {
		p.warnf("%s leads by a symbolic link to %s. If the link moves, as it does when k3s is upgraded, no pod starts until you install again.", given, actual)
	}
	return nil
}

func (p *plan) copyPlugin(name string) error {
	data, err := os.ReadFile(filepath.Join(p.SourceDir, name))
	if err != nil {
		return fmt.Errorf("reading the plugin to install: %w: keep all of Sluice's programs in one folder, as a release and \"make build\" do", err)
	}
	return p.write(filepath.Join(p.binDir(), name), data, 0o755)
}

// apply makes the changes that are planned and not yet made.
func (p *plan) apply(ctx context.Context) error {
	for ; !p.DryRun && p.made < len(p.Changes); p.made++ {
		if ctx.Err() != nil {
			return fmt.Errorf("stopped part of the way (%w): run it again to finish", context.Cause(ctx))
		}
		c := &p.Changes[p.made]
		if err := c.make(); err != nil {
			return fmt.Errorf("cannot %s %s: %w", c.Action, c.Path, err)
		}
		c.data = nil
	}
	return nil
}

func (c *Change) make() error {
	switch c.Action {
	case Remove:
		if c.folder {
			return emptyFolder(c.Path)
		}
		return atomicfile.Remove(c.Path)
	case Rename:
		return atomicfile.Rename(c.Path, c.To)
	default:
		if err := os.MkdirAll(filepath.Dir(c.Path), 0o755); err != nil {
			return err
		}
		if c.Path == nrifiles.Program {
			// containerd does not start if it finds an executable there with a name like a temporary file's.
			return cmp.Or(atomicfile.Write(c.Path, c.data, 0o644), os.Chmod(c.Path, c.mode))
		}
		return atomicfile.WriteIf(c.Path, c.data, c.mode, c.checkUnchanged)
	}
}

// secret matches the keys under which networks keep credentials, such as
// Canal's k8s_auth_token. A diff ends up in logs that the file's mode does not guard.
var secret = regexp.MustCompile(`(?i)("[^"\n]*(?:token|password|secret|key)[^"\n]*"\s*:\s*)"(?:[^"\\\n]|\\.)*"`)

func diff(path string, before, after []byte) string {
	return secret.ReplaceAllString(udiff.Unified(path, path, string(before), string(after)), `$1"(hidden)"`)
}
