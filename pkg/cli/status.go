package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-cni/sluice/pkg/internal/install"
	"github.com/sluice-cni/sluice/pkg/internal/install/status"
	"github.com/sluice-cni/sluice/pkg/internal/kube"
	"github.com/sluice-cni/sluice/pkg/internal/kube/clusterstatus"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/report"
)

type statusFlags struct {
	status.Options
	user                   *kube.User
	asJSON, watch, cluster bool
}

func newStatusCommand() *cobra.Command {
	var f statusFlags
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Say whether Sluice is healthy, and who is running and waiting",
		Long: `Say whether Sluice is healthy, and who is running and waiting.

It checks that our config is the one in force, that the config it wraps has not
changed, that the plugins and Open vSwitch are there, and how full the subnets
are. It only reads, so it never holds up a pod. Unhealthy is exit status 1.

With --cluster it does so on every node, for which it needs to exec in the agents' pods.`,
		Example: `  sudo sluicectl status

  # Every node, from anywhere that kubectl works
  sluicectl status --cluster

  # Follow a burst of pods; Ctrl-C ends it
  sudo sluicectl status --watch

  # How many are waiting?
  sudo sluicectl status --json | jq .waiting`,
		RunE: f.run,
	}
	addNodeFlags(cmd, &f.ConfDir, &f.BinDir, &f.asJSON)
	cmd.Flags().BoolVarP(&f.watch, "watch", "w", false, "look again every second (with --cluster, every 10), until interrupted; with --json, print one line each time")
	cmd.Flags().BoolVar(&f.cluster, "cluster", isKubectlPlugin(), "look at every node of a Kubernetes cluster, and not at this machine")
	f.user = kube.NewUser(cmd.Flags())
	return cmd
}

func (f *statusFlags) run(cmd *cobra.Command, _ []string) (err error) {
	if flags := cmd.Flags(); flags.Changed("conf-dir") || flags.Changed("bin-dir") {
		if f.cluster && flags.Changed("cluster") {
			return usagef("--conf-dir and --bin-dir have no effect with --cluster: leave them out")
		}
		f.cluster = false
	}
	if f.cluster {
		return f.runOnCluster(cmd)
	}
	if name := f.user.GivenFlag(); name != "" {
		return usagef("--%s needs --cluster", name)
	}
	if f.SourceDir, err = install.OwnDir(); err != nil {
		return err
	}
	return f.repeat(cmd.Context(), time.Second, func(ctx context.Context) (bool, error) {
		s := status.Take(ctx, f.Options)
		return s.Healthy, show(f, cmd, s, s.Time, func(out *console.Writer) {
			const otherLines = 10 // with some to spare for details that wrap
			maxCalls := math.MaxInt
			if f.watch {
				maxCalls = max(1, out.Height()-len(s.Checks)-otherLines)
			}
			s.Write(out, maxCalls)
		})
	})
}

func (f *statusFlags) runOnCluster(cmd *cobra.Command) error {
	session, err := f.user.Connect()
	if err != nil {
		return fmt.Errorf("%w; to look at this machine, pass --cluster=false", err)
	}
	return f.repeat(cmd.Context(), 10*time.Second, func(ctx context.Context) (bool, error) {
		c, err := clusterstatus.Take(ctx, session)
		if err != nil {
			return false, err
		}
		return c.Healthy, show(f, cmd, c, c.Time, c.Write)
	})
}

// repeat looks once or, with --watch, until interrupted. It then ends with the verdict of its last complete look.
func (f *statusFlags) repeat(ctx context.Context, pause time.Duration, look func(context.Context) (healthy bool, err error)) error {
	for verdict := errShown; ; {
		healthy, err := look(ctx)
		if err != nil && ctx.Err() != nil {
			return verdict
		} else if err != nil {
			return err
		}
		if verdict = errShown; healthy {
			verdict = nil
		}
		if !f.watch {
			return verdict
		}
		select {
		case <-ctx.Done():
			return verdict
		case <-time.After(pause):
		}
	}
}

func show[T any](f *statusFlags, cmd *cobra.Command, value T, at time.Time, write func(*console.Writer)) error {
	out := console.New(cmd.OutOrStdout())
	switch {
	case cmd.Context().Err() != nil: // the look is not whole
		return cmd.Context().Err()
	case f.asJSON && f.watch:
		return json.NewEncoder(cmd.OutOrStdout()).Encode(value)
	case f.asJSON:
		return printJSON(cmd, value)
	case f.watch:
		out.Clear()
		out.Linef("%s UTC", report.Stamp(at))
		write(out)
		out.Linef("")
	default:
		write(out)
	}
	return out.Err()
}
