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

	"github.com/sluice-cni/sluice/pkg/internal/install/readiness"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
)

// A part is something that the agent does, and can fail to.
type part string

const (
	partConfig   part = "config"
	partInstall  part = "install"
	partKey      part = "key"
	partLog      part = "log"
	partOVS      part = "ovs"
	partPeers    part = "peers"
	partPolicies part = "policies"
	partTaint    part = "taint"
)

var errStarting = errors.New("starting")

// health holds what is wrong now. It logs changes only, since the loops report
// the same thing again at every try.
type health struct {
	log      *slog.Logger
	mu       sync.Mutex
	problems map[part]error
	shown    *readiness.File // nil if sluicectl is not told
}

func (h *health) starting(p part) { h.set(p, errStarting) }

func (h *health) set(p part, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	defer h.show()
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
	h.show()
}

// publish has "sluicectl status" tell of the problems, until stop is called.
func (h *health) publish() (stop func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	file, err := readiness.Create(h.list())
	if err != nil {
		h.log.Warn("sluicectl status will not show whether the agent is ready", "err", err)
		return func() {}
	}
	h.shown = file
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.shown = nil
		file.Close()
	}
}

func (h *health) show() {
	if h.shown != nil {
		_ = h.shown.Write(h.list()) // one that is cut short reads as damaged, and the loops soon write again
	}
}

func (h *health) list() (problems []readiness.Problem) {
	for _, p := range slices.Sorted(maps.Keys(h.problems)) {
		problems = append(problems, readiness.Problem{Part: string(p), Text: h.problems[p].Error(), Starting: errors.Is(h.problems[p], errStarting)})
	}
	return problems
}

func (h *health) get(p part) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.problems[p]
}

func (h *health) isReadyBut(p part) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.problems) == 0 || len(h.problems) == 1 && h.problems[p] != nil
}

// ServeHTTP answers a readiness probe, with a line for each problem.
func (h *health) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	h.mu.Lock()
	var lines []string
	for _, p := range h.list() {
		lines = append(lines, p.Part+": "+console.Text(p.Text))
	}
	h.mu.Unlock()
	if len(lines) > 0 {
		http.Error(w, strings.Join(lines, "\n"), http.StatusServiceUnavailable)
		return
	}
	_, _ = fmt.Fprintln(w, "ok")
}
