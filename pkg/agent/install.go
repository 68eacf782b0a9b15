package agent

import (
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/install"
	"github.com/sluice-cni/sluice/pkg/internal/install/reconcile"
	"github.com/sluice-cni/sluice/pkg/internal/meta/podfacts"
	"github.com/sluice-cni/sluice/pkg/internal/sys/dirwatch"
)

// keepInstalled installs Sluice, and again after every change, until ctx ends.
func (a *agent) keepInstalled(ctx context.Context) error {
	own, err := install.OwnDir()
	if err != nil {
		return err
	}
	reconciler := &reconcile.Reconciler{
		Options:      install.Options{SourceDir: own, ConfDir: a.confDir, BinDir: a.binDir},
		SettingsFile: a.settings, OVSFile: a.ovsSettings, Log: a.log,
	}
	// The delay lets a network that removes its config and writes it anew finish first.
	watcher := dirwatch.Watcher{Dir: a.confDir, Debounce: 200 * time.Millisecond, Poll: time.Minute}
	if a.install == installOVS {
		reconciler.Subnets, watcher.Wake = a.nodes.Subnets, a.nodes.SubnetsChanged()
	}
	watcher.RunRetrying(ctx, 2*time.Second, func() bool {
		reconciler.NetworkPolicy = a.networkPolicy && a.mayInstallNetworkPolicy()
		err := reconciler.Sync(ctx)
		if ctx.Err() == nil {
			a.health.set(partInstall, err)
		}
		return err == nil && reconciler.NetworkPolicy == a.networkPolicy
	})
	if a.daemonSet == "" {
		return nil
	}
	return a.unwrapIfWithdrawn(reconciler)
}

// unwrapIfWithdrawn unwraps the node if no agent will come after this one, since our
// copy of the network's config would go stale. Across an upgrade, a
// reboot or an outage of the API server, the node stays wrapped.
func (a *agent) unwrapIfWithdrawn(reconciler *reconcile.Reconciler) error {
	asking, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	namespace, name, _ := strings.Cut(a.daemonSet, "/")
	withdrawn, err := a.kube.Withdrawn(asking, namespace, name, a.nodeName)
	if err != nil {
		a.log.Warn("leaving the node wrapped", "err", err)
	}
	if !withdrawn {
		return nil
	}
	a.log.Info("unwrapping, because the DaemonSet has left this node")
	removing, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return errors.Join(reconciler.Unwrap(removing), os.RemoveAll(string(podfacts.Node)))
}
