package install

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
	"github.com/sluice-cni/sluice/pkg/internal/install/containerd"
	"github.com/sluice-cni/sluice/pkg/internal/install/nrifiles"
	"github.com/sluice-cni/sluice/pkg/internal/meta/nri"
	"github.com/sluice-cni/sluice/pkg/internal/meta/startup"
)

// connectLimit is how long the NRI plugin gets to connect. The runtime allows it five seconds.
const connectLimit = 10 * time.Second

const onlyADDs = "Restarts and what follows an image pull will not be paced, unless sluice-agent runs."

// copyNRIPlugin plans to give it to a runtime that has NRI. A node works without it, so what stands in the way is a warning.
func (p *plan) copyNRIPlugin() {
	if _, err := os.Stat(filepath.Dir(nrifiles.Program)); !p.OnNode || err != nil && !nri.Listens() {
		return
	}
	confDir, confErr := filepath.Abs(p.ConfDir)
	binDir, binErr := filepath.Abs(p.binDir())
	folders, _ := json.Marshal(nrifiles.Folders{V: nrifiles.Version, ConfDir: confDir, BinDir: binDir}) // strings always encode
	program, readErr := os.ReadFile(filepath.Join(p.SourceDir, nrifiles.Source))
	err := errors.Join(confErr, binErr, readErr, checkWritable(nrifiles.Config), checkWritable(nrifiles.Program))
	if err == nil {
		err = p.write(nrifiles.Config, append(folders, '\n'), 0o644)
	}
	if err == nil {
		err = p.write(nrifiles.Program, program, 0o755)
	}
	if err != nil {
		p.warnf("The NRI plugin cannot be installed: %v. %s", err, onlyADDs)
	}
}

// checkWritable looks at the nearest folder above a file that exists.
func checkWritable(path string) error {
	dir := filepath.Dir(path)
	switch err := unix.Access(dir, unix.W_OK); {
	case errors.Is(err, fs.ErrNotExist):
		return checkWritable(dir)
	case err != nil:
		return fmt.Errorf("%s: %w", dir, err)
	}
	return nil
}

// removeNRIPlugin plans to remove one that was installed for this config folder. It then ends by itself.
func (p *plan) removeNRIPlugin() {
	if folders, err := nrifiles.ReadFolders(); p.OnNode && err == nil && containerd.SameDir(folders.ConfDir, p.ConfDir) {
		p.remove(nrifiles.Program)
		p.remove(nrifiles.Config)
	}
}

// StartNRIPlugin is for after an install. The runtime starts its plugins only when it starts itself,
// so until then this one runs on its own. A failure is a warning, since the config is installed.
func (r *Result) StartNRIPlugin(ctx context.Context) {
	list, err := conflist.Load(r.Config)
	folders, foldersErr := nrifiles.ReadFolders()
	if err != nil || foldersErr != nil || !containerd.SameDir(folders.ConfDir, filepath.Dir(r.Config)) || !nri.Listens() {
		return
	}
	config, _ := list.Wrapper()
	if config == nil || !config.Pace {
		return
	}
	_, connected := startup.FindPlugin(config.RunDir)
	if connected && !slices.ContainsFunc(r.Changes, func(c Change) bool { return c.Path == nrifiles.Program || c.Path == nrifiles.Config }) {
		return
	}
	if err := startDetached(nrifiles.Program); err != nil {
		r.Warnings = append(r.Warnings, fmt.Sprintf("The NRI plugin did not start: %v. %s", err, onlyADDs))
		return
	}
	if !await(ctx, connectLimit, func() bool { _, connected := startup.FindPlugin(config.RunDir); return connected }) {
		r.Warnings = append(r.Warnings, "The runtime has not taken our NRI plugin. It will start that when it next starts itself; until then, restarts are not paced.")
	}
}
