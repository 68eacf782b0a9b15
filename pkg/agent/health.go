package agent

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
)

// A part is something that the agent does, and can fail to.
type part string

const (
	partConfig   part = "config"
	partInstall  part = "install"
	partLog      part = "log"
	partOVS      part = "ovs"
	partPeers    part = "peers"
	partPolicies part = "policies"
)

var errStarting = errors.New("starting")

// health holds what is wrong now. It logs changes only, since the loops report
// the same thing again at every try.
type health struct {
	log      *slog.Logger
	mu       sync.Mutex
	problems map[part]error
}

func (h *health) starting(p part) { h.set(p, errStarting) }

func (h *health) set(p part, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	old := h.problems[p]
	if err == nil {
		delete(h.problems, p)
		if old != nil && !errors.Is(old, errStarting) {
			h.log.Info("recovered", "part", p)
		}
		return
	}
	if h.problems == nil {
		h.problems = map[part]error{}
	}
	h.problems[p] = err
	if !errors.Is(err, errStarting) && (old == nil || old.Error() != err.Error()) {
		h.log.Warn("not ready", "part", p, "err", err)
	}
}

// forget is for parts that the agent no longer has.
func (h *health) forget(parts ...part) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, p := range parts {
		delete(h.problems, p)
	}
}

func (h *health) get(p part) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.problems[p]
}

// ServeHTTP answers a readiness probe, with a line for each problem.
func (h *health) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	h.mu.Lock()
	var lines []string
	for _, p := range slices.Sorted(maps.Keys(h.problems)) {
		lines = append(lines, fmt.Sprintf("%s: %s", p, console.Text(h.problems[p].Error())))
	}
	h.mu.Unlock()
	if len(lines) > 0 {
		http.Error(w, strings.Join(lines, "\n"), http.StatusServiceUnavailable)
		return
	}
	_, _ = fmt.Fprintln(w, "ok")
}
