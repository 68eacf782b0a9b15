package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/report"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/waterfall"
	"github.com/sluice-cni/sluice/pkg/timing"
)

type reportFlags struct {
	confDir, html    string
	asJSON           bool
	top              int
	since, until     string
	namespaces, pods []string
}

func newReportCommand() *cobra.Command {
	var f reportFlags
	cmd := &cobra.Command{
		Use:   "report [LOG...]",
		Short: "Say whether the network is why pods are slow, and where the time went",
		Long: `Say whether the network is why pods are slow, and where the time went.

With no LOG it reads this node's timing log. A log's rotated files are read
with it. A LOG of - is standard input. Damaged lines are counted and skipped.`,
		Example: `  # The last hour on this node
  sluicectl report --since 1h

  # One workload, as a page with a bar for each pod
  sluicectl report --namespace shop --pod 'web-*' --html report.html

  # Another node's log
  ssh node-2 cat /var/log/sluice/timing.jsonl | sluicectl report -`,
		RunE: f.run,
	}
	flags := cmd.Flags()
	addConfDirFlag(cmd, &f.confDir)
	flags.BoolVar(&f.asJSON, "json", false, "print JSON")
	flags.StringVar(&f.html, "html", "", "also write a self-contained page to `FILE`")
	flags.IntVar(&f.top, "top", 10, "list `N` slowest pods, causes of failure and bursts")
	flags.StringVar(&f.since, "since", "", "only calls from this `TIME` on: an age such as 30m or 2d, or '2026-01-02 15:04' in UTC")
	flags.StringVar(&f.until, "until", "", "only calls that began before this `TIME`")
	flags.StringSliceVarP(&f.namespaces, "namespace", "n", nil, "only pods in this Kubernetes `NAMESPACE`; a glob, repeatable")
	flags.StringSliceVar(&f.pods, "pod", nil, "only the pod with this `NAME` or namespace/name; a glob, repeatable")
	suggest(cmd, "since", "10m", "1h", "1d")
	suggest(cmd, "until", "10m", "1h", "1d")
	return cmd
}

func (f *reportFlags) filter(now time.Time) (report.Filter, error) {
	since, sinceErr := parseTime("--since", f.since, now)
	until, untilErr := parseTime("--until", f.until, now)
	filter := report.Filter{Since: since, Until: until, Namespaces: f.namespaces, Pods: f.pods}
	if err := cmp.Or(sinceErr, untilErr); err != nil {
		return filter, err
	}
	if !until.IsZero() && !since.Before(until) {
		return filter, usagef("--since (%s) is not before --until (%s)", report.Stamp(since), report.Stamp(until))
	}
	for _, pattern := range append(f.namespaces, f.pods...) {
		if (cni.Globs{pattern}).Validate("") != nil {
			return filter, usagef("%q is not a pattern: use a name, or a glob such as 'web-*'", pattern)
		}
	}
	if f.top < 1 || f.top > 1000 {
		return filter, usagef("--top is %d: use 1 to 1000", f.top)
	}
	return filter, nil
}

func (f *reportFlags) run(cmd *cobra.Command, args []string) error {
	filter, err := f.filter(time.Now())
	if err != nil {
		return err
	}
	logs, err := openLogs(args, f.confDir, cmd.InOrStdin())
	defer logs.close()
	// It is easy to take --html for a switch, and to put a log after it.
	if logs.include(f.html) || strings.Contains(filepath.Base(f.html), ".jsonl") && filepath.Ext(f.html) != ".html" {
		return usagef("--html would overwrite the log %s: name the page to write, as in --html report.html", f.html)
	}
	if err != nil {
		return err
	}
	// What stays in memory has few pointers, so collecting often is cheap.
	defer debug.SetGCPercent(debug.SetGCPercent(20))

	sums, page := report.New(), new(waterfall.Page)
	sums.Top = f.top
	input, err := logs.read(cmd.Context(), func(r timing.Record) {
		if !filter.Match(&r) {
			return
		}
		if sums.Add(r); f.html != "" {
			page.Add(r)
		}
	})
	if errors.Is(err, context.Canceled) {
		return errors.New("interrupted")
	} else if err != nil {
		return err
	}
	if input.Records+input.Newer == 0 && input.Damaged > 0 {
		return fmt.Errorf("no line is a timing record, starting with %s: name a log that the sluice plugin wrote, with one JSON record a line", input.FirstDamaged)
	}
	r := sums.Report()
	r.Input = input

	if f.html != "" {
		var html bytes.Buffer
		if err := page.Write(&html, &r, f.top); err != nil {
			return err
		}
		if err := os.WriteFile(f.html, html.Bytes(), 0o644); err != nil {
			return fmt.Errorf("writing the page: %w", err)
		}
	}
	if f.asJSON {
		return printJSON(cmd, r)
	}
	out := console.New(cmd.OutOrStdout())
	if r.Write(out, f.top); f.html != "" {
		out.Linef("Wrote %s.", console.Text(f.html))
	}
	return out.Err()
}
