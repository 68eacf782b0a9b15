package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-cni/sluice/pkg/internal/kube"
	"github.com/sluice-cni/sluice/pkg/internal/kube/density"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/waterfall"
)

const (
	maxDensityPods = 5000
	densityTop     = 5 // rows of the timeline's tables
)

type densityFlags struct {
	reportOutput
	plan          density.Plan
	user          *kube.User
	file, compare string
	timeout       time.Duration
	dryRun, keep  bool
}

func newDensityCommand() *cobra.Command {
	var f densityFlags
	cmd := &cobra.Command{
		Use:   "density [flags] [-- ARG...]",
		Short: "Start a burst of pods on one node of a cluster, and time them",
		Long: `Start a burst of pods on one node of a cluster, and time them.

It works with or without Sluice. It scales a Deployment in a namespace of its
own, and deletes that at the end, or on Ctrl-C. Any ARGs go to the image.
The exit status is 1 unless every pod became Ready.`,
		Example: `  # Before and after installing Sluice
  sluicectl density --node worker-1 --json >before.json
  sluicectl density --node worker-1 --compare before.json --html after.html

  # A burst of your own workload
  sluicectl density --file web.yaml --pods 16`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              f.run,
	}
	flags := cmd.Flags()
	f.addFlags(cmd)
	flags.StringVar(&f.plan.Node, "node", "", "the node's `NAME`; by default the one with the most room")
	flags.IntVar(&f.plan.Pods, "pods", 100, "start `N` pods; with --file, by default its replicas")
	flags.StringVarP(&f.file, "file", "f", "", "start the Deployment or Pod in `FILE`, or - for standard input")
	flags.StringVar(&f.plan.Image, "image", "", "the pods' `IMAGE`; by default the node's own pause image")
	flags.StringVar(&f.compare, "compare", "", "compare with the test whose --json is in `FILE`")
	flags.DurationVar(&f.timeout, "timeout", 10*time.Minute, "wait this `DURATION` for the pods to be Ready, and as long for them to go")
	flags.BoolVar(&f.dryRun, "dry-run", false, "only say what it would create")
	flags.BoolVar(&f.keep, "keep", false, "leave the pods running after a test that was not cut short")
	f.user = kube.NewUser(flags)
	return cmd
}

func (f *densityFlags) check(cmd *cobra.Command, args []string) error {
	switch {
	case len(args) > 0 && cmd.ArgsLenAtDash() != 0:
		return usagef("unexpected argument %q: the image's own go after --", args[0])
	case f.plan.Pods < 1 || f.plan.Pods > maxDensityPods:
		return usagef("--pods is %d: use 1 to %d", f.plan.Pods, maxDensityPods)
	case f.file != "" && (f.plan.Image != "" || len(args) > 0):
		return usagef("--file has the pods' images and arguments, so leave out --image and any ARGs")
	case f.timeout <= 0:
		return usagef("--timeout must be positive")
	case cmd.Flags().Changed("namespace"):
		return usagef("the test makes a namespace of its own, so leave out --namespace")
	case f.html != "" && (f.html == f.compare || f.html == f.file):
		return usagef("--html would overwrite %s: name the page to write, as in --html after.html", f.html)
	}
	return f.reportOutput.check()
}

