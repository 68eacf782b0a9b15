// Package upkeep keeps Sluice installed on a node whose config folder other
// programs change.
package upkeep

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/install"
	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
	"github.com/sluice-cni/sluice/pkg/internal/meta/source"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// ErrBackingOff means that our config is left out for now, because something
// keeps removing it. Each write makes the runtime reload, whereas pods start
// well enough without us.
var ErrBackingOff = errors.New("backing off")

// A Reconciler installs Sluice again at each [Reconciler.Sync]. It is not safe for
// concurrent use.
type Reconciler struct {
	Options install.Options // its Settings come from SettingsFile
	// SettingsFile and OVSFile, if named, each hold a JSON object: keys for the
	// sluice entry and for the sluice-ovs entry.
	SettingsFile, OVSFile string
	// PoolsFile, if named, holds pools of nodes by name. Labels gives this node's.
	PoolsFile string
	Labels    func(context.Context) (map[string]string, error)
	// Subnets, if set, asks for the Open vSwitch network and gives this node's
	// part of it. Otherwise the node's own network is wrapped.
	Subnets func() ([]netip.Prefix, error)
	// ServiceCIDRs sets that key of the sluice-ovs entry, unless OVSFile does.
	ServiceCIDRs []netip.Prefix
	// Peers is for an agent that leaves for good. They go in the config, which outlasts a reboot.
	Peers []model.Peer
	// NetworkPolicy sets that key of the sluice-ovs entry, unless OVSFile does.
	NetworkPolicy bool
	Log           *slog.Logger

	backoff  backoff
	warnings []string
	labels   map[string]string // as they were last known
}

// Sync brings the node in line with the folder and the settings as they are now.
func (r *Reconciler) Sync(ctx context.Context) error {
	before, err := conflist.Read(r.Options.ConfDir)
	if err != nil {
		return err
	}
	if until := r.backoff.check(before); !until.IsZero() {
		return fmt.Errorf("%w until %s: another program keeps removing or changing our config in %s, or adding one that sorts before it; find it, and set it to leave other configs alone",
			ErrBackingOff, until.Format(time.RFC3339), r.Options.ConfDir)
	}

	result, err := r.install(ctx)
	r.report(result)
	switch {
	case err == nil:
		r.backoff.installed(result.Config)
		stack, _ := source.Read(r.Options.ConfDir, "") // one that is being rewritten is read again at the next change
		stack.Note()
	case errors.Is(err, install.ErrCiliumExclusive):
		return fmt.Errorf("%w: %w", ErrBackingOff, err)
	case errors.Is(err, install.ErrChanged):
	case errors.Is(err, install.ErrBinDir):
		err = errors.Join(err, r.uninstall(ctx)) // no pod has started with our config, and none would
	case r.Subnets == nil && errors.Is(err, install.ErrRuntime):
		err = errors.Join(err, r.Unwrap(ctx)) // the node works without us, and not with us
	case r.Subnets == nil && ctx.Err() == nil:
		err = errors.Join(err, r.unwrap(ctx, stale))
	}
	return err
}

func (r *Reconciler) install(ctx context.Context) (install.Result, error) {
	options := r.Options
	settings, err := readSettings(r.SettingsFile)
	if err != nil {
		return install.Result{}, err
	}
	own, err := r.ownPool(ctx)
	if err != nil {
		return install.Result{}, err
	}
	maps.Copy(settings, own.Settings)
	options.Settings = settings.JSON()
	if r.Subnets == nil {
		return install.Wrap(ctx, options)
	}
	keys, err := r.ovsKeys(own.OVS.Settings)
	if err != nil {
		return install.Result{}, err
	}
	return install.OVS(ctx, options, install.Network{Keys: keys})
}

// Unwrap takes away the config that wraps the node's network. It leaves the
// plugins, which some runtimes need to delete the pods that were added with
// them, and it leaves an Open vSwitch network, without which no pod would start.
func (r *Reconciler) Unwrap(ctx context.Context) error {
	return r.unwrap(ctx, func(*conflist.Folder) bool { return true })
}

func (r *Reconciler) unwrap(ctx context.Context, when func(*conflist.Folder) bool) error {
	folder, err := conflist.Read(r.Options.ConfDir)
	if err != nil {
		return err
	}
	if ours := folder.Ours(); ours == nil || ours.Err != nil || ours.List.Marker.Source == "" || !when(folder) {
		return nil
	}
	return r.uninstall(ctx)
}

func (r *Reconciler) uninstall(ctx context.Context) error {
	r.backoff.installed("")
	result, err := install.Uninstall(ctx, r.Options, install.Removal{})
	r.report(result)
	return err
}

// stale reports whether our config lists a network that the node would no longer use.
// A source that cannot be read is most likely being rewritten.
func stale(folder *conflist.Folder) bool {
	wrapped := folder.Wrapped()
	return wrapped == nil || wrapped.Err == nil && wrapped.List.Digest() != folder.Ours().List.Marker.SHA256
}

func (r *Reconciler) report(result install.Result) {
	for _, change := range result.Changes {
		r.Log.Info("changed a file", "action", change.Action, "path", change.Path)
	}
	for _, warning := range result.Warnings {
		if !slices.Contains(r.warnings, warning) {
			r.Log.Warn(warning)
		}
	}
	r.warnings = result.Warnings
}
