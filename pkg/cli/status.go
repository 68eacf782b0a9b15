package cli

import (
	"encoding/json"
	"math"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-cni/sluice/pkg/internal/install"
	"github.com/sluice-cni/sluice/pkg/internal/install/status"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/report"
)

type statusFlags struct {
	status.Options
	asJSON, watch bool
}

func newStatusCommand() *cobra.Command {
	var f statusFlags
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Say whether Sluice is healthy, and who is running and waiting",
		Long: `Say whether Sluice is healthy, and who is running and waiting.

It checks that our config is the one in force, that the config it wraps has not
changed, that the plugins and Open vSwitch are there, and how full the subnets
are. It only reads, so it never holds up a pod. Unhealthy is exit status 1.`,
		Example: `  sudo sluicectl status

  # Follow a burst of pods; Ctrl-C ends it
  sudo sluicectl status --watch

  # How many are waiting?
  sudo sluicectl status --json | jq .waiting`,
		RunE: f.run,
	}
	addNodeFlags(cmd, &f.ConfDir, &f.BinDir, &f.asJSON)
	cmd.Flags().BoolVarP(&f.watch, "watch", "w", false, "look again every second, until interrupted; with --json, print one line each time")
	return cmd
}

func (f *statusFlags) run(cmd *cobra.Command, _ []string) (err error) {
	if f.SourceDir, err = install.OwnDir(); err != nil {
		return err
	}
	ctx := cmd.Context()
	// An interrupted watch exits with the status of its last complete check.
	verdict := errShown
	for {
		s := status.Take(ctx, f.Options)
		if ctx.Err() != nil {
			return verdict
		}
		if err := f.show(cmd, s); err != nil {
			return err
		}
		if verdict = errShown; s.Healthy {
			verdict = nil
		}
		if !f.watch {
			return verdict
		}
		select {
		case <-ctx.Done():
			return verdict
		case <-time.After(time.Second):
		}
	}
}

func (f *statusFlags) show(cmd *cobra.Command, s *status.Status) error {
	out := console.New(cmd.OutOrStdout())
	switch {
	case f.asJSON && f.watch:
		return json.NewEncoder(cmd.OutOrStdout()).Encode(s)
	case f.asJSON:
		return printJSON(cmd, s)
	case f.watch:
		out.Clear()
		out.Linef("%s UTC", report.Stamp(s.Time))
		const otherLines = 10 // with some to spare for details that wrap
		s.Write(out, max(1, out.Height()-len(s.Checks)-otherLines))
		out.Linef("")
	default:
		s.Write(out, math.MaxInt)
	}
	return out.Err()
}
