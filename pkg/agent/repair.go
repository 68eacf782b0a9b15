package agent

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/kube/policies"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/cluster"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/reconcile"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/site"
	"github.com/sluice-cni/sluice/pkg/internal/sys/dirwatch"
)

// repairOnly is the agent that "sluicectl install --ovs" starts. An upgrade replaces its program, and it
// starts anew. An uninstall removes that, and it ends, after it has seen off any pods that are left.
func repairOnly(ctx context.Context, o options, log *slog.Logger) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	running, err := os.Stat("/proc/self/exe")
	if err != nil {
		return err
	}
	ctx, end := context.WithCancel(ctx)
	defer end()
	a := &agent{options: o, log: log, health: health{log: log}}
	var repairs task
	var pods *site.Network
	var replaced, outlived bool
	dirwatch.Watcher{Dir: o.confDir, Debounce: 20 * time.Millisecond, Poll: time.Second}.Run(ctx, func() {
		installed, err := os.Stat(program)
		switch c, _ := a.readConfig(); {
		case errors.Is(err, fs.ErrNotExist) && pods != nil && reconcile.HasPods(ctx, pods):
			outlived = true
		case errors.Is(err, fs.ErrNotExist) || err == nil && !os.SameFile(running, installed):
			replaced = err == nil
			end()
		case c != nil:
			pods = c.network
			repairs.follow(ctx, c.networkKey, func(ctx context.Context) {
				// While one starts anew it seems to be gone, and an install may start another.
				locks := c.network.NewReservations()
				defer locks.Close()
				if locks.YieldsToRepairer() {
					log.Info("another agent repairs this network already")
					end()
					return
				}
				var logging sync.WaitGroup
				logging.Go(func() { a.logDrops(ctx, c.network, &policies.History{}) })
				reconcile.Loop{Network: c.network, Feed: cluster.NewFeed(), Report: a.logRepair}.Run(ctx)
				logging.Wait()
			})
		}
	})
	repairs.follow(ctx, "", nil)
	switch {
	case replaced:
		return syscall.Exec(program, os.Args, os.Environ())
	case outlived && !reconcile.HasPods(context.WithoutCancel(ctx), pods):
		return reconcile.Remove(context.WithoutCancel(ctx), pods)
	}
	return nil
}

func (a *agent) logRepair(o reconcile.Outcome) {
	switch {
	case o.New && o.Err == nil:
		a.log.Info("set up the Open vSwitch network")
	case o.New || len(o.Repaired) == 0:
	case o.ForPeers:
		a.log.Info("updated the tunnels to other nodes")
	default:
		a.log.Info("repaired the Open vSwitch network", "found", description.Summary(o.Repaired))
	}
	a.health.set(partOVS, o.Err)
}
