// Package cli is the sluicectl command.
package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
	"github.com/sluice-cni/sluice/pkg/internal/sys/version"
)

// Exit statuses.
const (
	exitOK = iota
	exitFailed
	exitUsage
)

// Main runs sluicectl with the given arguments, less the program's name, and
// returns its exit status: 0 if all is well, 1 if the command failed or the
// node is unhealthy, 2 for wrong usage.
func Main(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once

	root := newRootCommand()
	root.SetArgs(append([]string{}, args...)) // given nil, cobra would read os.Args
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	root.InitDefaultCompletionCmd(args...)
	started := watchStart(root)

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitOK
	}
	if errors.Is(err, errShown) {
		return exitFailed
	}
	out := console.New(stderr)
	out.Linef("%s %s", out.Paint(console.Red, "Error:"), console.Lines(err.Error()))
	if _, misused := errors.AsType[usageError](err); misused || !*started {
		out.Linef("Run '%s --help' for usage.", cmd.CommandPath())
		return exitUsage
	}
	if errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0 {
		out.Linef("Run it again with sudo.")
	}
	return exitFailed
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "sluicectl",
		Short: "Install Sluice on a node and see where pods' network set-up spends its time",
		Example: `  # Wrap the network that this node has now
  sudo sluicectl install

  # Is it healthy? Who is running, and who is waiting?
  sudo sluicectl status

  # Why are my pods slow?
  sluicectl report --cluster

  # How long does a burst of pods take on one node?
  sluicectl density

  # Why can't one pod reach another?
  sluicectl why shop/web bank/db:5432

  # Which connections were denied in the last hour?
  sluicectl drops`,
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	if isKubectlPlugin() {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl sluice"}
	}
	root.SetVersionTemplate("sluicectl {{.Version}}\n")
	root.AddCommand(
		newInstallCommand(),
		newUninstallCommand(),
		newStatusCommand(),
		newReportCommand(),
		newRecordsCommand(),
		newDensityCommand(),
		newWhyCommand(),
		newDropsCommand(),
		newTraceCommand(),
		newBenchCommand(),
		newVersionCommand(),
	)
	return root
}

func isKubectlPlugin() bool { return filepath.Base(os.Args[0]) == "kubectl-sluice" }

// watchStart returns a flag that is set once a command's own code runs. Cobra
// gives its errors no type, but all that come earlier are about usage.
func watchStart(root *cobra.Command) *bool {
	started := new(bool)
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		if run := cmd.RunE; run != nil {
			cmd.RunE = func(cmd *cobra.Command, args []string) error {
				*started = true
				return run(cmd, args)
			}
		} else if cmd != root && cmd.Run == nil {
			// Cobra checks the arguments of a group only if it can be run.
			cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
		}
		for _, child := range cmd.Commands() {
			visit(child)
		}
	}
	visit(root)
	return started
}

// errShown fails a command whose output already says what is wrong.
var errShown = errors.New("failed")

// orInterrupted words the error of work that a signal has ended.
func orInterrupted(err error) error {
	if errors.Is(err, context.Canceled) {
		return errors.New("interrupted")
	}
	return err
}

type usageError struct{ error }

// usagef returns an error that ends the program with the status for wrong usage.
func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// printJSON writes a command's --json output.
func printJSON[T any](cmd *cobra.Command, value T) error {
	enc := json.NewEncoder(cmd.OutOrStdout())
	enc.SetIndent("", "  ")
	enc.SetEscapeHTML(false)
	return enc.Encode(value)
}

func newVersionCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:               "version",
		Short:             "Print the version",
		Example:           "  sluicectl version --json",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			platform := runtime.GOOS + "/" + runtime.GOARCH
			if asJSON {
				return printJSON(cmd, map[string]string{"version": version.String(), "go": runtime.Version(), "platform": platform})
			}
			out := console.New(cmd.OutOrStdout())
			out.Linef("sluicectl %s (%s, %s)", version.String(), runtime.Version(), platform)
			return out.Err()
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}
