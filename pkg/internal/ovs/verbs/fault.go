package verbs

import (
	"errors"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/reconcile"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
)

// A fault is an error that repairing the bridge may put right.
type fault struct{ error }

func (f fault) Unwrap() error { return f.error }

// asFault marks an error as one. It leaves nil as it is.
func asFault(err error) error {
	if err == nil {
		return nil
	}
	return fault{err}
}

const maxAttempts = 5

// orRepair runs a step. If that finds a fault, it repairs the node and runs the step again.
func (a addition) orRepair(step func() error) error {
	for attempt := 1; ; attempt++ {
		err := step()
		if _, ok := errors.AsType[fault](err); !ok || attempt == maxAttempts || a.Ctx.Err() != nil {
			return err
		}
		a.stopwatch.begin(stepRepair)
		a.OVS.Disconnect()
		done, err := reconcile.RepairOnce(a.Ctx, a.Caller, *a.repairs)
		if err != nil {
			return err
		}
		if *a.repairs = done.Repairs; done.InForce.Fingerprint != a.Fingerprint {
			return newerConfig{done.InForce}
		}
		if err := a.OVS.DialDB(); err != nil {
			return err
		}
	}
}

// A newerConfig is the error of an ADD that has found another config than its own in force.
type newerConfig struct{ description.Network }

func (newerConfig) Error() string { return errConfigChanged.Error() }
func (newerConfig) Unwrap() error { return errConfigChanged }

var errConfigChanged = cni.Errorf(types.ErrTryAgainLater,
	"the node's addresses have changed since this call's config was read: try again, and restart Multus if it keeps the old config")

// byConfigInForce starts the steps anew if they meet a newer config, so that none of them works by two.
func (a addition) byConfigInForce(steps func(addition) (added, error)) (added, error) {
	for attempt := 1; ; attempt++ {
		done, err := steps(a)
		newer, ok := errors.AsType[newerConfig](err)
		if !ok || attempt == maxAttempts || newer.Config.IPAM != a.Caller.Plugin.Type {
			return done, err
		}
		a.OVS.Reset(a.Ctx) // an undo has given it a time limit of its own
		if err := a.OVS.DialDB(); err != nil {
			return done, err
		}
		a.call = a.on(a.By(newer.Network, state.Config{}))
	}
}

// checkConfig returns an error unless the bridge was last repaired for this ADD's config, and wants no repair now.
func (a addition) checkConfig(table *state.Table) error {
	if table.RepairedFor(a.Fingerprint) {
		return nil
	}
	if !table.WantsRepair() {
		text, err := a.Store.ConfigText()
		if err != nil {
			return err
		}
		if newest := a.Newest(text); table.IsFor(newest.Fingerprint) {
			return newerConfig{newest.Network}
		}
	}
	return fault{reconcile.ErrNotSetUp}
}
