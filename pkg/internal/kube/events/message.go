package events

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-cni/sluice/pkg/timing"
)

// maxMessage is the events.k8s.io limit on an Event's note, in bytes.
const maxMessage = 1024

// message says where a call's time went, and why it failed if it did.
func message(r timing.Record) string {
	parts := []string{"sandbox lock " + duration(r.LockMs), "queue " + duration(r.WorkerWaitMs())}
	for _, d := range r.Delegates {
		parts = append(parts, d.Type+" "+duration(d.Ms))
	}
	if r.RollbackMs > 0 {
		parts = append(parts, "rollback "+duration(r.RollbackMs))
	}
	verb := "took"
	switch r.Outcome {
	case timing.Error:
		verb = "failed after"
	case timing.Timeout:
		verb = "timed out after"
	}
	text := fmt.Sprintf("Network set-up %s %s (%s)", verb, duration(r.UnpacedMs()), strings.Join(parts, ", "))
	if r.PaceMs > 0 {
		text += fmt.Sprintf(", apart from %s held while other pods started", duration(r.PaceMs))
	}
	if r.Error != "" {
		// Quoted, because the text is a plugin's and kubectl prints it to a terminal.
		text += fmt.Sprintf(": CNI error %d: %s", r.Code, strconv.Quote(r.Error))
	}
	return shortened(text)
}

func shortened(text string) string {
	if len(text) > maxMessage {
		text = strings.ToValidUTF8(text[:maxMessage-len("...")], "") + "..."
	}
	return text
}

func heldMessage(h Hold) string {
	what := "The pod"
	if h.Container != "" {
		what = fmt.Sprintf("The container %q", h.Container)
	}
	return fmt.Sprintf("%s has waited %v for its turn to start, because other pods are starting and the node has no CPU to spare. Its probes do not count yet. Other pods that are waiting: %d.",
		what, time.Since(h.Since).Round(time.Second), h.Others)
}

func duration(ms float64) string {
	d := time.Duration(ms * float64(time.Millisecond))
	if d >= time.Second {
		return d.Round(100 * time.Millisecond).String()
	}
	return strconv.FormatInt(d.Round(time.Millisecond).Milliseconds(), 10) + "ms"
}
