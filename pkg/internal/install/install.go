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

	"github.com/gofrs/flock"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
)

// DefaultBinDir is where runtimes look for plugins unless they are told otherwise.
const DefaultBinDir = "/opt/cni/bin"

// DebianBinDir is where Debian's package has the reference plugins.
const DebianBinDir = "/usr/lib/cni"

// UsualBinDirs returns [DefaultBinDir], followed by [DebianBinDir] on a machine that has the reference plugins only
// there. podman looks in both. containerd looks in one, and works only if that has loopback.
func UsualBinDirs() string {
	if FindPlugin(DefaultBinDir, "loopback") == "" && FindPlugin(DebianBinDir, "loopback") != "" {
		return DefaultBinDir + ":" + DebianBinDir
	}
	return DefaultBinDir
}

// Plugins returns the names of our programs that go in the plugin folder.
func Plugins() []string { return []string{ovsconfig.Type, metaconfig.Type} }

// Errors that may pass by themselves, so that a caller may try again. A damaged config is a
// [*conflist.DamagedError].
var (
	ErrNoSource        = errors.New("there is no network config to wrap")
	ErrIncomplete      = conflist.ErrIncomplete
	ErrCiliumExclusive = errors.New("exclusive mode in Cilium renames every other config to *" + conflist.CiliumSuffix)
	ErrOVSUnavailable  = errors.New("the node's Open vSwitch is not ready")
	ErrInUse           = errors.New("still in use")
	ErrChanged         = errors.New("another program has just changed it: try again")
)

// ErrBadSettings blames [Options.Settings] or the [Network].
var ErrBadSettings = errors.New("the settings are wrong")

// Options say where and how to install.
type Options struct {
	SourceDir string // holds the [Plugins] to copy
	ConfDir   string
	BinDir    string // may list several folders, as CNI_PATH does; ours go in the first
	// OnNode says that the folders have these paths on the node, which they need not in the agent's pod.
	// The NRI plugin and the service that repairs the OVS network are then installed too; the agent is both.
	OnNode bool
	// Pod is nil outside the agent's pod.
	Pod *Pod

	// Settings is a JSON object of keys for the sluice entry, such as "workers".
	// A null takes a key out.
	Settings json.RawMessage
	// KeepSettings lays Settings, and the OVS network's keys, over those that are
	// installed. Without it they replace them.
	KeepSettings bool

	// Force goes on in spite of [ErrCiliumExclusive] and [ErrRuntime], and lets
	// [Uninstall] remove the OVS network's config while it has pods.
	Force bool
	// DryRun returns the changes without making them.
	DryRun bool
}

// A Pod is what the agent's pod tells of its node. What is not known is "".
type Pod struct {
	ConfDir, BinDir string // the paths that those folders have on the node
	Runtime         string // such as "containerd" or "cri-o"
}

// onNode returns the folders' paths as the runtime knows them.
func (o Options) onNode() Pod {
	if o.Pod != nil {
		return *o.Pod
	}
	confDir, _ := filepath.Abs(o.ConfDir) // or it is not known
	return Pod{ConfDir: confDir, BinDir: o.binDir()}
}

// A Result says what an operation did. No Changes means that all was as asked.
type Result struct {
	Network  string   `json:"network,omitempty"`
	Config   string   `json:"config,omitempty"` // the config that runs Sluice, or that did
	Source   string   `json:"source,omitempty"` // the config that it wraps
	Changes  []Change `json:"changes"`          // in the order in which they are made
	Warnings []string `json:"warnings"`
	Repaired string   `json:"repaired,omitempty"` // how the bridge differed, if [Result.UpdateBridge] has changed it
	Agent    string   `json:"agent,omitempty"`    // how the agent runs, if that has started one
	Removed  []string `json:"removed,omitempty"`  // what an uninstall has taken away, other than files
}

// A plan is a Result that is still being worked out.
type plan struct {
	Options
	Result
	listed   listing
	folder   *conflist.Folder
	defaults cni.Object // for the sluice entry
	own      cni.Object // its keys that install works out
	made     int        // how many of Changes are done
}

// run locks the config folder, calls prepare to plan the changes, and makes them.
// After an error the result holds only the changes that were made.
func run(ctx context.Context, o Options, prepare func(*plan) error) (Result, error) {
	p := &plan{Options: o, Result: Result{Changes: []Change{}, Warnings: []string{}}}
	if o.ConfDir == "" || p.binDir() == "" {
		return p.Result, errors.New("a config folder and a plugin folder must be named")
	}
	unlock, err := lock(ctx, o.ConfDir)
	if err != nil {
		return p.Result, err
	}
	defer unlock()
	p.listed = listFiles(o.ConfDir)
	if p.folder, err = conflist.Read(o.ConfDir); err != nil {
		return p.Result, fmt.Errorf("reading the config folder: %w", err)
	}
	p.removeTemporaryFiles()
	p.warnOfOrphans()
	if err = prepare(p); err == nil {
		err = p.apply(ctx)
	}
	if err != nil {
		p.Changes = p.Changes[:p.made]
	}
	return p.Result, err
}

// lock locks the folder itself, since a lock file would make containerd reload.
func lock(ctx context.Context, dir string) (unlock func(), err error) {
	l := flock.New(dir, flock.SetFlag(os.O_RDONLY))
	if _, err := l.TryLockContext(ctx, 20*time.Millisecond); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("locking the config folder: %w", err)
	}
	return func() { _ = l.Close() }, nil
}

func (o Options) binDir() string {
	if dirs := filepath.SplitList(o.BinDir); len(dirs) > 0 {
		return dirs[0]
	}
	return ""
}

// hasPlugin takes a link on trust in the agent's pod, where it may lead out of the folder that is mounted, as on k3s.
func (p *plan) hasPlugin(name string) bool {
	_, err := os.Readlink(filepath.Join(p.binDir(), name))
	return FindPlugin(p.BinDir, name) != "" || p.Pod != nil && err == nil
}

// mayHavePlugin is true of any plugin if ours is missing, since the folder is then not the runtime's.
func (p *plan) mayHavePlugin(name string) bool { return p.hasPlugin(name) || !hasSluice(p.BinDir) }

func (p *plan) warnf(format string, args ...any) {
	if warning := fmt.Sprintf(format, args...); !slices.Contains(p.Warnings, warning) {
		p.Warnings = append(p.Warnings, warning)
	}
}

// OwnDir returns the folder of the running program, behind any symbolic links.
// A release keeps the plugins there.
func OwnDir() (string, error) {
	path, err := os.Executable()
	return filepath.Dir(path), err
}
