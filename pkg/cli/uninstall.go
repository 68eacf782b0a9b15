package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice-cni/sluice/pkg/internal/install"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
)

func newUninstallCommand() *cobra.Command {
	var (
		options = install.Options{OnNode: true}
		removal install.Removal
		asJSON  bool
	)
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Take Sluice's config off this node",
		Long: `Take Sluice's config off this node.

Running pods keep their network. The plugins stay, because CRI-O and Multus
delete a pod with the config that added it. --purge removes them too, once the
runtime's cache holds no such pod. The timing log always stays.`,
		Example: `  # Hand the node back to the network that was wrapped
  sudo sluicectl uninstall

  # Later, when the pods that Sluice added are gone
  sudo sluicectl uninstall --purge`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			result, err := install.Uninstall(cmd.Context(), options, removal)
			summary := "Uninstalled."
			switch {
			case len(result.Changes) == 0:
				summary = fmt.Sprintf("Nothing to change: %s holds no config that install wrote.", options.ConfDir)
			case options.DryRun:
				summary = "Dry run, nothing changed."
			case !removal.Purge:
				summary += " The plugins stay for the pods that they added; once those are gone, --purge removes them."
			}
			return showResult(cmd, result, err, options.DryRun, asJSON, summary)
		},
	}
	addNodeFlags(cmd, &options.ConfDir, &options.BinDir, &asJSON)
	flags := cmd.Flags()
	flags.BoolVar(&removal.Purge, "purge", false, "remove the plugins too")
	flags.StringVar(&removal.CacheDir, "cache-dir", install.DefaultCacheDir, "the `DIR` in which the runtime caches its pods' network configs")
	flags.BoolVar(&options.DryRun, "dry-run", false, "show the changes without making them")
	flags.BoolVar(&options.Force, "force", false, "remove the Open vSwitch network's config although it has pods")
	_ = cmd.MarkFlagDirname("cache-dir") // fails only for an unknown flag
	return cmd
}

// showResult prints what an install or uninstall did, even one that then failed.
func showResult(cmd *cobra.Command, r install.Result, failure error, dryRun, asJSON bool, summary string) error {
	if asJSON {
		if failure != nil {
			return failure
		}
		return printJSON(cmd, struct {
			DryRun bool `json:"dryRun"`
			install.Result
		}{dryRun, r})
	}
	out := console.New(cmd.OutOrStdout())
	for _, c := range r.Changes {
		what := c.Path
		if c.To != "" {
			what += " to " + c.To
		}
		if dryRun {
			out.Linef("would %s %s", c.Action, console.Text(what))
			showDiff(out, c.Diff)
		} else {
			out.Linef("%sd %s", c.Action, console.Text(what))
		}
	}
	if failure != nil {
		return failure
	}
	out.Linef("%s", console.Text(summary))
	stderr := console.New(cmd.ErrOrStderr())
	for _, warning := range r.Warnings {
		stderr.Linef("%s %s", stderr.Paint(console.Yellow, "Warning:"), console.Text(warning))
	}
	return out.Err()
}

func showDiff(out *console.Writer, diff string) {
	for line := range strings.Lines(diff) {
		text := console.Text(strings.TrimRight(line, "\r\n"))
		if style, ok := map[byte]console.Style{'+': console.Green, '-': console.Red}[line[0]]; ok {
			text = out.Paint(style, text)
		}
		out.Linef("%s", text)
	}
}
