package status

import (
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/install/readiness"
)

// checkAgent adds a check for each thing that keeps an agent on this node from being ready.
func (s *Status) checkAgent() {
	const name = "agent"
	problems, err := readiness.Read()
	if err != nil {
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
}
