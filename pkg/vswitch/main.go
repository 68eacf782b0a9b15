// Package vswitch is sluice-switch, which runs Open vSwitch's two daemons in a pod.
//
// The kernel's datapath goes on forwarding the connections that it has cached while the daemons are
// down. A new ovs-vswitchd is kept from emptying that cache until the agent has put the flows back.
package vswitch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/sys/version"
)

const usage = `sluice-switch runs ovsdb-server and ovs-vswitchd, unless the node has its own. It
takes over from an earlier sluice-switch, which stands by until it is stopped.

Usage:
  sluice-switch [flags]

Flags:
`

type options struct {
	datapath, runDir, id string
	timeout              time.Duration
}

// Main runs the switch until SIGTERM or SIGINT, and returns its exit status.
func Main(args []string, stdout, stderr io.Writer) int {
	o := options{id: os.Getenv("POD_UID")}
	f := pflag.NewFlagSet("sluice-switch", pflag.ContinueOnError)
	f.SortFlags = false
	f.SetOutput(io.Discard)
	f.StringVar(&o.datapath, "datapath", ovsconfig.Kernel, "the `type` that the network uses: system, which needs the kernel's module, or netdev")
	f.StringVar(&o.runDir, "run-dir", ovsconfig.DefaultRunDir, "the `folder` of the daemons' sockets")
	f.DurationVar(&o.timeout, "timeout", time.Minute, "how long the switch may wait for its flows, and a daemon may hang")
	probe := f.Bool("started", false, "only exit with 0 if the one with this POD_UID has started the switch")
	showVersion, help := f.Bool("version", false, "print the version"), f.BoolP("help", "h", false, "print this help")

	err := f.Parse(args)
	switch {
	case err != nil:
	case *help:
		_, _ = fmt.Fprint(stdout, usage, f.FlagUsages())
		return 0
	case *showVersion:
		_, _ = fmt.Fprintln(stdout, "sluice-switch", version.String())
		return 0
	default:
		err = o.check(f.Args())
	}
	if err != nil {
		_, _ = fmt.Fprintf(stderr, "sluice-switch: %v\nRun 'sluice-switch --help' for usage.\n", err)
		return 2
	}

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	if *probe {
		err = checkStarted(o.id)
	} else {
		err = supervisor{o, slog.New(slog.NewTextHandler(stderr, nil)), stderr}.run(ctx)
	}
	if err != nil && ctx.Err() == nil {
		_, _ = fmt.Fprintln(stderr, "sluice-switch:", err)
		return 1
	}
	return 0
}

func (o options) check(rest []string) error {
	switch {
	case len(rest) > 0:
		return fmt.Errorf("unexpected argument %q", rest[0])
	case o.datapath != ovsconfig.Kernel && o.datapath != ovsconfig.Userspace:
		return fmt.Errorf("--datapath is %q: use system or netdev", o.datapath)
	case o.timeout <= 0:
		return errors.New("--timeout must be positive")
	}
	return nil
}
