package pace

import (
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/meta/podcgroup"
	"github.com/sluice-cni/sluice/pkg/internal/sys/usage"
)

// placesPerCPU is how many more sandboxes start at once for each CPU that other pods use. The kernel shares the
// CPUs among the threads that want one, so a burst that came two at a time would leave much of the node to those.
// They make its first pods later. Adding them only after a wait spares those, but makes most pods later than with no pacing.
const placesPerCPU = 6

// An othersMeter measures the CPU time of the pods that are past their start.
type othersMeter struct {
	began    time.Time
	all      string
	before   time.Duration            // of all pods
	starting map[string]time.Duration // of each that is not past it
}

func (t *Table) newOthersMeter() othersMeter {
	m := othersMeter{began: time.Now(), all: podcgroup.All(), starting: map[string]time.Duration{}}
	for _, e := range t.read() {
		if e.Cgroup == "" || e.expired(Now()) {
			continue
		}
		if cpu, ok := usage.CgroupCPU(e.Cgroup); ok && cpu-e.cpuBefore < BriefCPU {
			m.starting[e.Cgroup] = cpu
		}
	}
	m.before, _ = usage.CgroupCPU(m.all)
	return m
}

// places returns how many to add for what those pods have used so far.
func (m othersMeter) places() int {
	elapsed := time.Since(m.began)
	if m.all == "" || elapsed < 2*pollEvery {
		return 0
	}
	now, _ := usage.CgroupCPU(m.all)
	used := now - m.before
	for cgroup, before := range m.starting {
		if placesPerCPU*used < elapsed {
			break
		}
		if cpu, ok := usage.CgroupCPU(cgroup); ok {
			used -= cpu - before
		}
	}
	return int(max(0, placesPerCPU*used/elapsed))
}
