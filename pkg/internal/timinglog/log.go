package timinglog

import (
	"encoding/json"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/sys/logfile"
	"github.com/sluice-cni/sluice/pkg/timing"
)

// A Log is a timing log. Any number of processes may append to it at once.
type Log logfile.Log

// Ms converts a time for a record. It rounds down, so that the parts never add up to more than the total.
func Ms(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

// Append adds one whole line, or nothing.
func (l Log) Append(r timing.Record) error {
	line, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return logfile.Log(l).Append(append(line, '\n'))
}
