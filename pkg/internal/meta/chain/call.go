package chain

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/cni/invoke"
	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
)

// A Builtin is a delegate that runs in this process, which saves starting one.
type Builtin struct {
	// Serve calls any plugins of its own through the Caller.
	Serve func(context.Context, *cni.Request, invoke.Caller) ([]byte, error)
	// CheckLater returns an error if a later delegate's result shows that it has
	// undone what the built-in's own result promises. It may be nil.
	CheckLater func(own, later []byte) error
}

// builtinGrace is how long a built-in delegate has to notice that its time is up.
const builtinGrace = 500 * time.Millisecond

// call runs one delegate under its time limit. The error names the delegate.
func (c *Chain) call(ctx context.Context, command string, d metaconfig.Delegate, prev json.RawMessage) (stdout []byte, err error) {
	key, limit := "delegateTimeout", c.Config.DelegateTimeout
	if command == cni.Del {
		key, limit = "deleteTimeout", c.Config.DeleteTimeout
	}
	own, cancel := context.WithTimeout(ctx, limit)
	defer cancel()

	if c.Begins != nil {
		c.Begins(d.Type)
	}
	start := time.Now()
	env, config := c.Request.Env.With("CNI_COMMAND", command), c.configFor(command, d, prev)
	if builtin, ok := c.Builtins[d.Type]; ok {
		stdout, err = c.callBuiltin(own, builtin, env, config)
	} else {
		stdout, err = c.Caller.Call(own, d.Type, env, config)
	}
	c.Steps = append(c.Steps, Step{Type: d.Type, Took: time.Since(start)})

	switch {
	case err == nil:
		return stdout, nil
	case ctx.Err() != nil:
		return nil, cni.Timeoutf("delegate %q did not answer %s in time and was ended: see what it waits for", d.Type, command)
	case own.Err() != nil:
		return nil, cni.Timeoutf("delegate %q did not finish %s within %s (%v) and was ended: see what it waits for, or raise the limit", d.Type, command, key, limit)
	default:
		return nil, fmt.Errorf("delegate %q: %w", d.Type, err)
	}
}

// configFor adds to a delegate's entry what libcni adds to a plugin's.
func (c *Chain) configFor(command string, d metaconfig.Delegate, prev json.RawMessage) cni.Object {
	config := maps.Clone(d.Keys)
	inherited := []string{"name", "cniVersion"}
	if command == cni.GC {
		inherited = append(inherited, cni.AttachmentKeys...)
	}
	for _, key := range inherited {
		if value, ok := c.Request.Config[key]; ok {
			config[key] = value
		}
	}
	if prev != nil {
		config["prevResult"] = prev
	}
	if args := c.Config.RuntimeConfigFor(d); len(args) > 0 && command != cni.GC && command != cni.Status {
		config["runtimeConfig"] = args.JSON()
	}
	return config
}

// callBuiltin contains a built-in delegate as a process boundary would: a panic
// is an error, and one stuck in the kernel is left behind, to end with us.
func (c *Chain) callBuiltin(ctx context.Context, builtin Builtin, env cni.Env, config cni.Object) ([]byte, error) {
	req, err := cni.NewRequest(env, config)
	if err != nil {
		return nil, err
	}
	type answer struct {
		stdout []byte
		err    error
	}
	done := make(chan answer, 1)
	go func() {
		defer func() {
			if cause := recover(); cause != nil {
				done <- answer{err: fmt.Errorf("crashed, which is a bug in Sluice: %v", cause)}
			}
		}()
		stdout, err := builtin.Serve(ctx, req, c.Caller)
		done <- answer{stdout, err}
	}()
	select {
	case a := <-done:
		return a.stdout, a.err
	case <-ctx.Done():
	}
	select {
	case a := <-done:
		return a.stdout, a.err
	case <-time.After(builtinGrace):
		return nil, ctx.Err()
	}
}
