package report

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
)

// slowMs is the time from which an ADD is slow: a fifth of the five seconds
// that Kubernetes allows for the start of 99% of pods.
const slowMs = 1000

// conclude sets the verdict, the answer and the advice. A share of 1% counts,
// as it does for Kubernetes.
func (r *Report) conclude(adds *tally) {
	if adds == nil {
		r.Verdict, r.Answer = "unknown", "These records hold no ADD, so they cannot say."
		r.Advice = cmp.Or(r.delAdvice(), "Start some pods, or widen the filters, and ask again.")
		return
	}
	add := r.Commands[0]
	total := adds.unpaced.phase()
	apart, pacing := "", ""
	if i := slices.IndexFunc(add.Phases, func(p Phase) bool { return p.Kind == Pace }); i >= 0 {
		apart = ", apart from pacing"
		pacing = fmt.Sprintf("Pacing held %s for up to %s while the CPU was busy starting others, so that pods started in turn. ",
			console.Count(add.Phases[i].Count, "pod"), console.Ms(add.Phases[i].MaxMs))
	}
	calls := console.Count(add.Calls, "ADD")
	r.Verdict, r.Answer = "partly", "Partly: "
	if 2*max(add.Failed, adds.slow) > add.Calls {
		r.Verdict, r.Answer = "yes", "Yes: "
	}
	switch {
	case 100*add.Failed > add.Calls && (add.Failed >= adds.slow || 10*add.Failed >= add.Calls):
		r.Answer += fmt.Sprintf("%s of %s failed, and each failure sends a pod back to wait for a retry.", console.Number(add.Failed), calls)
		f := r.commonest(cni.Add)
		r.Advice = fmt.Sprintf("Fix the commonest failure first (%s): %s", console.Count(f.Count, "ADD"), f.Error)
	case 100*adds.slow > add.Calls:
		r.Answer += fmt.Sprintf("%s of %s took a second or more%s (median %s, slowest %s).",
			console.Number(adds.slow), calls, apart, console.Ms(total.P50Ms), console.Ms(total.MaxMs))
		r.Advice = adds.slowAdvice()
	default:
		r.Verdict = "no"
		r.Answer = fmt.Sprintf("No: 99%% of %s took %s or less%s (median %s, slowest %s).",
			calls, console.Ms(total.P99Ms), apart, console.Ms(total.P50Ms), console.Ms(total.MaxMs))
		r.Advice = cmp.Or(r.delAdvice(), pacing+"Look elsewhere for the delay, such as image pulls, volumes, or the CPU that kubelet and the runtime get.")
	}
}

func (r *Report) commonest(command string) *Failure {
	for i, f := range r.Failures {
		if f.Command == command {
			return &r.Failures[i]
		}
	}
	return nil
}

func (r *Report) delAdvice() string {
	f := r.commonest(cni.Del)
	if f == nil {
		return ""
	}
	return fmt.Sprintf("A failed DEL can leak an address, so fix this cause of %s: %s", console.Count(f.Count, "failed DEL"), f.Error)
}

// slowAdvice follows from the phase in which the slow calls spent the most time.
func (t *tally) slowAdvice() string {
	unpaced := slices.DeleteFunc(slices.Clone(t.series), func(s *series) bool { return s.kind == Pace })
	worst := slices.MaxFunc(unpaced, func(a, b *series) int { return cmp.Compare(a.slowSum, b.slowSum) })
	spent := fmt.Sprintf("The slow ADDs spent %.0f%% of their time", 100*worst.slowSum/t.unpaced.slowSum)
	switch worst.kind {
	case Lock:
		return spent + " behind another call for the same sandbox, so look for a hung DEL or a retried ADD of those pods (report --pod NAME)."
	case Queue:
		holder := "the delegates"
		var most float64
		for _, s := range t.series {
			if s.kind == Delegate && s.sum > most {
				holder, most = s.name, s.sum
			}
		}
		return fmt.Sprintf("%s waiting for a worker, so raise workers if it is set, or let the pool size itself (install --set workers=null); if it does, the node was short of CPU or memory, so speed up %s or start fewer pods at once.", spent, holder)
	case Delegate:
		return fmt.Sprintf("%s in %s, so look at that plugin's logs and at what it waits for; more workers will not help.", spent, worst.name)
	case Rollback:
		return spent + " undoing failures, so fix those, and see why a delegate's DEL is slow."
	default:
		return spent + " outside any wait or delegate, so look for a node that is short of CPU or memory."
	}
}
