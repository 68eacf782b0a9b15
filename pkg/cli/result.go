package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice-cni/sluice/pkg/internal/install"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
)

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
	for _, what := range r.Removed {
		out.Linef("%s %s", map[bool]string{true: "would remove", false: "removed"}[dryRun], console.Text(what))
	}
	if failure != nil {
		return failure
	}
	out.Linef("%s", console.Lines(summary))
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
