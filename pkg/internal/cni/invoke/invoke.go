// Package invoke calls another CNI plugin and reads its answer as libcni
// would. libcni's own invoke package cannot end a plugin's children, and links
// a tracing library whose start-up every pod would pay for.
package invoke

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/containernetworking/cni/pkg/types"
	"github.com/containernetworking/cni/pkg/types/create"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/cni/process"
)

// ErrNotInstalled is in the error for a plugin that is in no folder of CNI_PATH.
var ErrNotInstalled = errors.New("is not installed")

// A Caller runs plugins as child processes. Its zero value is ready to use.
type Caller struct {
	Stderr io.Writer       // receives what the plugins print there, if set
	Track  process.Tracker // optional
}

// Call runs the named plugin and returns its standard output. The error does
// not name the plugin: that is for the caller to add.
func (c Caller) Call(ctx context.Context, plugin string, env cni.Env, config cni.Object) ([]byte, error) {
	path, err := find(plugin, filepath.SplitList(env.Get("CNI_PATH")))
	if err != nil {
		return nil, err
	}
	out, err := process.Run(ctx, path, env, config.JSON(), c.Track)
	if c.Stderr != nil && len(out.Stderr) > 0 {
		_, _ = c.Stderr.Write(out.Stderr)
	}
	if err != nil {
		return nil, err
	}
	if out.Status.ExitStatus() != 0 {
		return nil, failure(out)
	}
	return out.Stdout, nil
}

// IsInstalled reports whether a plugin is in one of the folders.
func IsInstalled(plugin string, dirs []string) bool {
	_, err := find(plugin, dirs)
	return err == nil
}

func find(plugin string, dirs []string) (string, error) {
	for _, dir := range dirs {
		path := filepath.Join(dir, plugin)
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			return path, nil
		}
	}
	return "", fmt.Errorf("%w in %s: install it there, or correct its type", ErrNotInstalled, strings.Join(dirs, " or "))
}

func failure(out process.Output) error {
	var said types.Error
	if json.Unmarshal(out.Stdout, &said) == nil && (said.Code != 0 || said.Msg != "") {
		return &cni.Error{Code: said.Code, Err: errors.New(said.Msg), Details: said.Details, Relayed: true}
	}
	how := fmt.Sprintf("exited with status %d and no CNI error", out.Status.ExitStatus())
	if out.Status.Signaled() {
		how = fmt.Sprintf("was ended by signal %d (%v)", out.Status.Signal(), out.Status.Signal())
	}
	// A Go panic and a shell's complaint both say the most at their start.
	printed := bytes.TrimSpace(append(append(out.Stdout, '\n'), out.Stderr...))
	if len(printed) > 0 {
		how += fmt.Sprintf("; it printed %.1000q", printed)
	}
	return &cni.Error{Code: types.ErrInternal, Err: errors.New(how), Relayed: !out.Status.Signaled()}
}

// ParseResult reads what a plugin printed for ADD, both as libcni understands
// it and as JSON with nothing dropped. A result without a version has the config's.
func ParseResult(stdout []byte, version string) (types.Result, []byte, error) {
	var keys cni.Object
	if err := json.Unmarshal(stdout, &keys); err != nil {
		return nil, nil, fmt.Errorf("printed %.200q, which is not a CNI result: %w", stdout, err)
	}
	if keys == nil {
		keys = cni.Object{}
	}
	var own string
	if cni.Get(keys, "cniVersion", &own) == nil && own != "" {
		version = own
	}
	keys["cniVersion"] = cni.Quote(version)
	whole := keys.JSON()
	result, err := create.Create(version, whole)
	if err != nil {
		return nil, nil, fmt.Errorf("printed a malformed CNI result: %w", err)
	}
	return result, whole, nil
}

// Convert returns a result in another version of the specification.
func Convert(result []byte, from, to string) ([]byte, error) {
	parsed, _, err := ParseResult(result, from)
	if err == nil {
		parsed, err = parsed.GetAsVersion(to)
	}
	if err != nil {
		return nil, fmt.Errorf("converting a result from CNI %s to %s: %w", from, to, err)
	}
	return json.Marshal(parsed)
}
