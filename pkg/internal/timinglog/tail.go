package timinglog

import (
	"encoding/json"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/sys/logfile"
	"github.com/sluice-cni/sluice/pkg/timing"
)

// A Tail follows a timing log. It is not safe for concurrent use.
type Tail struct {
	logfile.Tail // calls that had ended by its Since are passed over

	Record  func(timing.Record)
	Damaged func() // called for each line that is no record

	started bool
}

// Drain reports the records written since the last call, oldest first. A log
// that does not exist is an empty one.
func (t *Tail) Drain() error {
	err := t.Tail.Drain(t.report)
	t.started = t.started || err == nil
	return err
}

func (t *Tail) report(line []byte) {
	var r timing.Record
	if err := json.Unmarshal(line, &r); err != nil || r.V != timing.Version {
		t.Damaged()
		return
	}
	end := r.Time.Add(time.Duration(r.TotalMs * float64(time.Millisecond)))
	if t.started || !end.Before(t.Since) {
		t.Record(r)
	}
}
