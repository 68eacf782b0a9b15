package install

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/reconcile"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/site"
)

// UpdateBridge is for after an install on a node. If the config has the OVS network, it makes that config the one in
// force, repairs the bridge if there is one yet, and sees that an agent goes on doing so. A failure is a warning, since
// the config is installed. So is each of the node's firewall rules that stops the pods.
func (r *Result) UpdateBridge(ctx context.Context, o Options) {
	list, err := conflist.Load(r.Config)
	if err != nil || list.OVS() == nil {
		return
	}
	config, err := ovsconfig.Parse(list.OVS())
	if err != nil {
		return // install has refused it
	}
	pods := site.New(list.Name, config, filepath.SplitList(o.BinDir)).From(r.Config)
	if err := r.updateBridge(ctx, pods); err != nil {
		r.Warnings = append(r.Warnings, fmt.Sprintf("The bridge is not as the config says: %v.", err))
	}
	if r.Agent, err = r.startRepairer(ctx, o, pods); err != nil {
		r.Agent, r.Warnings = "", append(r.Warnings, fmt.Sprintf("The service that repairs the network did not start: %v. Run sluice-agent yourself.", err))
	}
	for _, block := range reconcile.Blocks(ctx, pods) {
		r.Warnings = append(r.Warnings, fmt.Sprintf("The node's firewall is in the way: %s.", block))
	}
}

func (r *Result) updateBridge(ctx context.Context, pods *site.Network) error {
	if err := pods.Declare(ctx); err != nil {
		return err
	}
	if found, err := reconcile.Inspect(ctx, pods); err != nil || !found.HasBridge && found.Pods == 0 {
		return err
	}
	outcome := reconcile.Repair(ctx, pods)
	if len(outcome.Repaired) > 0 {
		r.Repaired = description.Summary(outcome.Repaired)
	}
	return outcome.Err
}

// removeBridges takes down the OVS network that was installed, and any that an earlier uninstall
// has left. It passes over those that a config still has. It warns of each that stays, and returns the same as an error.
func (p *plan) removeBridges(ctx context.Context) (stays error) {
	var candidates []*site.Network
	var done []string
	for _, file := range p.folder.Files {
		if file.Err != nil {
			continue
		}
		if config, err := ovsconfig.Parse(file.List.OVS()); err == nil && file.Ours {
			candidates = append(candidates, site.New(file.List.Name, config, nil))
		} else if err == nil {
			done = append(done, config.Bridge)
		}
	}
	installed := len(candidates)
	for i, pods := range append(candidates, reconcile.Find(ctx)...) {
		if slices.Contains(done, pods.Config.Bridge) {
			continue
		}
		if done = append(done, pods.Config.Bridge); i < installed && !p.DryRun && !reconcile.HasPods(ctx, pods) {
			await(ctx, agentLimit, func() bool { return !pods.HasAgent() })
		}
		var err error
		switch what := fmt.Sprintf("the bridge %s, with its routes, firewall rules and state", pods.Config.Bridge); {
		case reconcile.HasPods(ctx, pods):
			err = reconcile.ErrHasPods
		case pods.HasAgent() && (!p.DryRun || i >= installed):
			err = errors.New("a sluice-agent still looks after it")
		case p.DryRun:
			p.Removed = append(p.Removed, what)
		default:
			if err = reconcile.Remove(ctx, pods); err == nil {
				p.Removed = append(p.Removed, what)
			}
		}
		if err != nil {
			p.warnf("The bridge %s stays, since %v. Uninstall again when that is no longer so.", pods.Config.Bridge, err)
			stays = fmt.Errorf("the bridge %s stays, since %w; uninstall again when that is no longer so", pods.Config.Bridge, err)
		}
	}
	return stays
}
