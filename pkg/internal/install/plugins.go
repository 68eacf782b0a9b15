package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/containernetworking/cni/pkg/version"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/cni/invoke"
)

// versionLimit is how long a plugin may take over VERSION before it counts as hung.
const versionLimit = 10 * time.Second

// FindPlugin returns the path of a plugin that can be run from one of the
// folders in binDir, or "".
func FindPlugin(binDir, name string) string {
	if strings.Contains(name, "/") {
		return "" // runtimes refuse it too
	}
	for _, dir := range filepath.SplitList(binDir) {
		path := filepath.Join(dir, name)
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return path
		}
	}
	return ""
}

// An Answer is what a plugin said to VERSION.
type Answer struct {
	Name     string
	Path     string   // "" if it is not installed
	Versions []string // of the specification; nil if they are not known
	Err      error    // why a plugin that is installed gave none
}

// Lacks reports whether the plugin is known not to speak a version.
func (a Answer) Lacks(version string) bool {
	return a.Versions != nil && !slices.Contains(a.Versions, version)
}

// Mismatch puts [Answer.Lacks] into words.
func (a Answer) Mismatch(version string) string {
	return fmt.Sprintf("the plugin %s speaks CNI %.200s, and not %s", a.Path, strings.Join(a.Versions, ", "), version)
}

// Broken reports whether the plugin can serve no call: it hangs, crashes, or is no
// program for this machine. Any other failure proves nothing. A script may not know
// VERSION, and in the agent's container the libraries that a plugin links are missing.
func (a Answer) Broken() bool {
	failure, ran := errors.AsType[*cni.Error](a.Err)
	return ran && !failure.Relayed || errors.Is(a.Err, syscall.ENOEXEC) || errors.Is(a.Err, context.DeadlineExceeded)
}

// answers keeps the agent and "status --watch" from starting the same programs again and again.
var answers = struct {
	sync.Mutex
	byPath map[string]remembered
}{byPath: map[string]remembered{}}

type remembered struct {
	file     fs.FileInfo
	versions []string
}

// Ask finds a plugin in binDir and asks it for its VERSION, as CRI-O does.
func Ask(ctx context.Context, binDir, name string) Answer {
	a := Answer{Name: name, Path: FindPlugin(binDir, name)}
	file, err := os.Stat(a.Path)
	if err != nil {
		return Answer{Name: name}
	}
	answers.Lock()
	defer answers.Unlock()
	if old := answers.byPath[a.Path]; old.file != nil && isUnchanged(old.file, file) {
		a.Versions = old.versions
		return a
	}
	if a.Versions, err = askVersions(ctx, a.Path); err != nil {
		a.Err = fmt.Errorf("the plugin %s does not answer VERSION: %w", a.Path, err)
		return a
	}
	answers.byPath[a.Path] = remembered{file, a.Versions}
	return a
}

func askVersions(ctx context.Context, path string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, versionLimit)
	defer cancel()
	// Old plugins want the last two for every command.
	env := cni.Env(os.Environ()).With("CNI_COMMAND", cni.Version).With("CNI_PATH", filepath.Dir(path)).With("CNI_NETNS", "dummy").With("CNI_IFNAME", "dummy")
	stdout, err := invoke.Caller{}.Call(ctx, filepath.Base(path), env, cni.Object{"cniVersion": cni.Quote(version.Current())})
	if err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	info, err := new(version.PluginDecoder).Decode(stdout)
	if err != nil {
		return nil, err
	}
	return info.SupportedVersions(), nil
}
