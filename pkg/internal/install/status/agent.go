package status

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/install/readiness"
)

// catchUpLimit is longer than the agent takes to look again at what has failed.
const catchUpLimit = 5 * time.Second

// checkAgent adds a check for each thing that keeps an agent on this node from being ready.
// They go first, since what the agent cannot do is the cause of what else is missing.
func (s *Status) checkAgent(ctx context.Context) {
	const name = "agent"
	ctx, cancel := context.WithTimeout(ctx, catchUpLimit)
	defer cancel()
	problems, err := readiness.Read()
	// If the other checks have found no fault, the agent may be telling of one that has just passed.
	for !s.failed() && ctx.Err() == nil && slices.ContainsFunc(problems, func(p readiness.Problem) bool { return !p.Starting }) {
		time.Sleep(50 * time.Millisecond)
		problems, err = readiness.Read()
	}
	others := s.Checks
	if s.Checks = nil; err != nil {
		s.addf(name, Failed, "%s", explain(err))
	}
	var starting []string
	for _, p := range problems {
		if p.Starting {
			starting = append(starting, p.Part)
		} else {
			s.addf(name, Failed, "not ready, in its part %q: %s", p.Part, p.Text)
		}
	}
	if len(starting) > 0 {
		s.addf(name, Warning, "still starting: %s", strings.Join(starting, ", "))
	}
	s.Checks = append(s.Checks, others...)
}
