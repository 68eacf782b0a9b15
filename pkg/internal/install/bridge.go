package install

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/network"
)

// UpdateBridge is for after an install, where no agent may follow. If the config
// has the OVS network, it makes that config the one in force, and repairs the
// bridge if there is one yet. A failure is a warning, since the config is installed.
func (r *Result) UpdateBridge(ctx context.Context, binDir string) {
	list, err := conflist.Load(r.Config)
	if err != nil || list.OVS() == nil {
		return
	}
	config, err := ovsconfig.Parse(list.OVS())
	if err == nil {
		err = r.updateBridge(ctx, network.New(list.Name, config, filepath.SplitList(binDir)).From(r.Config))
	}
	if err != nil {
		r.Warnings = append(r.Warnings, fmt.Sprintf("The bridge is not as the config says: %v.", err))
	}
}

func (r *Result) updateBridge(ctx context.Context, pods *network.Network) error {
	if err := pods.Declare(ctx); err != nil {
		return err
	}
	if found, err := pods.Inspect(ctx); err != nil || !found.HasBridge && found.Pods == 0 {
		return err
	}
	outcome := pods.Repair(ctx)
	if len(outcome.Repaired) > 0 {
		r.Repaired = description.Summary(outcome.Repaired)
	}
	return outcome.Err
}
