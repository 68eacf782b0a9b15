package cli

import (
	"fmt"
	"io"
	"path/filepath"
	"runtime/debug"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-cni/sluice/pkg/internal/kube"
	"github.com/sluice-cni/sluice/pkg/internal/kube/starts"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/report"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/timeline"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/waterfall"
	"github.com/sluice-cni/sluice/pkg/timing"
)

type reportFlags struct {
	filterFlags
	output  reportOutput
	confDir string
	top     int
	cluster bool
	slow    time.Duration
	user    *kube.User
}

func newReportCommand() *cobra.Command {
	var f reportFlags
	cmd := &cobra.Command{
		Use:   "report [--cluster | LOG...]",
		Short: "Say why pods are slow, and where the time went",
		Long: `Say why pods are slow, and where the time went.

With --cluster it follows each pod from its creation until it is Ready, by the
API server and every node's timing log. Those are the pods of the last hour and
any that are still starting, unless --since says otherwise.

Without, it says whether the network is the cause, from this node's timing log or
each LOG. A log's rotated files are read with it. A LOG of - is standard input.
Damaged lines are counted and skipped.`,
		Example: `  # The whole cluster, from anywhere that kubectl works
  sluicectl report --cluster

  # One workload, as a page with a bar for each pod
  sluicectl report --cluster --namespace shop --pod 'web-*' --html report.html

  # The network on this node in the last hour, and on another
  sluicectl report --since 1h
  ssh node-2 cat /var/log/sluice/timing.jsonl | sluicectl report -`,
		RunE: f.run,
	}
	flags := cmd.Flags()
	addConfDirFlag(cmd, &f.confDir)
	f.addFlags(cmd)
	f.output.addFlags(cmd)
	flags.IntVar(&f.top, "top", 10, "list `N` slowest pods, causes, nodes and bursts")
	flags.BoolVar(&f.cluster, "cluster", false, "report on each pod's whole start, on every node of a Kubernetes cluster")
	flags.DurationVar(&f.slow, "slow", timeline.DefaultSlow, "with --cluster, a pod that takes this `DURATION` to start is slow")
	f.user = kube.NewUser(flags)
	return cmd
}

func (f *reportFlags) run(cmd *cobra.Command, args []string) error {
	filter, err := f.filter(time.Now())
	switch {
	case err != nil:
		return err
	case f.top < 1 || f.top > 1000:
		return usagef("--top is %d: use 1 to 1000", f.top)
	case f.slow < time.Second:
		return usagef("--slow is %v: use 1s or more, since Kubernetes keeps whole seconds", f.slow)
	case f.cluster && len(args) > 0:
		return usagef("--cluster reads the nodes' logs and takes no %q: choose a cluster with --context", args[0])
	case !f.cluster && f.user.GivenFlag() != "":
		return usagef("--%s needs --cluster", f.user.GivenFlag())
	case !f.cluster && cmd.Flags().Changed("slow"):
		return usagef("--slow needs --cluster")
	case strings.Contains(filepath.Base(f.output.html), ".jsonl") && filepath.Ext(f.output.html) != ".html":
		return f.wouldOverwrite()
	}
	if err := f.output.check(); err != nil {
		return err
	}
	// What stays in memory has few pointers, so collecting often is cheap.
	defer debug.SetGCPercent(debug.SetGCPercent(20))
	if f.cluster {
		return f.reportCluster(cmd, filter)
	}
	return f.reportLogs(cmd, args, filter)
}

// wouldOverwrite is for those who take --html for a switch, and put a log after it.
func (f *reportFlags) wouldOverwrite() error {
	return usagef("--html would overwrite the log %s: name the page to write, as in --html report.html", f.output.html)
}

func (f *reportFlags) reportCluster(cmd *cobra.Command, filter report.Filter) error {
	session, err := f.user.Connect()
	if err != nil {
		return err
	}
	said := console.New(cmd.ErrOrStderr())
	r, err := starts.Gather(cmd.Context(), session, starts.Options{Filter: filter, Slow: f.slow, Progress: said.Progress})
	if said.Progress(""); err != nil {
		return orInterrupted(err)
	}
	return write(cmd, f.output, r, func(out *console.Writer) { r.Write(out, f.top) }, func(w io.Writer) error { return waterfall.WriteStarts(w, r, f.top) })
}

func (f *reportFlags) reportLogs(cmd *cobra.Command, args []string, filter report.Filter) error {
	logs, err := openLogs(args, f.confDir, cmd.InOrStdin())
	defer logs.close()
	if logs.include(f.output.html) {
		return f.wouldOverwrite()
	} else if err != nil {
		return err
	}
	sums, page := report.New(), new(waterfall.Page)
	sums.Top, sums.Multus = f.top, len(args) == 0 && underMultus(f.confDir)
	input, err := logs.read(cmd.Context(), func(r timing.Record) {
		if !filter.Match(&r) {
			return
		}
		if sums.Add(r); f.output.html != "" {
			page.Add(r)
		}
	})
	if err != nil {
		return orInterrupted(err)
	}
	if input.Records+input.Newer == 0 && input.Damaged > 0 {
		return fmt.Errorf("no line is a timing record, starting with %s: name a log that the sluice plugin wrote, with one JSON record a line", input.FirstDamaged)
	}
	r := sums.Report()
	r.Input = input
	return write(cmd, f.output, r, func(out *console.Writer) { r.Write(out, f.top) }, func(w io.Writer) error { return page.Write(w, &r, f.top) })
}
