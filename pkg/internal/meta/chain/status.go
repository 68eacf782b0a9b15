package chain

import (
	"context"
	"time"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
	"github.com/sluice-cni/sluice/pkg/internal/sys/usage"
)

// A runtime that hears "no" from STATUS has its node marked NotReady, so a delegate that is slow must not pass for hung.
const (
	// hungAfter is how long one delegate may be silent on a node that has the CPU to run it.
	hungAfter = 4 * time.Second
	// statusLimit is for all of them on any node. After 30 s the kubelet calls the runtime down.
	statusLimit = 20 * time.Second
	sampleEvery = 250 * time.Millisecond
)

func (c *Chain) status(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, statusLimit)
	defer cancel()
	for _, d := range c.Config.Delegates {
		if err := c.statusOf(ctx, d); err != nil && cni.AsError(err).Timeout {
			return cni.Errorf(types.ErrPluginNotAvailable, "%w", err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (c *Chain) statusOf(ctx context.Context, d metaconfig.Delegate) error {
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	go func() {
		samples := time.NewTicker(sampleEvery)
		defer samples.Stop()
		for left := hungAfter; left > 0; {
			select {
			case <-ctx.Done():
				return
			case <-samples.C:
			}
			// Time counts by the share of a CPU that one more thread gets.
			runnable, _ := usage.Runnable()
			left -= sampleEvery * time.Duration(usage.CPUs()) / time.Duration(max(runnable, usage.CPUs()))
		}
		giveUp()
	}()
	_, err := c.call(ctx, cni.Status, d, nil)
	return err
}
