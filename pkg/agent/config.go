package agent

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/site"
	"github.com/sluice-cni/sluice/pkg/internal/sys/dirwatch"
)

// A config is what the agent takes from the node's config that runs Sluice.
type config struct {
	wrapper    *metaconfig.Config // nil if sluice-ovs runs unwrapped
	ovs        *ovsconfig.Config  // nil without sluice-ovs, as is network
	network    *site.Network
	networkKey string // differs if network does
}

// followConfig keeps the log's and the network's loops in step with the config folder.
func (a *agent) followConfig(ctx context.Context) {
	var log, network task
	defer log.follow(ctx, "", nil)
	defer network.follow(ctx, "", nil)
	watcher := dirwatch.Watcher{Dir: a.confDir, Debounce: 20 * time.Millisecond, Poll: 2 * time.Second}
	watcher.Run(ctx, func() {
		installing := errors.Is(a.health.get(partInstall), errStarting)
		c, err := a.readConfig()
		if installing && err != nil {
			err = errStarting // a new node has no config of ours yet
		}
		if c != nil {
			if c.networkKey != network.key && c.network != nil {
				network.follow(ctx, "", nil)
				// Set here and not by the loop, so that no probe finds the agent ready in between.
				a.health.starting(partOVS)
				if a.nodes != nil {
					a.health.starting(partPeers)
				}
				if a.nodes != nil && c.ovs.Encryption != model.Unencrypted {
					a.health.starting(partKey)
				}
				if a.enforcesPolicies(c) {
					a.health.starting(partPolicies)
				}
			}
			// A log is read on after its config has gone, for the calls still under way.
			if w := c.wrapper; w != nil {
				a.useLog(w)
				log.follow(ctx, w.LogFile, func(ctx context.Context) { a.followLog(ctx, w.LogFile) })
			}
			a.config.Store(c) // first, so that the network has its metrics by the time that it reports
			network.follow(ctx, c.networkKey, func(ctx context.Context) { a.reconcileNetwork(ctx, c) })
		}
		a.health.set(partConfig, err)
	})
}

// readConfig returns an error unless the runtime uses Sluice. It returns no
// config if the one that it had should stay: pods that run are better served by
// the last good config than by none. For their sake too, a config that another
// has outranked is still followed.
func (a *agent) readConfig() (*config, error) {
	folder, err := conflist.Read(a.confDir)
	if err != nil {
		return nil, err
	}
	file, picked := folder.Sluice(), folder.Picked()
	switch {
	case file == nil && picked != nil && picked.Err != nil:
		return nil, picked.Err
	case file == nil:
		return &config{}, fmt.Errorf("no config in %s runs Sluice: install it, or check --conf-dir", a.confDir)
	case file.Err != nil:
		return nil, file.Err
	}

	c := &config{}
	if c.wrapper, err = file.List.Wrapper(); err != nil {
		return nil, fmt.Errorf("%s: %w", file.Path, err)
	}
	if entry := file.List.OVS(); entry != nil {
		if c.ovs, err = ovsconfig.Parse(entry); err != nil {
			return nil, fmt.Errorf("%s: %w", file.Path, err)
		}
		c.network = site.New(file.List.Name, c.ovs, filepath.SplitList(a.binDir)).From(file.Path)
		c.networkKey = file.Path + "\n" + file.List.Name + "\n" + string(entry)
	}
	if _, err := file.List.Review(); err != nil {
		return c, fmt.Errorf("%s: %w", file.Path, err)
	}
	if multus := folder.Multus(); picked.Path != file.Path && (multus == nil || !multus.List.Adopts(file.List)) {
		return c, fmt.Errorf("the runtime uses %s and not %s, which runs Sluice", picked.Path, file.Path)
	}
	return c, nil
}
