package pods

import (
	"cmp"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/meta/pace"
	"github.com/sluice-cni/sluice/pkg/internal/meta/podcgroup"
	"github.com/sluice-cni/sluice/pkg/internal/sys/usage"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/timeline"
)

// How many waits are kept, of up to 15 s each.
const (
	maxNodeWaits = 400
	maxPodWaits  = 60
)

// watchFor is how long after its creation, or a restart, a pod that is not Ready is taken to be starting.
const watchFor = 10 * time.Minute

// fullBelow is the share of their time that CPUs which are short can still be idle.
const fullBelow = 0.05

// A sampler works out who has waited for a CPU. The kernel's own figure for that needs the node's
// process IDs, or a pressure file that cgroup v1 lacks. So a pod is taken to have waited while the
// node had more threads to run than CPUs, and the pod was busy but got less than a CPU.
type sampler struct {
	at   time.Time
	idle time.Duration
}

type cpuSample struct {
	cgroup string
	at     time.Time
	used   time.Duration
}

// sample reports whether it has added to the history.
func (s *sampler) sample(pods map[string]*pod, h *timeline.History) (added bool) {
	last, cpus := *s, usage.CPUs()
	idle, known := usage.IdleCPU()
	runnable, _ := usage.Runnable()
	*s = sampler{time.Now().Round(time.Millisecond), idle}
	runnable-- // this one
	elapsed := s.at.Sub(last.at)
	short := known && !last.at.IsZero() && runnable > cpus && float64(idle-last.idle) < fullBelow*float64(elapsed)*float64(cpus)
	for uid, p := range pods {
		if p.startingSince.IsZero() || s.at.Sub(p.startingSince) > watchFor {
			continue
		}
		added = short
		before := p.cpu
		if p.cpu.cgroup == "" {
			p.cpu.cgroup = podcgroup.Find("", uid)
		}
		used, ok := usage.CgroupCPU(p.cpu.cgroup)
		if !ok || p.cpu.cgroup == "" {
			continue
		}
		p.cpu.at, p.cpu.used = s.at, used
		got := float64(used-before.used) / float64(elapsed)
		if !short || !before.at.Equal(last.at) || got < pace.BusyShare(cpus, runnable) {
			continue
		}
		// What its own limit keeps from it is not the node's doing.
		if wanted := min(1, cmp.Or(usage.CPULimit(p.cpu.cgroup), 1)); got < wanted {
			own := historyOf(h, p.uid)
			own.Waits = timeline.AppendWait(own.Waits, timeline.CPUWait{From: last.at, To: s.at, Share: 1 - got/wanted}, maxPodWaits)
		}
	}
	if added {
		h.Short = timeline.AppendWait(h.Short, timeline.CPUWait{From: last.at, To: s.at, Share: 1 - float64(cpus)/float64(runnable)}, maxNodeWaits)
	}
	return added
}
