package wrapper

import (
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/meta/admission"
	"github.com/sluice-cni/sluice/pkg/internal/sys/usage"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/unfinished"
	"github.com/sluice-cni/sluice/pkg/timing"
)

// The longest texts in a record, in bytes. No name in Kubernetes is longer.
const maxName, maxError = 256, 2048

// describe returns a record of what the call is for.
func (c *call) describe() timing.Record {
	req := c.Request
	r := timing.Record{
		V: timing.Version, Time: c.start.UTC().Truncate(time.Microsecond), Command: req.Command,
		Network: clip(req.Network, maxName), ContainerID: clip(req.ContainerID, maxName), IfName: clip(req.IfName, maxName),
		PodNamespace: clip(req.Pod.Namespace, maxName), PodName: clip(req.Pod.Name, maxName), PodUID: clip(req.Pod.UID, maxName),
		Delegates: []timing.Delegate{}, Outcome: timing.OK,
	}
	if c.inSandbox() {
		r.Class = c.class().String()
	}
	r.Node, _ = os.Hostname() // the record is of use without it
	return r
}

func (c *call) noteState(state admission.State) {
	switch state {
	case admission.Locking:
		c.note.Wait(unfinished.ForLock)
	case admission.Pacing:
		c.note.Wait(unfinished.ForTurn)
	case admission.Queued:
		c.note.Wait(unfinished.ForWorker)
	}
}

// record logs the call, and those before it that were killed. A log that cannot be written never fails a pod.
func (c *call) record(err error, stderr io.Writer) {
	if !c.inSandbox() && c.Request.Command != cni.GC {
		return
	}
	r := c.describe()
	r.LockMs, r.QueueMs, r.PaceMs = timinglog.Ms(c.waits.Lock), timinglog.Ms(c.waits.Queue), timinglog.Ms(c.waits.Pace)
	r.RollbackMs, r.Workers = timinglog.Ms(c.Rollback), c.workers
	r.Steps = c.ovsSteps.list()
	describeLoad(&r)
	for _, step := range c.Steps {
		r.Delegates = append(r.Delegates, timing.Delegate{Type: clip(step.Type, maxName), Ms: timinglog.Ms(step.Took)})
	}
	if err != nil {
		e := cni.AsError(err)
		r.Outcome, r.Code, r.Error = timing.Error, e.Code, clip(e.Error(), maxError)
		if e.Timeout {
			r.Outcome = timing.Timeout
		} else if e.Deferred {
			r.Outcome = timing.Deferred
		}
	}
	r.TotalMs = timinglog.Ms(time.Since(c.start))

	c.note.End()
	for _, r := range append(unfinished.KilledBefore(c.Config.RunDir, r), r) {
		if err := c.Config.Log().Append(r); err != nil {
			_, _ = fmt.Fprintf(stderr, "sluice: this call's timing record was dropped: %v; check logFile\n", err)
			return
		}
	}
}

func describeLoad(r *timing.Record) {
	if r.Command != cni.Add {
		return
	}
	if runnable, ok := usage.Runnable(); ok {
		r.Load = math.Round(10*float64(runnable)/float64(usage.CPUs())) / 10
	}
	r.CPUPressure = usage.CPUPressure()
}

// steps collects those of sluice-ovs. It is safe for concurrent use, since a
// delegate that is stuck is left running.
type steps struct {
	mu    sync.Mutex
	taken []timing.Step
}

func (s *steps) add(name string, took time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.taken, func(step timing.Step) bool { return step.Name == name })
	if i < 0 {
		i, s.taken = len(s.taken), append(s.taken, timing.Step{Name: name})
	}
	s.taken[i].Ms = timinglog.Ms(time.Duration(math.Round(s.taken[i].Ms*1000))*time.Microsecond + took)
}

func (s *steps) list() []timing.Step {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.taken)
}

func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}
