package cli

import (
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-cni/sluice/pkg/internal/install"
	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
)

func addConfDirFlag(cmd *cobra.Command, dir *string) {
	cmd.Flags().StringVar(dir, "conf-dir", conflist.DefaultDir, "the `DIR` in which the runtime looks for network configs")
	_ = cmd.MarkFlagDirname("conf-dir") // fails only for an unknown flag
}

// addNodeFlags adds the flags of a command that takes no arguments and works on the node's folders.
func addNodeFlags(cmd *cobra.Command, confDir, binDir *string, asJSON *bool) {
	addConfDirFlag(cmd, confDir)
	cmd.Flags().StringVar(binDir, "bin-dir", install.UsualBinDirs(), "the `DIR` in which the runtime looks for plugins; of several, joined by ':', ours go in the first")
	_ = cmd.MarkFlagDirname("bin-dir") // fails only for an unknown flag
	cmd.Flags().BoolVar(asJSON, "json", false, "print JSON")
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	cmd.Args = cobra.MatchAll(cobra.NoArgs, func(*cobra.Command, []string) error {
		if *confDir == "" || *binDir == "" {
			return usagef("--conf-dir and --bin-dir must not be empty")
		}
		return nil
	})
}

// suggest has the shell complete a flag with the given values, and no file names.
func suggest(cmd *cobra.Command, flag string, values ...string) {
	// This fails only for an unknown flag.
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
}

// parseTime reads an age or a time. Empty text is the zero time.
func parseTime(flag, text string, now time.Time) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	if age, err := time.ParseDuration(text); err == nil && age >= 0 {
		return now.Add(-age), nil
	}
	if number, ok := strings.CutSuffix(text, "d"); ok {
		if days, err := strconv.ParseUint(number, 10, 16); err == nil {
			return now.UTC().AddDate(0, 0, -int(days)), nil
		}
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.Parse(layout, strings.Replace(text, " ", "T", 1)); err == nil {
			return t, nil
		}
	}
	return time.Time{}, usagef("%s is %q: use an age such as 90s, 1h or 2d, or a time such as '2026-01-02 15:04' (UTC) or 2026-01-02T15:04:05+01:00", flag, text)
}