func (f *densityFlags) run(cmd *cobra.Command, args []string) (err error) {
	if err := f.check(cmd, args); err != nil {
		return err
	}
	var earlier *density.Earlier
	if f.plan.Args = args; f.compare != "" {
		if earlier, err = density.ReadEarlier(f.compare); err != nil {
			return err
		}
	}
	if err := f.readFile(cmd); err != nil {
		return err
	}
	session, err := f.user.Connect()
	if err != nil {
		return err
	}
	// A closed pipe or terminal must not leave the pods behind, and nor must a second
	// Ctrl-C. Once SIGPIPE is asked for, a write to a closed pipe only fails.
	pipes := make(chan os.Signal, 1)
	signal.Notify(pipes, syscall.SIGPIPE)
	defer signal.Stop(pipes)
	ctx, stop := signal.NotifyContext(cmd.Context(), endingSignals()...)
	defer stop()
	test, err := density.New(ctx, session, f.plan)
	if err != nil {
		return orInterrupted(err)
	}
	said := console.New(cmd.ErrOrStderr())
	said.Linef("%s", console.Text(fmt.Sprintf("At %s this creates the namespace %s, with a Deployment of %s.", session.Cluster, test.Namespace, test.Plan)))
	if f.dryRun {
		if f.asJSON {
			return printJSON(cmd, test.Plan)
		}
		return nil
	}

	result, err := test.Run(ctx, f.timeout, densityProgress(said, f.plan.Pods))
	said.Progress("")
	if err == nil && f.keep {
		defer said.Linef("To remove the pods: kubectl delete namespace %s", test.Namespace)
	} else if removeErr := test.Remove(ctx); removeErr != nil {
		defer func() { err = errors.Join(err, removeErr) }()
	} else if test.Created() {
		defer func() {
			said.Linef("Deleted the namespace %s. Waiting until it is gone; it goes after a Ctrl-C too.", test.Namespace)
			err = errors.Join(err, awaitRemoval(ctx, test, f.timeout))
		}()
	}
	if err != nil {
		return orInterrupted(err)
	}
	result.CompareWith(earlier)
	return f.show(cmd, result)
}

func (f *densityFlags) readFile(cmd *cobra.Command) error {
	if f.file == "" {
		return nil
	}
	m, err := density.ReadManifest(f.file, cmd.InOrStdin())
	if err != nil {
		return err
	}
	if f.plan.Use(m); !cmd.Flags().Changed("pods") {
		if f.plan.Pods = m.Replicas; m.Replicas < 1 || m.Replicas > maxDensityPods {
			return usagef("%s does not ask for 1 to %d replicas: say how many with --pods", f.plan.File, maxDensityPods)
		}
	}
	if len(m.Skipped) > 0 {
		console.New(cmd.ErrOrStderr()).Linef("Left out of the test: %s.", console.Text(console.List(m.Skipped, 5)))
	}
	return nil
}

// endingSignals leaves out a hang-up that nohup has said to ignore.
func endingSignals() []os.Signal {
	if signal.Ignored(syscall.SIGHUP) {
		return []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	}
	return []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP}
}

// awaitRemoval ends at the next signal, whether or not there has been one.
func awaitRemoval(ctx context.Context, test *density.Test, limit time.Duration) error {
	ctx, stop := signal.NotifyContext(context.WithoutCancel(ctx), endingSignals()...)
	defer stop()
	return orInterrupted(test.AwaitRemoval(ctx, limit))
}

func (f *densityFlags) show(cmd *cobra.Command, r *density.Result) error {
	err := write(cmd, f.reportOutput, r, func(out *console.Writer) {
		for _, t := range r.Tables() {
			t.Write(out)
		}
		out.Linef("")
		r.Timeline.Write(out, densityTop)
	}, func(w io.Writer) error { return waterfall.WriteStarts(w, r.Timeline, densityTop, r.Tables()...) })
	if err == nil && r.Ready.Pods < r.Plan.Pods {
		return fmt.Errorf("only %d of %s became Ready within --timeout (%v); the timeline says what held them up", r.Ready.Pods, console.Count(r.Plan.Pods, "pod"), f.timeout)
	}
	return err
}

// densityProgress prints a line whenever the counts have changed, so that the lines draw a curve.
func densityProgress(out *console.Writer, pods int) func(density.Counts) {
	const width = 40
	var last density.Counts
	return func(c density.Counts) {
		elapsed, ready := c.Elapsed, min(c.Ready, pods)*width/pods
		bar := strings.Repeat("#", ready) + strings.Repeat("+", max(0, min(c.Running, pods)*width/pods-ready))
		line := fmt.Sprintf("%5.0f s [%-*s] %d created, %d Running, %d Ready", elapsed.Seconds(), width, bar, c.Created, c.Running, c.Ready)
		if c.Restarts > 0 {
			line += ", " + console.Count(c.Restarts, "restart")
		}
		if c.Elapsed = 0; c == last {
			out.Progress(line)
			return
		}
		out.Progress("")
		out.Linef("%s", line)
		last = c
	}
}
