package cli

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-cni/sluice/pkg/internal/bench"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
)

type trafficFlags struct {
	benchFlags
	each time.Duration
}

func newTrafficCommand() *cobra.Command {
	var f trafficFlags
	cmd := &cobra.Command{
		Use:   "traffic",
		Short: "Measure TCP between pods, on throwaway nodes",
		Long: `Measure TCP between pods, on throwaway nodes.

It gives the throughput of one connection, the round-trip time and the new
connections a second: on one node and across two, with and without
NetworkPolicies, beside the reference bridge plugin. It needs root, and a
machine that is doing nothing else.`,
		Example: `  # On the kernel's datapath
  sudo sluicectl bench traffic --datapath system`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              f.run,
	}
	f.addCommon(cmd)
	cmd.Flags().DurationVar(&f.each, "time", time.Second, "take this `DURATION` over each figure")
	return cmd
}

func (f *trafficFlags) run(cmd *cobra.Command, _ []string) error {
	if f.each < time.Millisecond || f.each > time.Minute {
		return usagef("--time is %s: use 1ms to 1m", f.each)
	}
	if err := f.checkCommon(); err != nil {
		return err
	}
	if err := f.prepare(); err != nil {
		return err
	}
	show, erase := progressTo(cmd.ErrOrStderr(), f.settings.Rounds)
	f.settings.Progress = show
	result, err := bench.RunTraffic(cmd.Context(), f.settings, f.each)
	if erase(); err != nil {
		return err
	}
	if f.asJSON {
		return printJSON(cmd, result)
	}
	out := console.New(cmd.OutOrStdout())
	result.Write(out)
	return out.Err()
}
