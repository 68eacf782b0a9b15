package wrapper

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog"
	"github.com/sluice-cni/sluice/pkg/timing"
)

// The longest texts in a record, in bytes. No name in Kubernetes is longer.
const maxName, maxError = 256, 2048

// record logs the call. A log that cannot be written never fails a pod.
func (c *call) record(err error, stderr io.Writer) {
	req := c.Request
	if !c.inSandbox() && req.Command != cni.GC {
		return
	}
	r := timing.Record{
		V: timing.Version, Time: c.start.UTC().Truncate(time.Microsecond), Command: req.Command,
		Network: clip(req.Network, maxName), ContainerID: clip(req.ContainerID, maxName), IfName: clip(req.IfName, maxName),
		PodNamespace: clip(req.Pod.Namespace, maxName), PodName: clip(req.Pod.Name, maxName), PodUID: clip(req.Pod.UID, maxName),
		LockMs: ms(c.waits.Lock), QueueMs: ms(c.waits.Queue), PaceMs: ms(c.waits.Pace), RollbackMs: ms(c.Rollback), Workers: c.workers,
		Delegates: []timing.Delegate{}, Outcome: timing.OK,
	}
	if c.inSandbox() {
		r.Class = c.class().String()
	}
	for _, step := range c.Steps {
		r.Delegates = append(r.Delegates, timing.Delegate{Type: clip(step.Type, maxName), Ms: ms(step.Took)})
	}
	if err != nil {
		e := cni.AsError(err)
		r.Outcome, r.Code, r.Error = timing.Error, e.Code, clip(e.Error(), maxError)
		if e.Timeout {
			r.Outcome = timing.Timeout
		}
	}
	r.TotalMs = ms(time.Since(c.start))

	log := timinglog.Log{Path: c.Config.LogFile, MaxBytes: c.Config.LogMaxBytes, MaxFiles: c.Config.LogMaxFiles}
	if err := log.Append(r); err != nil {
		_, _ = fmt.Fprintf(stderr, "sluice: this call's timing record was dropped: %v; check logFile\n", err)
	}
}

// ms rounds down, so that a record's parts never add up to more than its total.
func ms(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}
