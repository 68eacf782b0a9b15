// Package nriplugin is sluice-nri, which has containers start in turn on a node with no agent.
// The runtime starts it, or "sluicectl install" does for a runtime that is running already.
package nriplugin

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gofrs/flock"

	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
	"github.com/sluice-cni/sluice/pkg/internal/install/nrifiles"
	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
	"github.com/sluice-cni/sluice/pkg/internal/meta/nri"
	"github.com/sluice-cni/sluice/pkg/internal/sys/dirwatch"
)

// Main runs the plugin until it is uninstalled or upgraded, or until SIGTERM, and returns its exit status.
func Main(stderr io.Writer) int {
	log := slog.New(slog.NewTextHandler(stderr, nil))
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	if err := run(ctx, log); err != nil && !errors.Is(err, context.Canceled) {
		log.Error("stopped", "err", err)
		return 1
	}
	return 0
}

func run(ctx context.Context, log *slog.Logger) error {
	folders, err := nrifiles.ReadFolders()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var config atomic.Pointer[metaconfig.Config]
	look := func() {
		if now, _ := nrifiles.ReadFolders(); now != folders || !nrifiles.IsThisProgram() {
			cancel()
		}
		if c, err := inForce(folders.ConfDir); err == nil { // a config that is being rewritten leaves the last
			config.Store(c)
		}
	}
	look()
	go dirwatch.Watcher{Dir: folders.ConfDir, Debounce: 20 * time.Millisecond, Poll: 2 * time.Second}.Run(ctx, look)

	options := nri.Options{Config: config.Load, BinDir: folders.BinDir, Log: log}
	if nri.Launched() {
		return nri.Serve(ctx, options)
	}
	// Each install starts one, and one is enough.
	alone := flock.New(filepath.Dir(nrifiles.Config), flock.SetFlag(os.O_RDONLY))
	defer func() { _ = alone.Close() }()
	waiting, stopWaiting := context.WithTimeout(ctx, 5*time.Second) // for one of an earlier release to end
	defer stopWaiting()
	if locked, _ := alone.TryLockContext(waiting, 50*time.Millisecond); locked {
		nri.Run(ctx, options)
	}
	return nil
}

// inForce returns nil if no config runs the meta-plugin.
func inForce(confDir string) (*metaconfig.Config, error) {
	folder, err := conflist.Read(confDir)
	if err != nil {
		return nil, err
	}
	switch file := folder.Sluice(); {
	case file == nil:
		return nil, nil
	case file.Err != nil:
		return nil, file.Err
	default:
		return file.List.Wrapper()
	}
}
