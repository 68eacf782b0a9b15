package cli

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/sluice-cni/sluice/pkg/internal/droplog"
	"github.com/sluice-cni/sluice/pkg/internal/kube"
	"github.com/sluice-cni/sluice/pkg/internal/kube/drops"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/policy"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
	"github.com/sluice-cni/sluice/pkg/internal/sys/logfile"
)

type dropsFlags struct {
	filterFlags
	user                           *kube.User
	local, follow, suggest, asJSON bool
}

func newDropsCommand() *cobra.Command {
	var f dropsFlags
	cmd := &cobra.Command{
		Use:   "drops",
		Short: "Show which connections were denied, when, and by which policy",
		Long: `Show which connections were denied, when, and by which policy.

It reads the log of every node of the Open vSwitch network, for which it needs to
exec in the agents' pods. Times are in UTC. The exit status is 1 if a node cannot be read.`,
		Example: `  sluicectl drops -n shop
  sluicectl drops --pod 'shop/web-*' --since 1d
  sluicectl drops --follow

  # The NetworkPolicies that a namespace in audit mode needs
  sluicectl drops -n shop --suggest >shop-policies.yaml`,
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions, RunE: f.run,
	}
	flags := cmd.Flags()
	f.addFlags(cmd)
	flags.Lookup("since").Usage = "from this `TIME` on: an age such as 30m or 2d, or '2026-01-02 15:04' in UTC (default 1h, or with --suggest all)"
	flags.BoolVarP(&f.follow, "follow", "f", false, "go on to print denials as they come, until interrupted")
	flags.BoolVar(&f.suggest, "suggest", false, "print the NetworkPolicies that would allow what audit mode has logged")
	flags.BoolVar(&f.local, "local", false, "read only this node's log, with no API server")
	flags.BoolVar(&f.asJSON, "json", false, "print a line of JSON for each")
	for _, other := range []string{"suggest", "until"} {
		cmd.MarkFlagsMutuallyExclusive("follow", other)
	}
	cmd.MarkFlagsMutuallyExclusive("suggest", "json")
	f.user = kube.NewUser(flags)
	return cmd
}

func (f *dropsFlags) run(cmd *cobra.Command, _ []string) error {
	if name := f.user.GivenFlag(); f.local && name != "" {
		return usagef("--%s has no effect with --local: leave one out", name)
	}
	if f.since == "" && f.until == "" && !f.suggest {
		f.since = "1h"
	}
	chosen, err := f.filter(time.Now())
	if err != nil {
		return err
	}
	filter := droplog.Filter{Since: chosen.Since, Until: chosen.Until, Namespaces: chosen.Namespaces, Pods: chosen.Pods}
	out := &dropsOutput{dropsFlags: f, cmd: cmd, text: console.New(cmd.OutOrStdout()), notes: console.New(cmd.ErrOrStderr()), unread: map[string]string{}}
	if f.local {
		err = out.readNode(filter)
	} else {
		err = out.readCluster(filter)
	}
	if err = cmp.Or(orInterrupted(err), out.text.Err()); err == nil && len(out.unread) > 0 {
		return errShown
	}
	return err
}

type dropsOutput struct {
	*dropsFlags
	cmd         *cobra.Command
	text, notes *console.Writer
	past        droplog.Summary
	unread      map[string]string // why, by node
}

func (o *dropsOutput) readCluster(filter droplog.Filter) error {
	session, err := o.user.Connect()
	if err != nil {
		return fmt.Errorf("%w; or, on a node, pass --local", err)
	}
	reader := drops.Reader{Session: session, Filter: filter, Record: o.past.Add, Failed: func(node string, err error) {
		if o.unread[node] != err.Error() {
			o.notes.Linef("%s no log from %s: %s", o.notes.Paint(console.Yellow, "Warning:"), console.Text(node), console.Text(err.Error()))
		}
		o.unread[node] = err.Error()
	}}
	start := time.Now()
	if err := reader.Read(o.cmd.Context()); err != nil {
		return err
	}
	if err := o.printPast(filter); err != nil || !o.follow {
		return err
	}
	reader.Record = o.print
	return reader.Follow(o.cmd.Context(), start)
}

func (o *dropsOutput) readNode(filter droplog.Filter) error {
	tail := logfile.Tail{Path: droplog.Node.Path, MaxFiles: droplog.Node.MaxFiles, Since: filter.Since}
	defer tail.Close()
	drain := func(take func(droplog.Record)) error {
		return tail.Drain(func(line []byte) {
			if r, ok := droplog.Parse(line); ok && filter.Match(r) {
				take(r)
			}
		})
	}
	if err := drain(o.past.Add); err != nil {
		return err
	}
	err := o.printPast(filter)
	for filter.Since = (time.Time{}); err == nil && o.follow; err = cmp.Or(drain(o.print), o.text.Err()) {
		if o.asJSON {
			o.text.Linef("") // which fails, and so ends this, once the reader has gone
		}
		select {
		case <-o.cmd.Context().Done():
			return nil
		case <-time.After(time.Second):
		}
	}
	return err
}

func (o *dropsOutput) print(r droplog.Record) {
	if o.asJSON {
		o.text.Linef("%s", bytes.TrimSpace(r.Line()))
	} else {
		r.Write(o.text)
	}
}

func (o *dropsOutput) printPast(filter droplog.Filter) error {
	records := o.past.Records()
	if o.suggest {
		return o.printSuggestions(records, filter)
	}
	for _, r := range records {
		o.print(r)
	}
	if len(records) == 0 && !o.asJSON && len(o.unread) == 0 {
		o.notes.Linef("No denied connection is logged for that time. Only the Open vSwitch network logs them, and --since reaches further back.")
	}
	return nil
}

func (o *dropsOutput) printSuggestions(records []droplog.Record, filter droplog.Filter) error {
	// The filter picks a record by either end, and a policy belongs to one.
	records = slices.DeleteFunc(records, func(r droplog.Record) bool {
		r.From, r.To = r.Subject(), r.Subject()
		return !filter.Match(r)
	})
	policies, warnings := droplog.Suggest(records)
	for _, p := range policies {
		text, err := yaml.Marshal(p)
		if err != nil {
			return err
		}
		o.text.Linef("---\n%s", bytes.TrimSpace(text))
	}
	for _, warning := range warnings {
		o.notes.Linef("%s %s", o.notes.Paint(console.Yellow, "Warning:"), console.Text(warning))
	}
	if len(policies)+len(warnings) == 0 {
		o.notes.Linef("Audit mode has logged nothing in that time. A namespace needs the annotation %s=audit, and a NetworkPolicy that isolates its pods.", policy.ModeAnnotation)
	}
	return nil
}
