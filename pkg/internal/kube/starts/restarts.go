package starts

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-cni/sluice/pkg/internal/timinglog/timeline"
)

// probeKills are the times at which a probe had one container killed. The kubelet counts them in one Event.
type probeKills struct {
	probe       string
	first, last time.Time
	count       int
}

// observeKill takes an Event such as "Container web failed liveness probe, will be restarted".
func (p *pod) observeKill(e *corev1.Event, first, last time.Time) {
	words := strings.Fields(e.Message)
	if len(words) < 5 || words[0] != "Container" || words[2] != "failed" || !strings.HasPrefix(words[4], "probe") {
		return
	}
	if earlier, ok := p.killedBy[words[1]]; !ok || last.After(earlier.last) {
		p.killedBy[words[1]] = probeKills{words[3], first, last, max(1, int(e.Count))}
	}
}

// killed reports whether the kills explain an attempt's end. The kubelet drops Events about a pod
// that has had many, so a later end by a signal is taken to be one more.
func (k probeKills) killed(a timeline.Attempt) bool {
	const sigkill, sigterm = 137, 143
	bySignal := a.ExitCode == sigkill || a.ExitCode == sigterm
	during := func(t time.Time) bool { return !t.Before(a.From) && !t.After(a.To) }
	return during(k.first) || during(k.last) || a.From.After(k.first) && (a.To.Before(k.last) && k.count > 2 || bySignal && k.count > 1)
}

// longestRound is the most that one attempt of a crash loop takes, with the kubelet's longest back-off.
const longestRound = 7 * time.Minute

// placeAttempts says which attempts belong to the start that is shown. That is the pod's first, unless
// it has served since and is starting again.
func (p *pod) placeAttempts(f *timeline.Facts) {
	attempts := slices.Clone(p.attempts)
	anew := -1
	for i, a := range attempts {
		if kills, ok := p.killedBy[a.Container]; ok && kills.killed(a) {
			attempts[i].Probe = kills.probe
		}
		// Where those before it are not known, the time since the pod's creation shows that one must have served.
		if unknown := a.Number - 1; a.Served || i == 0 && unknown > 0 && a.From.Sub(f.Created) > time.Duration(unknown)*longestRound {
			anew = i
		}
	}
	switch {
	case !p.restarted && len(attempts) == 0:
	case f.Over && (anew >= 0 || len(attempts) == 0 || f.Ready.IsZero()):
		f.Started, f.Ready, f.Inits = time.Time{}, time.Time{}, nil // the status has only the latest
	case anew < 0:
		f.Attempts = attempts
	case attempts[anew].Served:
		attempts[anew].From = attempts[anew].To
		fallthrough
	default:
		f.Restarted, f.Attempts = attempts[anew].From, attempts[anew:]
	}
}
