package cli

import (
	"cmp"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/report"
)

// filterFlags select records, or pods.
type filterFlags struct {
	since, until     string
	namespaces, pods []string
}

func (f *filterFlags) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.since, "since", "", "only calls, or pods, from this `TIME` on: an age such as 30m or 2d, or '2026-01-02 15:04' in UTC")
	flags.StringVar(&f.until, "until", "", "only those that began before this `TIME`")
	flags.StringSliceVarP(&f.namespaces, "namespace", "n", nil, "only pods in this Kubernetes `NAMESPACE`; a glob, repeatable")
	flags.StringSliceVar(&f.pods, "pod", nil, "only the pod with this `NAME` or namespace/name; a glob, repeatable")
	suggest(cmd, "since", "10m", "1h", "1d")
	suggest(cmd, "until", "10m", "1h", "1d")
}

func (f *filterFlags) filter(now time.Time) (report.Filter, error) {
	since, sinceErr := parseTime("--since", f.since, now)
	until, untilErr := parseTime("--until", f.until, now)
	filter := report.Filter{Since: since, Until: until, Namespaces: f.namespaces, Pods: f.pods}
	if err := cmp.Or(sinceErr, untilErr); err != nil {
		return filter, err
	}
	if !until.IsZero() && !since.Before(until) {
		return filter, usagef("--since (%s) is not before --until (%s)", report.Stamp(since), report.Stamp(until))
	}
	for _, pattern := range slices.Concat(f.namespaces, f.pods) {
		if (cni.Globs{pattern}).Validate("") != nil {
			return filter, usagef("%q is not a pattern: use a name, or a glob such as 'web-*'", pattern)
		}
	}
	return filter, nil
}
