// Package chain runs the meta-plugin's delegates as libcni would have run them
// unwrapped, adding time limits and rollback.
package chain

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/cni/invoke"
	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
)

// A Step is one delegate's part of a call.
type Step struct {
	Type string
	Took time.Duration
}

// A Chain serves one call. It is not safe for concurrent use.
type Chain struct {
	Request  *cni.Request
	Config   *metaconfig.Config
	Caller   invoke.Caller
	Builtins map[string]Builtin
	// IsIdle, if set, picks the delegates that are not run, given the config that they would get.
	IsIdle func(command, plugin string, config cni.Object) bool
	// Begins, if set, is told of each delegate that is run.
	Begins func(plugin string)

	Steps    []Step        // filled in by Run
	Rollback time.Duration // likewise
}

// Run passes the call to the delegates. Only ADD has a result.
func (c *Chain) Run(ctx context.Context) ([]byte, error) {
	prev := c.Request.Config["prevResult"]
	switch c.Request.Command {
	case cni.Add:
		return c.add(ctx, prev)
	case cni.Del:
		return nil, c.del(ctx, c.Config.Delegates, prev)
	case cni.GC:
		return nil, c.gc(ctx)
	case cni.Status:
		return nil, c.status(ctx)
	default:
		return nil, c.check(ctx, prev)
	}
}

func (c *Chain) add(ctx context.Context, prev json.RawMessage) (result []byte, err error) {
	checkLater := func([]byte) error { return nil }
	for i, d := range c.Config.Delegates {
		if i > 0 && c.skips(cni.Add, d) { // the first has no result to pass on
			continue
		}
		if result, err = c.addOne(ctx, d, prev, i == len(c.Config.Delegates)-1); err != nil {
			// A built-in delegate has begun even if a plugin of its own is missing.
			if c.isBuiltin(d) || !errors.Is(err, invoke.ErrNotInstalled) {
				i++
			}
			return nil, c.rollBack(ctx, c.Config.Delegates[:i], prev, err)
		}
		if err := checkLater(result); err != nil {
			return nil, c.rollBack(ctx, c.Config.Delegates[:i+1], result, cni.Errorf(types.ErrInvalidNetworkConfig, "delegate %q %w", d.Type, err))
		}
		if check, own := c.Builtins[d.Type].CheckLater, result; check != nil {
			checkLater = func(later []byte) error { return check(own, later) }
		}
		prev = result
	}
	return result, nil
}

// AddsInProcess reports whether an ADD would run only built-in delegates, and those no IPAM plugin.
func (c *Chain) AddsInProcess() bool {
	for i, d := range c.Config.Delegates {
		if builtIn := c.isBuiltin(d) && !d.Keys.Has("ipam"); !builtIn && (i == 0 || !c.skips(cni.Add, d)) {
			return false
		}
	}
	return true
}

func (c *Chain) isBuiltin(d metaconfig.Delegate) bool {
	_, ok := c.Builtins[d.Type]
	return ok
}

func (c *Chain) skips(command string, d metaconfig.Delegate) bool {
	return c.IsIdle != nil && c.IsIdle(command, d.Type, c.configFor(command, d, nil))
}

// addOne returns the last delegate's result whole, for the runtime, and any
// other's as libcni would pass it to the next plugin.
func (c *Chain) addOne(ctx context.Context, d metaconfig.Delegate, prev json.RawMessage, last bool) ([]byte, error) {
	stdout, err := c.call(ctx, cni.Add, d, prev)
	if err != nil || c.isBuiltin(d) { // a built-in delegate's result needs no check
		return stdout, err
	}
	parsed, result, err := invoke.ParseResult(stdout, c.Request.Version)
	if err == nil && !last {
		result, err = json.Marshal(parsed)
	}
	if err != nil {
		return nil, fmt.Errorf("delegate %q: %w", d.Type, err)
	}
	return result, nil
}

func (c *Chain) rollBack(ctx context.Context, begun []metaconfig.Delegate, prev json.RawMessage, cause error) error {
	start, steps := time.Now(), c.Steps
	if !c.Request.AtLeast("0.4.0") {
		prev = nil // DEL had none before then
	}
	err := c.del(ctx, begun, prev)
	c.Steps, c.Rollback = steps, time.Since(start)
	if err != nil {
		return fmt.Errorf("%w; undoing the ADD failed too: %s", cause, err.Error())
	}
	return cause
}

func (c *Chain) del(ctx context.Context, delegates []metaconfig.Delegate, prev json.RawMessage) error {
	var errs []error
	mustRetry := false
	for _, d := range slices.Backward(delegates) {
		if c.skips(cni.Del, d) {
			continue
		}
		if _, err := c.call(ctx, cni.Del, d, prev); err != nil {
			errs = append(errs, err)
			mustRetry = mustRetry || !cni.AsError(err).Relayed || !c.Request.ReadsAsDone(err)
		}
	}
	if len(errs) == 0 {
		return nil
	}
	// A delegate's own "not found" reaches containerd as it would unwrapped,
	// unless it would hide another delegate's failure.
	first := cni.AsError(errs[0])
	first.Relayed = !mustRetry
	return first
}

// gc gives a null list only to the built-in delegates. CRI-O sends one at each start for a network
// under Multus, whose pods it does not know, and host-local would free the address of every one.
func (c *Chain) gc(ctx context.Context) error {
	isNull := func(key string) bool { return string(c.Request.Config[key]) == "null" }
	null := slices.ContainsFunc(cni.AttachmentKeys, isNull) && !slices.ContainsFunc(cni.AttachmentKeys, c.Request.Config.Has)
	var errs []error
	for _, d := range c.Config.Delegates {
		if null && !c.isBuiltin(d) {
			continue
		}
		_, err := c.call(ctx, cni.GC, d, nil)
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func (c *Chain) check(ctx context.Context, prev json.RawMessage) error {
	for _, d := range c.Config.Delegates {
		if c.skips(cni.Check, d) {
			continue
		}
		if _, err := c.call(ctx, cni.Check, d, prev); err != nil {
			return err
		}
	}
	return nil
}
