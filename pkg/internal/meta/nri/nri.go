// Package nri is the plugin through which the runtime asks about each container that it creates. All
// of a node's NRI calls share one lock and get two seconds, so the plugin never waits. It gives
// the container a hook that does, or refuses it until the kubelet comes back, which counts no restart.
//
// The agent runs it, and so does sluice-nri on a node with no agent. No container needs it.
package nri

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/containerd/nri/pkg/stub"

	"github.com/sluice-cni/sluice/pkg/internal/meta/config"
)

// Where runtimes listen for plugins, and the index and name that ours has there.
const (
	Socket = "/run/nri/nri.sock"
	Index  = "90"
	Name   = "sluice"
)

// reconnectEvery is how often a runtime that is down, or has no NRI, is tried.
const reconnectEvery = time.Second

// Options configure the plugin.
type Options struct {
	// Config returns the sluice entry in force, or nil.
	Config func() *config.Config
	// BinDir lists the folders that may have the sluice plugin, as this process sees them.
	BinDir string
	// InPod says that those are mounts, which have other paths on the node. PodUID is then that pod's.
	InPod  bool
	PodUID string
	Log    *slog.Logger
}

func (o Options) pacing() *config.Config {
	if c := o.Config(); c != nil && c.Pace {
		return c
	}
	return nil
}

// Run keeps the plugin connected while pacing is on, until ctx ends.
func Run(ctx context.Context, o Options) {
	var last string
	for {
		if o.pacing() != nil {
			if err := Serve(ctx, o); err != nil && ctx.Err() == nil && err.Error() != last {
				last = err.Error()
				o.Log.Info("only ADDs are paced until the runtime's NRI answers", "cause", err)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(reconnectEvery):
		}
	}
}

// Serve is one connection, which lasts until the runtime closes it or ctx ends. If the
// runtime has started this process, it is the connection that came with that.
func Serve(ctx context.Context, o Options) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	p := &plugin{Options: o, wake: make(chan struct{}, 1)}
	options := []stub.Option{
		stub.WithLogger(quiet{o.Log}), stub.WithSocketPath(Socket), stub.WithPluginName(Name),
		stub.WithOnClose(func() { end(errors.New("the runtime has closed the connection")) }),
	}
	if !Launched() {
		options = append(options, stub.WithPluginIdx(Index))
	}
	connection, err := stub.New(p, options...)
	if err != nil {
		return err
	}
	// Start does not return if the runtime goes away in its midst.
	go func() {
		if err := connection.Start(ctx); err != nil {
			end(err)
		}
		<-ctx.Done()
		connection.Stop()
	}()
	p.watch(ctx)
	return context.Cause(ctx)
}

// quiet passes on only what the library says is wrong.
type quiet struct{ log *slog.Logger }

func (quiet) Debugf(context.Context, string, ...any) {}
func (quiet) Infof(context.Context, string, ...any)  {}
func (quiet) Warnf(context.Context, string, ...any)  {}
func (q quiet) Errorf(_ context.Context, format string, args ...any) {
	q.log.Warn("NRI: " + fmt.Sprintf(format, args...))
}
