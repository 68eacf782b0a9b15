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
func (r *Report) conclude(adds *tally, multus bool) {
	if adds == nil {
		r.Verdict, r.Answer = "unknown", "These records hold no ADD, so they cannot say."
		r.Advice = cmp.Or(r.delAdvice(), "Start some pods, or widen the filters. A pod that failed before its ADD, or in a network that runs outside Sluice, "+
			"leaves none; report --cluster shows those too.")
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
	failed := fmt.Sprintf("%s of %s failed, and each failure sends a pod back to wait for a retry.", console.Number(add.Failed), calls)
	slow := fmt.Sprintf("%s of %s took a second or more%s (median %s, slowest %s).",
		console.Number(adds.slow), calls, apart, console.Ms(total.P50Ms), console.Ms(total.MaxMs))
	someFailed, someSlow := 100*add.Failed > add.Calls, 100*adds.slow > add.Calls
	mostFailed, mostSlow := 2*add.Failed > add.Calls, 2*adds.slow > add.Calls

	r.Verdict, r.Answer = "partly", "Partly: "
	if mostFailed || mostSlow {
		r.Verdict, r.Answer = "yes", "Yes: "
	}
	switch {
	case mostFailed, someFailed && !mostSlow && (add.Failed >= adds.slow || 10*add.Failed >= add.Calls):
		f := r.commonest(cni.Add)
		r.Answer, r.Advice = r.Answer+failed, fmt.Sprintf("Fix the commonest failure first (%s): %s", console.Count(f.Count, "ADD"), f.Error)
	case someSlow:
		if r.Answer, r.Advice = r.Answer+slow, adds.slowAdvice(); someFailed {
			r.Answer += " Also, " + failed
		}
	default:
		quick := fmt.Sprintf("99%% of %s took %s or less%s (median %s, slowest %s).", calls, console.Ms(total.P99Ms), apart, console.Ms(total.P50Ms), console.Ms(total.MaxMs))
		r.Verdict, r.Answer = "no", "No: "+quick
		next := "That holds only for the networks that go through Sluice; report --cluster shows the rest of each pod's start."
		if multus {
			r.Verdict, r.Answer = "unknown", "Not the one that goes through Sluice: "+quick
			next = "But Multus runs pods' other networks outside Sluice, and they may be slow or fail; report --cluster shows those."
		}
		if adds.cpu.Short() {
			next = fmt.Sprintf("The node was short of CPU, with %v. ", adds.cpu.Sum()) + next
		}
		r.Advice = cmp.Or(r.delAdvice(), pacing+next)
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
	if t.slowCPU.Short() && worst.kind != Lock && worst.kind != Rollback {
		spent = fmt.Sprintf("The node was short of CPU, with %v, so free some there or start fewer pods at once. %s", t.slowCPU.Sum(), spent)
	}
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
		var step string
		if len(t.steps) > 0 {
			step = slices.MaxFunc(t.steps, func(a, b *series) int { return cmp.Compare(a.slowSum, b.slowSum) }).name
		}
		return fmt.Sprintf("%s in %s. %s", spent, worst.name, DelegateAdvice(worst.name, step))
	case Rollback:
		return spent + " undoing failures, so fix those, and see why a delegate's DEL is slow."
	default:
		return spent + " outside any wait or delegate, so look for a node that is short of CPU or memory."
	}
}

// DelegateAdvice says what to do about a slow delegate. step is the longest within sluice-ovs, if that is known.
func DelegateAdvice(delegate, step string) string {
	if delegate != "sluice-ovs" {
		return "Look at what that plugin waits for, and in its logs if it keeps any; more workers will not help."
	}
	switch step {
	case "switch", "revalidation", "batch":
		return "Its longest step was waiting for Open vSwitch: look in ovs-vswitchd's log, and at the CPU that it gets."
	case "address":
		return "Its longest step was getting an address: look at the IPAM plugin if there is one, and for a long repair in the agent's log."
	case "veth", "prepare":
		return "Its longest step was in the kernel: look for a program that keeps changing the node's links or firewall."
	case "conntrack":
		return "Its longest step was going over tracked connections: a larger subnet makes pods reuse addresses less often."
	case "repair":
		return "Its longest step was repairing the bridge: sluicectl status and the agent's log say what differs."
	}
	return "Run sluicectl status on the node, and look in ovs-vswitchd's log."
}
