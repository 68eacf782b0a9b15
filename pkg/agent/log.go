package agent

import (
	"context"
	"os"
	"path/filepath"
	"time"

	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
	"github.com/sluice-cni/sluice/pkg/internal/sys/dirwatch"
	"github.com/sluice-cni/sluice/pkg/internal/sys/logfile"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/unfinished"
	"github.com/sluice-cni/sluice/pkg/timing"
)

// useLog makes the config's timing log the one that is read.
func (a *agent) useLog(c *metaconfig.Config) {
	a.tailMu.Lock()
	defer a.tailMu.Unlock()
	if a.tail == nil || a.tail.Path != c.LogFile {
		since := a.started
		if a.tail != nil {
			_ = a.tail.Drain() // a last look at a log that is no longer written
			a.tail.Close()
			// The config may lead back to a log that has been counted up to now.
			a.logsLeft[a.tail.Path] = time.Now()
		}
		if left, ok := a.logsLeft[c.LogFile]; ok {
			since = left
		}
		a.tail = &timinglog.Tail{Tail: logfile.Tail{Path: c.LogFile, Since: since}, Record: a.observe, Damaged: a.metrics.Damaged}
	}
	a.tail.MaxFiles = max(a.tail.MaxFiles, c.LogMaxFiles)
}

func (a *agent) followLog(ctx context.Context, path string) {
	dir := filepath.Dir(path)
	_ = os.MkdirAll(dir, 0o755) // so that even the first records are seen at once
	dirwatch.Watcher{Dir: dir, Debounce: 10 * time.Millisecond, Poll: 2 * time.Second}.Run(ctx, a.drainLog)
}

// recordKilledCalls is for a node on which no other call comes to do so.
func (a *agent) recordKilledCalls(ctx context.Context) {
	for tick := time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		if c := a.wrapperInForce(); c != nil {
			for _, r := range unfinished.Killed(c.RunDir) {
				_ = c.Log().Append(r) // the calls say so if the log cannot be written
			}
		}
	}
}

func (a *agent) drainLog() {
	a.tailMu.Lock()
	defer a.tailMu.Unlock()
	if a.tail != nil {
		a.health.set(partLog, a.tail.Drain())
	}
}

func (a *agent) observe(r timing.Record) {
	a.metrics.Observe(r)
	if a.traces != nil {
		a.traces.Observe(r)
	}
	if a.events != nil {
		a.events.Observe(r)
	}
}
