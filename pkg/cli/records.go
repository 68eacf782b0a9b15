package cli

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/kube/pods"
	"github.com/sluice-cni/sluice/pkg/internal/kube/starts"
	"github.com/sluice-cni/sluice/pkg/internal/meta/admission"
	"github.com/sluice-cni/sluice/pkg/internal/sys/logfile"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/report"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/timeline"
	"github.com/sluice-cni/sluice/pkg/timing"
)

// newRecordsCommand is what "report --cluster" runs in each agent's pod, which has no other
// program to read a file with. Those of other releases run it too, so its output may only grow.
func newRecordsCommand() *cobra.Command {
	var f filterFlags
	var confDir string
	cmd := &cobra.Command{
		Use: "records", Short: "Print this node's time and the ADDs and holds of its timing log, packed with gzip",
		Example: "  sluicectl records --since 1h | zcat", Args: cobra.NoArgs, Hidden: true,
	}
	f.addFlags(cmd)
	addConfDirFlag(cmd, &confDir)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		filter, err := f.filter(time.Now())
		if err != nil {
			return err
		}
		var logs logFiles
		if len(logfile.Files(nodeConfig(confDir).LogFile)) > 0 { // or the node has had no pod yet
			logs, err = openLogs(nil, confDir, nil)
		}
		defer logs.close()
		if err != nil {
			return err
		}
		return orInterrupted(printRecords(cmd, headerOf(confDir), logs, filter))
	}
	return cmd
}

func headerOf(confDir string) starts.Header {
	runDir := nodeConfig(confDir).RunDir
	h := starts.Header{Multus: underMultus(confDir), History: pods.ReadHistory(runDir)}
	calls, _ := admission.Calls(runDir) // the log is of use without them
	for _, c := range calls {
		if c.Command == cni.Add || c.Command == timing.Start {
			h.Calls = append(h.Calls, timeline.Call{
				Command: c.Command, State: c.State, PodNamespace: c.PodNamespace, PodName: c.PodName, Started: c.Started, Since: c.Since, HeldMs: timinglog.Ms(c.Held),
			})
		}
	}
	return h
}

func printRecords(cmd *cobra.Command, header starts.Header, logs logFiles, filter report.Filter) error {
	out := bufio.NewWriterSize(cmd.OutOrStdout(), 32<<10)
	zipped, _ := gzip.NewWriterLevel(out, gzip.BestSpeed) // fails only for an unknown level
	lines := json.NewEncoder(zipped)
	header.Now = time.Now()
	// The time goes out at once, to be compared with the reader's.
	if err := cmp.Or(lines.Encode(header), zipped.Flush(), out.Flush()); err != nil {
		return err
	}
	if _, err := logs.read(cmd.Context(), func(r timing.Record) {
		if (r.Command == cni.Add || r.Command == timing.Start) && filter.Match(&r) {
			_ = lines.Encode(r) // Close has the error
		}
	}); err != nil {
		return err
	}
	return cmp.Or(zipped.Close(), out.Flush())
}
