//go:build e2e

package e2e

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/procfs"
)

// cpuSamples are readings of the machine's CPU time, ten a second.
type cpuSamples struct {
	stop    func()
	samples []cpuSample
	err     error
}

type cpuSample struct {
	at         time.Time
	used, idle time.Duration
}

func sampleCPU(t *testing.T) *cpuSamples {
	proc, err := procfs.NewDefaultFS()
	must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	var sampling sync.WaitGroup
	s := &cpuSamples{stop: func() { cancel(); sampling.Wait() }}
	sampling.Go(func() {
		for tick := time.Tick(100 * time.Millisecond); ; <-tick {
			last := ctx.Err() != nil
			var stat procfs.Stat
			stat, s.err = proc.Stat()
			c := stat.CPUTotal
			s.samples = append(s.samples, cpuSample{
				at: time.Now(), used: time.Duration((c.User + c.Nice + c.System + c.IRQ + c.SoftIRQ) * 1e9), idle: time.Duration((c.Idle + c.Iowait) * 1e9),
			})
			if last || s.err != nil {
				return
			}
		}
	})
	return s
}

// between ends the sampling, and returns the CPU time between the first samples after two past moments.
func (s *cpuSamples) between(t *testing.T, from, to time.Time) (used, idle time.Duration) {
	s.stop()
	must(t, s.err)
	after := func(moment time.Time) cpuSample {
		for _, sample := range s.samples {
			if !sample.at.Before(moment) {
				return sample
			}
		}
		t.Fatalf("no reading of the CPU time is as late as %v", moment)
		return cpuSample{}
	}
	first, last := after(from), after(to)
	return last.used - first.used, last.idle - first.idle
}
